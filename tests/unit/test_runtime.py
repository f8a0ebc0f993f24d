"""What surrounds every service: health, its place in the store, its cores."""

import urllib.error
from contextlib import closing

import pytest
from support import get, presence_of, scrape, small_config, wait_until

from headrace import ConfigError, RunFailed
from headrace.runtime import Pulse, Runtime
from headrace.store.records import PolicyWeights
from headrace.system import cpu_quotas


@pytest.fixture
def service():
    with closing(Runtime(small_config(name='a "b"\\é'), "sampler", Pulse(0.2))) as runtime:
        runtime.claim(0)
        yield runtime


def test_health_means_that_the_loop_ticks(service):
    url = service.board.service("sampler", 0).metrics_url.replace("metrics", "health")
    wait_until(lambda: not service.pulse.healthy)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        get(url)
    service.check_stop()
    assert get(url) == "ok\n"


def test_every_sample_carries_the_runs_name_as_text(service):
    samples = scrape(service.board.service("sampler", 0).metrics_url)
    assert {sample.labels["run"] for sample in samples} == {'a "b"\\é'}


def test_a_store_that_lost_everything_gets_it_back(service):
    policy = PolicyWeights(version=(1, 2, 0), weights=b"w")
    service.board.publish(policy)
    service.board.store.clear()
    wait_until(lambda: service.board.read(PolicyWeights) == policy and service.board.service("sampler", 0))


def test_a_service_whose_index_was_given_to_another_ends(service):
    with pytest.raises(RunFailed, match="another has taken its place"):
        wait_until(lambda: service.board.announce(presence_of("sampler"), 0) or service.check_stop())


def test_a_live_services_index_is_refused(service):
    with closing(Runtime(service.config, "sampler", Pulse(600))) as twin, pytest.raises(ConfigError, match="another"):
        twin.claim(0)


@pytest.mark.parametrize("bind", ["0.0.0.0", "192.0.2.1"])
def test_listening_beyond_loopback_needs_a_secret(bind, monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET", "")
    with pytest.raises(ConfigError, match="needs a HEADRACE_SECRET"):
        Runtime(small_config(network={"bind": bind}), "sampler", Pulse(600))


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, [1]),
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, [2.5]),
        (
            "2:cpu,cpuacct:/docker/1\n0::/",
            {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000"},
            [0.5],
        ),
        ("1:cpu:/\n3:cpuset:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_quotas_are_read_from_either_kind_of_control_group(tmp_path, membership, files, cores):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert list(cpu_quotas(tmp_path, membership)) == cores
