"""Starting, watching, stopping and resuming runs, as users do."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from support import (
    SMALL,
    TESTS,
    cli,
    cli_in_background,
    is_alive,
    progress,
    save_config,
    scrape,
    small_config,
    status_once,
    wait_until,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import headrace

ROLES = ["sampler", "replay", "learner", "updater", "evaluator"]
FOREVER = 10**9


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "Pendulm-v1"], "did you mean Pendulum-v1"),
        (["train", "CartPole-v1", "--algo", "sac"], "use dqn"),
        (["train", "Pendulum-v1", "--set", "algo.gama=1"], "did you mean gamma"),
        (["train", "Pendulum-v1", "--steps", "0"], "steps"),
        (["train", "Pendulum-v1", "--seed", "x"], "seed"),
        (["train", "Pendulum-v1", "--step", "5"], "--steps"),
        (["train", "missing.yaml"], "No such file"),
        (["sampler", "missing.yaml"], "No such file"),
        (["eval", "nowhere"], "not a run's folder"),
        (["status", "nowhere"], "not a run's folder"),
    ],
)
def test_bad_input_exits_2_with_one_line_before_anything_starts(arguments, cause):
    result = cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1 and cause in result.stderr
    assert not list(Path().iterdir())


def test_a_plain_script_trains_once_without_loading_torch_and_fills_the_folder():
    Path("plant.py").write_text(
        "import gymnasium, tiny_envs\ngymnasium.register('Plant-v0', tiny_envs.Lottery, max_episode_steps=5)"
    )
    Path("script.py").write_text(
        "import sys, headrace\n"
        "print('started')\n"
        f"config = {SMALL} | dict(env='plant:Plant-v0', steps=500, out='my run é')\n"
        "run = headrace.train(config, log=dict(every=100, histograms_every=200))\n"
        "print(run.summary['updates'], 'torch' in sys.modules)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, env=environment)
    assert result.stdout == "started\n400 False\n", result.stderr

    run = Path("my run é")
    assert {"env_steps", "updates", "wall_seconds", "eval_return"} <= json.loads(
        (run / "summary.json").read_text()
    ).keys()
    assert {path.stem for path in (run / "checkpoints").iterdir()} - {"previous"} == {"best", "latest"}
    rows = progress(run)
    assert [row["env_steps"] for row in rows] == [100, 200, 300, 400, 500]
    assert (rows[-1]["episodes"], rows[0]["episode_length"], rows[-1]["eval_length"]) == (100, 5, 5)
    events = EventAccumulator(str(run / "tensorboard"), {"histograms": 0}).Reload()
    assert [event.value for event in events.Scalars("critic_loss")] == pytest.approx(
        [row["critic_loss"] for row in rows[1:]]
    )
    for tag in ("batch/actions", "batch/values", "parameters/q", "gradients/q"):
        assert [event.step for event in events.Histograms(tag)] == [200, 400, 500]


def test_a_live_run_shows_its_services_and_metrics_and_refuses_a_second_run(tmp_path):
    config = save_config(tmp_path / "config.yaml", small_config(steps=FOREVER, out="run", eval={"every": 200}))
    with cli_in_background("train", config):
        status_once("run", lambda status: len(status.services) == 5 and status.updates > 500)
        status = json.loads(cli("status", "run", "--json").stdout)
        services = {service["role"]: service for service in status["services"]}
        assert list(services) == ROLES
        assert status["env_steps"] > status["updates"] > 500
        assert status["replay_size"] == min(status["env_steps"], 20_000)
        assert services["learner"]["pid"] == services["updater"]["pid"]
        assert not any("torch" in mapping.path for mapping in psutil.Process(services["replay"]["pid"]).memory_maps())

        def positive(role):
            return {sample.name for sample in scrape(services[role]["metrics_url"]) if sample.value > 0}

        expected = {
            "sampler": {"sampler_steps_total", "sampler_episode_return", "wait_seconds_total"},
            "replay": {"replay_size", "replay_rows_added_total", "replay_rows_sampled_total", "wait_seconds_total"},
            "learner": {"learner_gradients_total", "wait_seconds_total"},
            "updater": {"updates", "env_steps", "training", "return", "staleness_count", "gradient_norm"},
            "evaluator": {"evaluator_return", "wait_seconds_total"},
        }
        docs = (TESTS.parent / "docs/metrics.md").read_text()
        for role, names in expected.items():
            wanted = {f"headrace_{name}" for name in (*names, "phase_seconds_total")}
            wait_until(lambda role=role, wanted=wanted: wanted <= positive(role))
            for name in positive(role):
                assert re.sub(r"_(bucket|count|sum)$|(?<=^headrace_process_).*", "", name) in docs

        second = cli("train", config)
        assert second.returncode == 2 and "in use" in second.stderr


def test_ctrl_c_saves_and_leaves_no_process_and_the_same_command_resumes_and_extends(tmp_path):
    config = save_config(tmp_path / "config.yaml", small_config("tiny_envs:WithSimulator-v0", out="run"))
    with cli_in_background("train", config, "--steps", FOREVER) as training:
        seen = status_once("run", lambda status: status.updates > 200)
        family = psutil.Process(training.pid).children(recursive=True)
        sampler = psutil.Process(next(service.pid for service in seen.services if service.role == "sampler"))
        training.send_signal(signal.SIGINT)
        wait_until(lambda: not is_alive(sampler))
        training.send_signal(signal.SIGINT)  # a double press, which must not cut the save short
        _, errors = training.communicate()
    assert training.returncode == 130 and "Traceback" not in errors
    assert len(family) >= 5
    wait_until(lambda: not any(map(is_alive, family)), seconds=5)
    saved = status_once("run", lambda status: status.state == "stopped")
    assert saved.updates >= seen.updates and saved.services == []

    for steps in (saved.env_steps + 300, saved.env_steps + 600):
        before = progress("run")
        result = cli("train", config, "--steps", steps)
        assert result.returncode == 0 and "resuming at step" in result.stderr and "Score: 3.0" in result.stdout
        status = status_once("run", lambda status: status.state == "finished")
        assert (status.env_steps, status.replay_size, status.updates) == (steps, min(steps, 20_000), steps - 100)
        assert progress("run")[: len(before)] == before and progress("run")[-1]["env_steps"] == steps

    def contents():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    finished = contents()
    again = cli("train", config, "--steps", steps)
    assert again.stdout == result.stdout and "Nothing to train" in again.stderr
    refused = cli("train", config, "--steps", FOREVER, "--set", "algo.hidden=[8]")
    assert refused.returncode == 2 and "algo.hidden" in refused.stderr
    assert contents() == finished


def test_a_run_that_failed_before_its_first_step_does_not_block_the_corrected_one():
    config = SMALL | {"env": "tiny_envs:Malformed-v0", "steps": 110}
    with pytest.raises(headrace.ConfigError, match="step must return"):
        headrace.train(config, env={"kwargs": {"fault": "four values"}})
    assert headrace.train(config, env={"kwargs": {"fault": "none"}}).summary["updates"] == 10


def test_python_sees_the_envs_file_as_it_is_now():
    for name in ("first", "the second"):
        Path("edited.py").write_text(f"raise ValueError('{name}')")
        with pytest.raises(headrace.ConfigError, match=rf"{name} \(edited.py, line 1\)"):
            headrace.train("edited:Plant-v0")


def test_a_script_that_names_itself_as_the_envs_module_is_told_what_to_do():
    Path("both.py").write_text("import headrace\nheadrace.train('both:Plant-v0')")
    result = subprocess.run([sys.executable, "both.py"], capture_output=True, text=True)
    assert "move the env to a file of its own" in result.stderr.splitlines()[-1]


def test_a_missing_gpu_is_a_config_error():
    with pytest.raises(headrace.ConfigError, match="cuda:99"):
        headrace.train("Pendulum-v1", device="cuda:99", topology={"mode": "single"})


def test_the_five_service_commands_train_together_and_then_idle(tmp_path):
    config = save_config(tmp_path / "config.yaml", small_config(steps=600, out="run", eval={"every": 200}))
    with ExitStack() as running:
        services = [running.enter_context(cli_in_background(role, config)) for role in ROLES[:-1]]
        status_once("run", lambda status: status.updates == 500)  # training did not wait for an evaluator
        services.append(running.enter_context(cli_in_background("evaluator", config)))
        status = status_once("run", lambda status: status.state == "finished")
        assert [(service.role, service.pid) for service in status.services] == list(
            zip(ROLES, (s.pid for s in services), strict=True)
        )

        stranger = cli("evaluator", config, "--set", "seed=5")
        assert stranger.returncode == 2 and "seed" in stranger.stderr
        assert "in use by another updater" in cli("updater", config).stderr
        twin = cli("learner", config, "--index", 0)
        assert twin.returncode == 2 and "another learner" in twin.stderr
        assert all(service.poll() is None for service in services)
    assert [service.returncode for service in services] == [0] * 5
    assert "eval_return" in progress("run")[-1]


def test_the_launcher_trains_on_redis_and_a_late_evaluation_does_not_hold_up_the_end(redis_url):
    run = headrace.train(
        SMALL | {"env": {"id": "tiny_envs:Endless-v0", "kwargs": {"seconds": 0.002}}},
        steps=200,
        store=redis_url,
        eval={"episodes": 1000, "final_wait": 0.5},
    )
    assert (run.summary["updates"], run.summary["eval_return"], run.summary["best"]) == (100, None, None)
    assert headrace.load(run).checkpoint == "latest"
