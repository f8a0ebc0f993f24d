import os
import sys
import tempfile

import pytest
import torch
from hypothesis import settings
from support import RedisServer

settings.register_profile("steady", deadline=None, derandomize=True, database=None)
settings.load_profile("steady")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("HEADRACE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for path in tmp_path.glob("*.py"):  # another test may write a module of the same name
        sys.modules.pop(path.stem, None)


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
