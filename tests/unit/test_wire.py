import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st
from support import chunk, dropped, small_config
from tap import Tap
from zmq.utils.monitor import recv_monitor_message

from headrace import ConfigError, RunFailed
from headrace.envs.drivers import probe_spaces
from headrace.runtime import Pulse, Runtime, Stopped
from headrace.services.replay.core import Shard
from headrace.wire.codec import Codec
from headrace.wire.keys import Keys
from headrace.wire.links import SocketLink
from headrace.wire.messages import Added, AddRows, BadMessage, Message
from headrace.wire.server import Server, open_socket

CODEC = Codec("run", 0, max_bytes=1000)
MESSAGE = Message(AddRows(sender=1, sequence=2), {"a": np.arange(6.0).reshape(2, 3).T, "b": np.zeros((0, 4), bool)})
FRAMES = [bytes(frame) for frame in CODEC.encode(MESSAGE)]
TCP = {"bind": "127.0.0.1"}

ARRAYS = np_st.arrays(
    st.sampled_from(["bool", "uint8", "int32", "int64", "float32", "float64"]),
    np_st.array_shapes(min_dims=0, min_side=0, max_side=3),
)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()
ANY_DATA = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@given(st.dictionaries(st.text(max_size=5), ARRAYS, max_size=3))
def test_any_arrays_survive_the_trip(arrays):
    message = CODEC.decode([bytes(frame) for frame in CODEC.encode(Message(MESSAGE.body, arrays))])
    assert message.body == MESSAGE.body
    np.testing.assert_equal(message.arrays, arrays)


@given(st.data())
def test_a_message_cut_short_anywhere_is_refused(data):
    position = data.draw(st.sampled_from([0, 1]))
    cut = FRAMES[position][: data.draw(st.integers(0, len(FRAMES[position]) - 1))]
    for frames in (FRAMES[:position], [*FRAMES[:position], cut], [*FRAMES[:position], cut, *FRAMES[position + 1 :]]):
        with pytest.raises(BadMessage):
            CODEC.decode(frames)


@given(
    st.lists(st.integers(-2, 4) | st.just(2**62), max_size=70).filter(lambda shape: np.prod(shape, dtype=object) != 6)
)
def test_a_shape_that_is_not_the_frames_is_refused(shape):
    header = msgpack.unpackb(FRAMES[0])
    header["arrays"][0][2] = shape
    with pytest.raises(BadMessage):
        CODEC.decode([msgpack.packb(header), *FRAMES[1:]])


@given(st.sampled_from(["protocol", "run", "agent", "body", "arrays"]), ANY_DATA)
def test_any_data_in_a_header_gives_our_message_or_a_refusal(field, value):
    with suppress(BadMessage):
        header = msgpack.packb(msgpack.unpackb(FRAMES[0]) | {field: value})
        assert CODEC.decode([header, *FRAMES[1:]]).body == MESSAGE.body


@given(st.integers(0, len(FRAMES[0])), st.binary(max_size=3), st.integers(0, 3), st.lists(st.binary(), max_size=1))
def test_damaged_bytes_give_a_message_or_a_refusal_and_nothing_else(position, inserted, removed, more):
    with suppress(BadMessage):
        header = FRAMES[0][:position] + inserted + FRAMES[0][position + removed :]
        assert isinstance(CODEC.decode([header, *FRAMES[1:], *more]), Message)


@pytest.mark.parametrize(("run", "agent"), [("other", 0), ("run", 1)])
def test_a_message_for_another_run_or_agent_is_refused(run, agent):
    with pytest.raises(BadMessage, match="meant for"):
        CODEC.decode(Codec(run, agent, 1000).encode(Message(Added(), agent=agent)))


def test_both_ends_hold_the_size_limit():
    narrow = Codec("run", 0, max_bytes=47)
    with pytest.raises(ConfigError, match="max_message_bytes: is 47, but add_rows needs 48"):
        narrow.encode(MESSAGE)
    with pytest.raises(BadMessage, match="too large"):
        narrow.decode(FRAMES)


@pytest.fixture
def runtime():
    with ExitStack() as runtimes:
        yield lambda role, **settings: runtimes.enter_context(
            closing(Runtime(small_config(**settings), role, Pulse(600)))
        )


def start_server(runtime):
    runtime.claim(0)
    server = Server(runtime)
    server.announce()
    return server


def address_of(runtime):
    return runtime.board.service("replay", 0).address


def echo_once(server):
    assert server.serve(lambda client, request: server.reply(client, Message(Added(), request.arrays)), "test", 60_000)


def arrays_of(reply):
    return reply.arrays


def test_a_large_array_may_be_changed_as_soon_as_it_is_sent(runtime):
    host = runtime("replay")
    server, link = start_server(host), SocketLink(runtime("sampler"), "replay", 0)
    weights = np.ones(2_000_000, np.float32)
    link.send(Message(MESSAGE.body, {"weights": weights}))
    weights[:] = 0
    echo_once(server)
    assert link.receive(arrays_of)["weights"].all()
    assert stat.S_IMODE(Path(address_of(host).removeprefix("ipc://")).parent.stat().st_mode) == 0o700


def test_an_unanswered_request_goes_to_the_servers_successor(runtime):
    first, link = runtime("replay"), SocketLink(runtime("sampler"), "replay", 0)
    start_server(first)
    link.send(MESSAGE)
    first.close()
    successor = start_server(runtime("replay"))
    with ThreadPoolExecutor() as pool:
        pool.submit(echo_once, successor)
        np.testing.assert_equal(link.receive(arrays_of), MESSAGE.arrays)


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_link_that_silently_loses_packets_is_replaced_and_the_chunk_is_stored_once(runtime, monkeypatch, lost):
    monkeypatch.setattr("headrace.wire.links.RESEND_SECONDS", 0.1)
    host, link = runtime("replay", network=TCP), SocketLink(runtime("sampler"), "replay", 0)
    server, shard = start_server(host), Shard(host.config, probe_spaces(host.config.env), Path(), 100)
    with closing(Tap(int(address_of(host).rpartition(":")[2]))) as tap, ThreadPoolExecutor() as pool:
        host.update_presence(address=f"tcp://127.0.0.1:{tap.port}")
        tap.losing = lost == "request"

        def add(client, request):
            tap.losing |= shard.add(request) and lost == "reply"
            server.reply(client, Message(Added()))

        link.send(Message(MESSAGE.body, chunk([1, 2, 3])))
        answered = pool.submit(link.receive, lambda reply: reply.body_as(Added))
        while not answered.done():
            tap.losing &= not tap.losses
            server.serve(add, "test", 10)
        assert answered.result() and tap.losses and shard.state().env_steps == 3


def test_a_client_counts_a_bad_reply_and_takes_the_next(runtime):
    server, client = start_server(runtime("replay")), runtime("sampler")
    link = SocketLink(client, "replay", 0)
    link.send(MESSAGE)
    server.serve(lambda to, _: [server.reply(to, reply) for reply in (MESSAGE, Message(Added()))], "test", 60_000)
    assert link.receive(lambda reply: reply.body_as(Added)) == Added()
    assert dropped(client.metrics, "bad_message") == 1


def test_a_client_whose_request_is_refused_does_not_try_for_ever(runtime):
    server, link = start_server(runtime("replay")), SocketLink(runtime("sampler"), "replay", 0)
    link.send(MESSAGE)
    server.serve(lambda _, request: request.body_as(Added), "test", 60_000)
    with pytest.raises(RunFailed, match="the replay refused our add_rows: expected Added"):
        link.receive(arrays_of)


def test_a_stopping_client_waits_for_its_reply_only_while_it_sees_work_through(runtime):
    server, client = start_server(runtime("replay")), runtime("sampler")
    link = SocketLink(client, "replay", 0)
    link.send(MESSAGE)
    client.pulse.stop()
    with pytest.raises(Stopped):
        link.receive(arrays_of)
    with client.pulse.seeing_through():
        client.check_stop()
        echo_once(server)
        assert link.receive(arrays_of)


def test_a_server_counts_a_message_from_a_run_of_another_name(runtime):
    host, stranger = runtime("replay", out="run"), runtime("sampler", out="run", name="another")
    server = start_server(host)
    SocketLink(stranger, "replay", 0).send(MESSAGE)
    assert server.serve(lambda *_: pytest.fail("it was handled"), "test", 60_000)
    assert dropped(host.metrics, "bad_message") == 1


def test_with_the_secret_nothing_crosses_the_network_in_the_clear(runtime, monkeypatch):
    def overhears(secret):
        monkeypatch.setenv("HEADRACE_SECRET", secret)
        host = runtime("replay", network=TCP, out=f"run{secret}")
        server, port = start_server(host), int(address_of(host).rpartition(":")[2])
        with closing(Tap(port)) as tap:
            host.update_presence(address=f"tcp://127.0.0.1:{tap.port}")
            link = SocketLink(runtime("sampler", out=f"run{secret}"), "replay", 0)
            link.send(Message(MESSAGE.body, {"text": np.frombuffer(b"for our eyes", np.uint8)}))
            echo_once(server)
            assert link.receive(arrays_of)["text"].tobytes() == b"for our eyes"
            return b"for our eyes" in tap.heard

    assert (overhears(""), overhears("ours")) == (True, False)


@pytest.mark.parametrize("holds", ["nothing", "another secret", "the server's public key"])
def test_a_client_without_the_secret_fails_the_handshake(runtime, monkeypatch, holds):
    monkeypatch.setenv("HEADRACE_SECRET", "ours")
    host = runtime("replay", network=TCP)
    server = start_server(host)
    with zmq.Context() as context, open_socket(context, zmq.DEALER, host.codec) as client:
        if holds != "nothing":
            Keys("theirs").guard_client(client)
        if holds == "the server's public key":
            client.curve_serverkey = Keys("ours").server
        with client.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED) as monitor:
            client.connect(address_of(host))
            with suppress(zmq.Again):  # it has been turned away already
                client.send_multipart(host.codec.encode(MESSAGE))
            assert recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED
            client.disable_monitor()
        with suppress(zmq.Again):  # and must not block
            client.send(b"")
    assert not server.serve(lambda *_: pytest.fail("it was handled"), "test", 100)


@pytest.mark.parametrize("secret", ["theirs", ""])
def test_a_service_with_a_wrong_or_missing_secret_is_told_so(runtime, monkeypatch, secret):
    monkeypatch.setenv("HEADRACE_SECRET", "ours")
    start_server(runtime("replay", network=TCP))
    monkeypatch.setenv("HEADRACE_SECRET", secret)
    with pytest.raises(ConfigError, match="HEADRACE_SECRET: is missing or differs"):
        SocketLink(runtime("sampler"), "replay", 0).send(MESSAGE)
