"""Clients on real sockets, and `headrace.session`."""

import json
import os
import re
import shutil
import signal
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import pytest
import socketio
from support import (
    ROOT,
    cli,
    cli_in_background,
    free_port,
    progress,
    require,
    scrape,
    status_once,
    stored_windows,
    wait_until,
)

import headrace
from headrace import Client, GatewayError
from headrace.client import describe

SPACES = {"type": "box", "shape": [1]}, {"type": "discrete", "n": 2}
SMALL = {"hidden": [8], "warmup": 10, "batch_size": 8}


@contextmanager
def serving(*arguments):
    """With the URL and the token that it prints."""
    log = Path("server.log")
    with log.open("w") as lines, cli_in_background(*arguments, stdout=lines, stderr=subprocess.STDOUT) as process:
        wait_until(lambda: process.poll() is not None or "oken" in log.read_text())
        printed = re.search(r"(https?://\S+)\n(?:Token: (\w+)|The token)", log.read_text())
        assert printed, log.read_text()
        yield process, *printed.groups()


@contextmanager
def connection(url, token):
    socket = socketio.Client(reconnection=False, handle_sigint=False)
    socket.connect(url, auth={"token": token}, wait_timeout=60)
    try:
        yield socket
    finally:
        socket.disconnect()


def session(project="p", **fields):
    return {"project": project, "algo": "dqn", "observation_space": SPACES[0], "action_space": SPACES[1]} | fields


def step(number):
    ending = {"terminated": False, "truncated": False}
    return {"state": [number], "action": 0, "reward": 1, "next_state": [number + 1], "seq": number} | ending


def feed(client, numbers, ends=False):
    for number in numbers:
        answer = client.train_and_predict([number], 0, 1, [number + 1], ends and number == numbers[-1], False)
    return answer


def stored(run):
    return sorted(int(row["observation"][0]) for row in stored_windows(run))


def service(run, role):
    status = status_once(run, lambda status: role in [service.role for service in status.services])
    return next(service for service in status.services if service.role == role)


def handshake(url, origin):
    request = urllib.request.Request(f"{url}/socket.io/?EIO=4&transport=polling", headers={"Origin": origin})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.headers["Access-Control-Allow-Origin"]


def test_a_project_outlives_a_shard_its_server_and_a_fresh_start():
    command = "serve", "--port", free_port(), "--out", "all"
    with serving(*command) as (server, url, token):
        clients = [Client(url, "p", *SPACES, token=token, **SMALL) for _ in range(3)]
        os.kill(pid := service("all/p", "replay").pid, signal.SIGSTOP)
        with ThreadPoolExecutor() as pool:
            list(pool.map(feed, clients, [range(start, start + 100) for start in (0, 100, 200)]))
        metrics = {sample.name: sample.value for sample in scrape(service("all/p", "gateway").metrics_url)}
        assert (metrics["headrace_gateway_queued_steps"], metrics["headrace_gateway_clients"]) == (300, 3)
        assert set(re.findall(r"headrace_gateway_\w+?(?=_total|\b)", " ".join(metrics))) <= set(
            re.findall(r"headrace_gateway_\w+?(?=_total|\b)", (ROOT / "docs/metrics.md").read_text())
        )
        os.kill(pid, signal.SIGKILL)
        clients[0].wait_for_updates()
        assert clients[0].status()["updates"] == 290
        with connection(url, token) as socket:
            socket.call("session", session(client="robot"))
            assert "action" in socket.call("train_and_predict", step(300))
            assert "while the project has other clients" in socket.call("session", session(settings={"lr": 1}))["error"]
        server.terminate()
        assert server.wait() == 0
    assert stored("all/p") == list(range(301))
    assert Path("server.log").read_text().count("end=disconnected") == 4
    assert Path("all/.token").stat().st_mode & 0o077 == 0

    with serving(*command), connection(url, token) as socket:
        assert socket.call("session", session(client="robot")).items() >= {"env_steps": 301, "seq": 300}.items()
        assert "action" in socket.call("train_and_predict", step(300))
        feed(clients[0], [301])
        assert clients[0].status()["env_steps"] == 302
        assert "error" in socket.call("session", session(retrain=True, settings={"hidden": [0]}))
        assert socket.call("session", session(retrain=True, algo="acer"))["env_steps"] == 0
        with pytest.raises(GatewayError, match="started afresh"):
            feed(clients[0], [302])
    assert stored("all/p.old-1") == list(range(302))
    assert headrace.load("all/p.old-1").predict([0]) in (0, 1)


def test_only_the_token_opens_it_and_what_is_past_a_limit_harms_nobody_else():
    limits = "max_connections=2", "max_message_bytes=5000", "max_open_projects=1", "idle_seconds=0.5"
    Path("runs/papers").mkdir(parents=True), Path("runs/papers/draft").touch()
    options = [word for limit in limits for word in ("--set", limit)]
    with serving("serve", "--port", 0, "--origin", "http://LocalHost:5173/", *options) as (_, url, token):
        for wrong in (None, "", token[:-1], ["é"]):
            with pytest.raises(GatewayError, match="token: is missing or wrong"):
                Client(url, "p", *SPACES, token=wrong)
        assert handshake(url, "http://localhost:5173") == "http://localhost:5173"
        with pytest.raises(urllib.error.HTTPError, match="400"):
            handshake(url, "http://localhost:5174")

        name = 'é "{x}" $y'
        with Client(url, name, *SPACES, token=token, **SMALL) as client, connection(url, token) as socket:
            with pytest.raises(GatewayError, match="has its 2 connections"):
                Client(url, "p", *SPACES, token=token)
            assert socket.call("predict", {"state": [0]})["code"] == "no_session"
            assert "at most 1 may be open" in socket.call("session", session())["error"]
            assert "holds something else" in socket.call("session", session("papers", retrain=True))["error"]
            assert "session" in socket.call("session", session(name))
            assert (
                "differs" in socket.call("session", session(name, action_space={"type": "discrete", "n": 3}))["error"]
            )
            deep = json.loads("[" * 300 + "]" * 300)
            for event, payload, cause in [
                ("predict", {"state": [0] * 3000}, "over 5000 bytes"),
                ("predict", {"state": deep}, "nested too deeply"),
                ("predict", ({}, {}), "more than one payload"),
                ("predict", None, "state: is required"),
                ("predict", 7, "should be"),
                ("train", {}, "unknown event"),
            ]:
                assert cause in socket.call(event, payload)["error"]
            assert socket.call("predict", {"state": [0]})["action"] in (0, 1)

            run = Path("runs", name)
            for start in (0, 20):  # it wakes again
                feed(client, range(start, start + 20))
                assert {sample.labels["run"] for sample in scrape(service(run, "gateway").metrics_url)} == {name}
                status_once(run, lambda status, start=start: (status.state, status.updates) == ("stopped", start + 10))
        with Client(url, "next", *SPACES, token=token):
            assert stored(run) == list(range(40))
        assert [row["env_steps"] for row in progress(run)] == [20, 40]


def test_the_javascript_example_learns_its_game(monkeypatch):
    monkeypatch.setenv("HEADRACE_TOKEN", "for the game")
    monkeypatch.setenv("HEADRACE_SECRET", "for the services")
    shutil.copytree(ROOT / "examples/javascript", "game", ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(
        [require("npm"), "ci", "--prefer-offline", "--no-audit"], cwd="game", check=True, capture_output=True
    )
    with serving("serve", "--port", 0) as (_, url, _):
        result = subprocess.run([require("node"), "game/catch.js", url], capture_output=True, text=True)
    assert int(re.fullmatch(r"Caught (\d+) of 100\n", result.stdout)[1]) >= 70, result.stderr  # by chance, 20
    returns = [row["episode_return"] for row in progress("runs/catch") if "episode_return" in row]
    assert returns[0] < 0.4 < returns[-1]
    assert cli("plot", "runs/catch").stdout.startswith("dqn on catch: ")


def test_train_runs_a_gateway_over_tls_for_an_env_that_is_only_described():
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    openssl = [
        require("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        "key.pem",
        "-out",
        "cert.pem",
    ]
    subprocess.run([*openssl, *subject], check=True, capture_output=True)
    env = gym.make("tiny_envs:Echo-v0")
    spaces = {key: describe(getattr(env, key)) for key in ("observation_space", "action_space")}
    config = {"env": spaces, "algo": {"name": "a3c", "n_step": 4}, "episodes": 300, "out": "run"}
    config |= {
        "eval": {"env": "tiny_envs:Echo-v0"},
        "gateway": {"port": 0, "certificate": "cert.pem", "key": "key.pem"},
    }
    Path("config.yaml").write_text(json.dumps(config))
    with serving("train", "config.yaml") as (training, url, token):
        with pytest.raises(GatewayError, match="cannot reach"):
            Client(url, "any", **spaces, token=token)
        with pytest.raises(GatewayError, match="follows its config file"):
            Client(url, "any", **spaces, token=token, certificate="cert.pem", retrain=True)
        with Client(url, "any", **spaces, token=token, certificate="cert.pem") as client:
            assert len(client.play(env)) == 300
        assert training.wait() == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["updates"] and summary["eval_return"] is not None and progress("run")[-1]["episodes"] == 300


@pytest.mark.parametrize(("every", "updates"), [(25, [0, 15, 40]), ("episode", [0, 0, 45])])
def test_a_session_trains_when_it_is_told_to_and_makes_up_the_rest_at_its_end(every, updates):
    with headrace.session("p", *SPACES, train_every=every, steps=58, **SMALL) as session:
        made = []
        for numbers in (range(20), range(20, 40), range(40, 55)):
            assert not feed(session, numbers, ends=numbers[0] == 40).finished
            session.wait_for_updates()
            made.append(session.status()["updates"])
        assert made == updates and feed(session, range(55, 58)).finished
    assert json.loads(Path("runs/p/summary.json").read_text()).items() >= {"env_steps": 58, "updates": 48}.items()
    assert headrace.load(session).env_steps == 58


def test_a_session_learns_a_table_with_the_curve_of_its_own_steps():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    settings = {"algo": "q-learning", "initial_value": 1, "steps": 6000, "progress": False}
    with headrace.session("lake", env.observation_space, env.action_space, **settings) as session:
        returns = session.play(env)
    policy, (state, _) = headrace.load("runs/lake"), env.reset()
    for _ in range(6):
        state, reward, *_ = env.step(policy.predict(state))
    assert reward == 1 and progress("runs/lake")[-1]["episodes"] == len(returns)
