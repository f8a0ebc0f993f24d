import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import require, wait_until

settings.register_profile("steady", deadline=None, derandomize=True, database=None)
settings.load_profile("steady")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("HEADRACE_")]:
        monkeypatch.delenv(name)


class RedisServer:
    """A real one with a password, on a socket of its own."""

    def __init__(self, folder):
        self._socket = Path(folder, "redis.sock")
        self.url = f"unix://{self._socket}"

    def start(self):
        settings = ["--port", "0", "--unixsocket", self._socket, "--save", "", "--requirepass", "open sesame"]
        self._process = subprocess.Popen([require("redis-server"), *settings], stdout=subprocess.DEVNULL)
        wait_until(self._socket.exists)

    def stop(self):
        self._process.kill()
        self._process.wait()
        self._socket.unlink(missing_ok=True)


@pytest.fixture
def redis_server(in_empty_folder, monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET", "open sesame")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = RedisServer(folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url
