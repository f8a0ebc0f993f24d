"""One contract, on both stores."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from support import presence_of, small_config, wait_until

from headrace import ConfigError
from headrace.store.board import Board
from headrace.store.records import PolicyWeights, ShardState


@pytest.fixture(params=["embedded", "redis"])
def connect(request):
    store = request.getfixturevalue("redis_url") if request.param == "redis" else None
    with ExitStack() as boards:
        yield lambda out="run": boards.enter_context(closing(Board.open(small_config(store=store, out=out))))


def test_what_one_client_writes_another_reads(connect):
    writer, reader = connect().store, connect().store
    for key, value in ((0, b"old"), (0, b"\x00\xff" * 500_000), (1, b""), (2, b"gone")):
        writer.put("table", key, value)
    writer.delete("table", 2)
    assert reader.items("table") == {0: b"\x00\xff" * 500_000, 1: b""}
    assert (reader.items("other"), reader.get("table", 1), reader.get("table", 2)) == ({}, b"", None)


def test_an_entry_expires_and_can_then_be_claimed(connect):
    store = connect().store
    store.put("table", 0, b"short", seconds=0.05)
    store.put("table", 1, b"long", seconds=600)
    wait_until(lambda: store.items("table") == {1: b"long"})
    assert [store.claim("table", key, b"new", 600) for key in (0, 1)] == [True, False]
    assert store.items("table") == {0: b"new", 1: b"long"}


def test_services_that_start_together_get_different_indices(connect):
    presence = presence_of("sampler")

    def claim(_):
        board = connect()
        return wait_until(lambda: (index := board.claim(presence, None)) is not None and [index])[0]

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(claim, range(8))) == list(range(8))
    board = connect()
    board.withdraw("sampler", 3)
    assert [board.claim(presence, index) for index in (2, None)] == [None, 3]


def test_a_new_updater_forgets_the_totals_of_shards_that_are_not_running(connect):
    board = connect()
    state = ShardState(shards=2, env_steps=5, size=5, tally=(), moments={})
    for shard in (0, 1):
        board.publish(state, shard)
    board.announce(presence_of("replay"), 0)
    assert board.shards(2).env_steps == 10
    board.forget_earlier_runs()
    assert (board.shards(2), board.read(ShardState)) == (None, state)
    assert board.shards(1) is None, "it has not taken over the other's rows"


def test_runs_do_not_see_or_clear_each_others_records(connect):
    ours, theirs, policy = connect("runs/ours"), connect("runs/*"), PolicyWeights(version=(1, 2, 0), weights=b"\x80")
    ours.publish(policy)
    assert theirs.read(PolicyWeights) is None
    theirs.store.clear()
    assert ours.read(PolicyWeights) == policy
    ours.store.clear()
    assert ours.read(PolicyWeights) is None


def test_the_redis_password_comes_from_the_secret_or_its_file(redis_url, monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_SECRET", "wrong")
    with pytest.raises(ConfigError, match="HEADRACE_SECRET"):
        Board.open(small_config(store=redis_url)).read(PolicyWeights)
    (tmp_path / "secret").write_bytes(b"open sesame\r\n")
    monkeypatch.setenv("HEADRACE_SECRET_FILE", str(tmp_path / "secret"))
    with closing(Board.open(small_config(store=redis_url))) as board:
        assert board.read(PolicyWeights) is None


def test_a_redis_elsewhere_is_refused_without_a_secret_before_any_connection(monkeypatch):
    monkeypatch.setattr("redis.Redis.from_url", lambda *_, **__: pytest.fail("it tried to connect"))
    with pytest.raises(ConfigError, match="needs a password"):
        Board.open(small_config(store="redis://store.invalid"))
