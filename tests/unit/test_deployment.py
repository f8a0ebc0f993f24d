"""The files that deploy and watch a run. benchmarks/trial runs them for real."""

import json
import re
import runpy
import subprocess
from pathlib import Path

import pytest
import yaml
from support import ROOT, require

from headrace import ConfigError
from headrace.config.deployment import VARIABLES, load_service_config

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_a_laptops_config_is_adapted_to_its_container(monkeypatch):
    Path("my tank.yaml").write_text(
        "{env: any, algo: sac, name: null, out: /home/me/tank, topology: {mode: single, shards: 3}}"
    )
    variables = COMPOSE["updater"]["environment"] | {"HEADRACE_NAME": "", "HEADRACE_SHARDS": 2}
    for name, value in (variables | {"HEADRACE_CONFIG": "my tank.yaml"}).items():
        monkeypatch.setenv(name, str(value))
    config = load_service_config(None)
    assert (config.run_name, config.out) == ("my tank", Path("runs/my tank").resolve())
    assert (config.topology.mode, config.topology.shards, config.network.port) == ("sync", 2, 5555)
    monkeypatch.setenv("HEADRACE_NAME", "2027")
    assert load_service_config(None).out == Path("runs/2027").resolve()


@pytest.mark.parametrize("name", ["../up", "/root", "a/../../b", "", "a\nb"])
def test_a_name_cannot_leave_the_runs_folder(name):
    Path("config.yaml").write_text("{env: any, algo: sac}")
    with pytest.raises(ConfigError, match="name: should be a folder's name"):
        load_service_config(Path("config.yaml"), [("name", name)])


def test_compose_publishes_on_loopback_only_and_watches_every_lasting_service():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert len(ports) == 3 and all(re.match(r"(\$\{\w+:-)?127\.0\.0\.1}?:", port) for port in ports)
    for name in COMPOSE.keys() - {"secret"}:
        assert COMPOSE[name]["restart"] == "unless-stopped" and "healthcheck" in COMPOSE[name]


def test_the_docs_name_every_variable():
    docs = (ROOT / "docs/containers.md").read_text()
    assert [variable for variable in VARIABLES if variable not in docs] == []


def test_the_alerts_fire_when_they_should_and_not_before():
    command = [require("promtool"), "test", "rules", "alerts_test.yml"]
    result = subprocess.run(command, cwd=ROOT / "monitoring/prometheus", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_dashboard_is_what_grafanas_own_types_build():
    builder = runpy.run_path(str(ROOT / "monitoring/dashboard.py"))
    assert builder["PATH"].read_text() == builder["as_json"](), "run `make dashboard`"
    (source,) = yaml.safe_load((ROOT / "monitoring/grafana/datasource.yml").read_text())["datasources"]
    panels = [panel for panel in json.loads(builder["as_json"]())["panels"] if panel["type"] != "row"]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}
