import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import small_config

from headrace.runtime import Runtime
from headrace.wire.codec import Codec
from headrace.wire.messages import Added, AddRows, BadMessage, Message
from headrace.wire.sockets import Server, SocketLink

CODEC = Codec("run", 0)
MESSAGE = Message(AddRows(sender=1, sequence=2), {"a": np.arange(6.0).reshape(2, 3).T, "b": np.zeros((0, 4), bool)})
FRAMES = [bytes(frame) for frame in CODEC.encode(MESSAGE)]


def test_a_message_survives_the_trip():
    message = CODEC.decode(FRAMES)
    assert message.body == MESSAGE.body
    np.testing.assert_equal(message.arrays, MESSAGE.arrays)


@pytest.mark.parametrize("frames", [[], FRAMES[:2], [*FRAMES, b""], [FRAMES[0], FRAMES[1][:-8], b""], [b"\x01"]])
def test_missing_or_short_frames_are_refused(frames):
    with pytest.raises(BadMessage):
        CODEC.decode(frames)


@pytest.mark.parametrize("other", [Codec("other", 0), Codec("run", 1)])
def test_a_message_for_another_run_or_agent_is_refused(other):
    with pytest.raises(BadMessage, match="meant for"):
        other.decode(FRAMES)


@given(st.integers(0, len(FRAMES[0])), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_header_gives_a_message_or_a_refusal_and_nothing_else(position, inserted, removed):
    with suppress(BadMessage):
        header = FRAMES[0][:position] + inserted + FRAMES[0][position + removed :]
        assert isinstance(CODEC.decode([header, *FRAMES[1:]]), Message)


@pytest.fixture
def runtime():
    config, stop = small_config(), threading.Event()
    with ExitStack() as runtimes:
        yield lambda role: runtimes.enter_context(closing(Runtime(config, role, stop)))
        stop.set()


def start_server(runtime):
    server = Server(runtime)
    runtime.announce(0, server.address)
    return server


def echo_once(server):
    assert server.serve(lambda client, request: server.reply(client, Message(Added(), request.arrays)), "test", 60_000)


def test_a_large_array_may_be_changed_as_soon_as_it_is_sent(runtime):
    server, link = start_server(runtime("replay")), SocketLink(runtime("sampler"), "replay", 0)
    weights = np.ones(2_000_000, np.float32)
    link.send(Message(MESSAGE.body, {"weights": weights}))
    weights[:] = 0
    echo_once(server)
    assert link.receive().arrays["weights"].all()
    assert stat.S_IMODE(Path(server.address.removeprefix("ipc://")).parent.stat().st_mode) == 0o700


def test_an_unanswered_request_goes_to_the_servers_successor(runtime):
    first, link = runtime("replay"), SocketLink(runtime("sampler"), "replay", 0)
    start_server(first)
    link.send(MESSAGE)
    first.close()
    successor = start_server(runtime("replay"))
    with ThreadPoolExecutor() as pool:
        pool.submit(echo_once, successor)
        np.testing.assert_equal(link.receive().arrays, MESSAGE.arrays)


def test_a_server_counts_a_foreign_message_and_carries_on(runtime):
    host, stranger = runtime("replay"), runtime("sampler")
    server, stranger.codec = start_server(host), Codec("another run", 0)
    SocketLink(stranger, "replay", 0).send(MESSAGE)
    assert server.serve(lambda *_: pytest.fail("it was handled"), "test", 60_000)
    labels = {"role": "replay", "reason": "bad_message"}
    assert host.metrics.registry.get_sample_value("headrace_dropped_total", labels) == 1
