import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from urllib.parse import quote

import pytest
import torch
import yaml
from hypothesis import settings
from support import ROOT, RedisServer, free_port, get, require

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


@pytest.fixture
def watch(tmp_path):
    """Starts a real Prometheus on some metrics URLs, and returns a function that queries it."""
    with ExitStack() as cleanup:

        def start(urls):
            targets = [{"targets": [url.split("/")[2] for url in urls]}]
            settings = {
                "global": {"scrape_interval": "500ms"},
                "scrape_configs": [{"job_name": "test", "static_configs": targets}],
            }
            settings["rule_files"] = [str(ROOT / "monitoring/prometheus/alerts.yml")]
            (tmp_path / "prometheus.yml").write_text(yaml.dump(settings))
            address = f"127.0.0.1:{free_port()}"
            flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address={address}"]
            server = cleanup.enter_context(subprocess.Popen([require("prometheus"), *flags], stderr=subprocess.DEVNULL))
            cleanup.callback(server.kill)

            def query(expression):
                with suppress(OSError):  # it is starting
                    return json.loads(get(f"http://{address}/api/v1/query?query={quote(expression)}"))["data"]["result"]
                return []

            return query

        require("prometheus")
        yield start
