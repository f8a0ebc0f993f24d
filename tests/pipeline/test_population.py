"""MetaGenRL through the services."""

import io
import json
import os
import shutil
import signal
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from support import check_panels, cli, cli_in_background, progress, scrape, status_once, stored_windows, train_here

import headrace
from headrace.policy import Policy
from headrace.results.onnx_file import write_onnx
from headrace.runs.folder import RunFolder

ECHO, PENDULUM = "tiny_envs:Echo-v0", {"id": "Pendulum-v1", "max_episode_steps": 20}
TINY = {"name": "metagenrl", "hidden": [8], "batch_size": 4, "n_step": 3, "anneal_updates": 0}
PLAIN = {"learner": {"trace": False}}


def objective_of(run, agent=0):
    policy: Policy = headrace.load(run, "latest", agent)
    return policy.model.weights[policy.model.slices["objective"]]


def test_a_population_outlives_a_learner_resumes_whole_and_shows_each_agent(watch):
    settings = {"population": [{"env": ECHO, "agents": 2}, {"env": PENDULUM}], "algo": TINY, "steps": None} | PLAIN
    settings |= {
        "replay": {"warmup": 50, "slack": 20},
        "topology": {"learners": 2, "samplers": 2},
        "out": "run",
        "name": "run",
    }
    settings |= {"log": {"every": 20}, "eval": {"every": 40, "episodes": 1}, "sampler": {"chunk": 10}}
    Path("config.yaml").write_text(json.dumps(settings))
    with cli_in_background("train", "config.yaml") as training:
        status = status_once("run", lambda status: status.returns and status.updates > 30)
        query = watch(service.metrics_url for service in status.services)
        by_agent = query(check_panels(query, "run", of_a_population=True)["Return by agent"])
        labels = {(series["metric"]["agent"], series["metric"]["env"]) for series in by_agent}
        assert labels == {("0", ECHO), ("1", ECHO), ("2", "Pendulum-v1")}
        for service in (service for service in status.services if service.role == "sampler"):
            agents = {sample.labels.get("agent") for sample in scrape(service.metrics_url)} - {None}
            assert agents == [{"0", "2"}, {"1"}][service.index]
        os.kill(victim := next(service.pid for service in status.services if service.role == "learner"), signal.SIGKILL)
        after = status_once("run", lambda status: victim not in [service.pid for service in status.services])
        status_once("run", lambda status: status.updates > after.updates + 10)
        training.terminate()
        assert training.wait() == 130
    before = [sorted(row["reward"][0] for row in stored_windows(f"run/population/agent-{k}")) for k in range(3)]
    steps = (max(map(len, before)) // 20 + 2) * 20
    result = cli("train", "config.yaml", "--steps", steps, "--set", "topology.learners=1")
    assert "  Pendulum-v1: -" in result.stdout, result.stderr

    for agent, rewards in enumerate(before):
        stored = [row["reward"][0] for row in stored_windows(f"run/population/agent-{agent}")]
        assert len(stored) == steps and sorted(stored[: len(rewards)]) == rewards
    summary, rows = json.loads(Path("run/summary.json").read_text()), progress("run")
    assert (summary["env_steps"], summary["updates"], len(summary["returns"])) == (steps, steps - 50, 5)
    assert [row["env_steps"] for row in rows] == list(range(20, steps + 1, 20))
    assert {"meta_loss", "eval_return/agent-1", f"episode_return/{ECHO}"} <= rows[-1].keys()
    assert (objective_of("run", 0) - objective_of("run", 2)).abs().max() < 0.05  # one finished a few steps sooner
    assert headrace.load("run", agent=2).predict([1, 0, 0]).shape == (1,)
    assert json.loads(cli("eval", "run", "--agent", 2, "--episodes", 1, "--json").stdout)["eval_length"] == 20
    with pytest.raises(headrace.ConfigError, match="has no agent 3"):
        headrace.load("run", agent=3)
    assert "on Pendulum-v1, meta_loss" in cli("plot", "run").stdout
    with tarfile.open(fileobj=io.BytesIO(cli("pack", "run", text=False).stdout)) as archive:
        assert {"run/objective.safetensors", "run/population/agent-2/run.json"} <= set(archive.getnames())


def test_an_objective_is_shared_or_private_and_serves_a_new_agent_from_its_file_alone(caplog):
    population = {"env": {"id": ECHO}, "population": [ECHO, {"env": PENDULUM}], "steps": 120} | PLAIN
    train_here(**population, algo=TINY, out="shared")
    train_here(**population, algo=TINY | {"private_objectives": True}, out="private")
    learned = objective_of("shared", 1)
    assert torch.equal(objective_of("shared", 0), learned)
    assert not torch.equal(objective_of("private", 0), objective_of("private", 1))

    file = shutil.move("shared/objective.safetensors", "mine")
    assert Path(file).stat().st_size < 100_000
    heir = {"env": "headrace.tasks:Braking-v0", "algo": TINY | {"objective_from": file}, "out": "heir"} | PLAIN
    train_here(**heir | {"algo.gamma": 0.5}, steps=110)
    assert "algo.gamma is 0.5, but the objective was trained with 0.99" in caplog.text
    Path(file).write_bytes(b"no objective")
    assert train_here(**heir, steps=120).summary["updates"] == 20
    assert torch.equal(objective_of("heir"), learned) and "meta_loss" not in progress("heir")[-1]
    with pytest.raises(headrace.ConfigError, match=r"algo\.objective_from: mine is damaged"):
        train_here(**heir | {"out": "another"})


def test_with_its_objective_off_it_learns_as_td3_does():
    algo = TINY | {"objective": False, "hidden": [32], "batch_size": 16, "gamma": 0, "lr": 3e-3}
    assert train_here(algo=algo, steps=1000).summary["eval_return"] > 9


def test_a_recurrent_policys_memory_is_stored_from_the_first_step_and_carried_by_predict_and_onnx():
    run = train_here(algo=TINY | {"memory": 4}, steps=110, **PLAIN)
    assert [bool(row["memory"].any()) for row in stored_windows(run)][:20] == ([False] + [True] * 9) * 2
    policy, states = headrace.load(run), np.float32([[1], [1], [0]])
    actions = [policy.predict(state) for state in states]
    policy.reset()
    assert actions[0] != actions[1] and policy.predict(states[0]) == actions[0]
    write_onnx(headrace.load(run), RunFolder(run.path).config(), Path("policy.onnx"))
    device, memory = onnxruntime.InferenceSession("policy.onnx"), np.zeros((1, 8), np.float32)
    for state, expected in zip(states, actions, strict=True):
        action, memory = device.run(["action", "next_memory"], {"observation": state[None], "memory": memory})
        assert action[0] == pytest.approx(expected, abs=1e-4)
