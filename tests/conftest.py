import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import wait_until

settings.register_profile("steady", deadline=None, derandomize=True, database=None)
settings.load_profile("steady")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HEADRACE_SECRET", "HEADRACE_SECRET_FILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def redis_url(in_empty_folder, monkeypatch):
    """A real server with a password, on a socket of its own."""
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
    monkeypatch.setenv("HEADRACE_SECRET", "open sesame")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        socket = Path(folder, "redis.sock")
        command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--requirepass", "open sesame"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(socket.exists)
                yield f"unix://{socket}"
            finally:
                server.terminate()
