"""Services as containers run them: over TCP with a secret, around a Redis, each in a folder of its own."""

import io
import json
import os
import tarfile
from contextlib import ExitStack, suppress
from pathlib import Path

import msgpack
import numpy as np
import zmq
from costly_envs import Tolls
from support import (
    check_panels,
    chunk,
    cli,
    cli_in_background,
    free_port,
    save_config,
    scrape,
    small_config,
    status_once,
    wait_until,
)

import headrace
from headrace.config.deployment import load_service_config
from headrace.config.identity import fingerprint
from headrace.runs.status import read_status
from headrace.store.board import Board
from headrace.wire.codec import Codec
from headrace.wire.keys import Keys
from headrace.wire.messages import AddRows, Gradient, Message, SampleRows, Ticket

ROLES = ["sampler", "replay", "learner", "updater", "evaluator"]


class Deployment(ExitStack):
    def __init__(self, monkeypatch, redis_url, config):
        super().__init__()
        path = save_config(Path("trial.yaml").resolve(), config)
        for name, value in {"CONFIG": path, "STORE": redis_url, "BIND": "127.0.0.1"}.items():
            monkeypatch.setenv(f"HEADRACE_{name}", str(value))
        self.config = load_service_config(None)

    def start(self, role):
        Path(role).mkdir(exist_ok=True)
        return self.enter_context(cli_in_background(role, cwd=role))

    def status(self, condition):
        def look():
            with suppress(headrace.RunFailed):  # Redis is down
                return condition(status := read_status(self.config)) and status

        return wait_until(look)

    def metric(self, role, name, **labels):
        urls = [service.metrics_url for service in self.status(bool).services if service.role == role]
        return [
            sum(s.value for s in scrape(url) if s.name == f"headrace_{name}" and labels.items() <= s.labels.items())
            for url in urls
        ]


def unpack(destination):
    archive = cli("pack", cwd="updater", text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(destination, filter="data")
    return Path(destination, "trial")


def test_services_start_in_any_order_come_and_go_and_stay_finished(monkeypatch, redis_server, tmp_path):
    (tally := tmp_path / "tally").mkdir()
    env = {"id": "tiny_envs:Counting-v0", "kwargs": {"tally": str(tally), "seconds": 0.002}}
    config = small_config(env, algo="td3", steps=10**9, replay={"updates_per_step": 0.5, "capacity": 10**6})
    config = config.model_copy(update={"log": config.log.model_copy(update={"checkpoint_seconds": 0.1})})
    with Deployment(monkeypatch, redis_server.url, config) as deployment:
        redis_server.stop()
        services = {role: deployment.start(role) for role in ROLES}
        for service in services.values():
            assert "the store does not answer" in service.stderr.readline()
        redis_server.start()
        deployment.status(lambda status: status.updates)

        newcomers = [deployment.start(role) for role in ("sampler", "learner")]
        for role, work in (("sampler", "sampler_steps_total"), ("learner", "learner_gradients_total")):
            wait_until(lambda role=role, work=work: sum(map(bool, deployment.metric(role, work))) == 2)
        assert headrace.load(copy := unpack("mid-run"), "latest").env_steps > 100
        assert status_once(copy, bool).state == "stopped"
        for leaver in (services["learner"], services["sampler"], newcomers[0]):
            leaver.terminate()
            assert leaver.wait() == 0
        made = sum(int(path.read_text()) for path in tally.iterdir())
        status = deployment.status(lambda status: status.updates == (status.env_steps - 100) // 2)
        assert (status.env_steps, status.bottleneck.partition(":")[0]) == (made, "the run waits for 1 more sampler")

        save_config(tmp_path / "trial.yaml", config.model_copy(update={"steps": made}))
        for _ in range(2):
            services["updater"].terminate()
            assert services["updater"].wait() == 0
            services["updater"] = deployment.start("updater")
            deployment.status(lambda status: status.state == "finished")
        deployment.start("sampler")
        wait_until(lambda: any(deployment.metric("sampler", "wait_seconds_total", waiting_for="finish")))
        status = json.loads(cli("status", "--json", cwd="sampler").stdout)
        assert (status["name"], status["state"], status["env_steps"]) == ("trial", "finished", made)
        assert json.loads((unpack("after") / "summary.json").read_text())["env_steps"] == made
        assert not any(Path(role, "runs").exists() for role in ("sampler", "learner", "evaluator"))

        twin = cli("updater", cwd="sampler")
        assert twin.returncode == 2 and "another updater" in twin.stderr
        monkeypatch.setenv("HEADRACE_SECRET", "wrong")
        stranger = cli("replay", cwd="sampler")
        assert stranger.returncode == 2 and "HEADRACE_SECRET" in stranger.stderr


def bad_messages(codec):
    """By the role that gets them."""
    rows, add = chunk([1, 2]), AddRows(sender=5, sequence=1)
    ticket = Ticket(incarnation=1, number=0, version=0, groups=("policy",), rows=1, progress=0, report=False)
    feedback = {"row": np.zeros(0, np.int64), "td_error": np.zeros(0, np.float32)}
    good, roomy = codec.encode(Message(add, rows)), Codec(codec.run, 0, 10**9)
    either = [
        [b"\xc1"],
        [msgpack.packb([1, 2])],
        [*good[:-3], bytes(good[-3])[:-1], *good[-2:]],
        roomy.encode(Message(add, rows | {"ballast": np.zeros(codec.max_bytes + 1, np.uint8)})),
        Codec("another run", 0, 10**9).encode(Message(add, rows)),
    ]
    own = {
        "replay": [
            Message(add, rows | {"observation": np.zeros((2, 7), np.float32)}),
            Message(add, rows | {"reward": np.float32([1, np.nan])}),
            Message(SampleRows(rows=2**60, n_step=1, seed=0), feedback),
            Message(Gradient(learner=9)),
        ],
        "updater": [Message(Gradient(learner=9, ticket=ticket), {"gradient": np.zeros(3, np.float32)}), Message(add)],
    }
    return {role: [*either, *map(codec.encode, messages)] for role, messages in own.items()}


def test_every_panel_has_data_and_bad_messages_are_counted_on_it(monkeypatch, redis_url, watch):
    env = {"id": "costly_envs:Tolls", "kwargs": {"seconds": 0.01}}
    settings = {"log": {"every": 50}, "eval": {"every": 100, "info": "lap"}, "network": {"max_message_bytes": 200_000}}
    settings |= {"algo": "sac-lagrangian", "gateway": {"port": (port := free_port())}}
    config = small_config(env, steps=10**9, replay={"updates_per_step": 0.25}, **settings)
    with Deployment(monkeypatch, redis_url, config) as deployment, zmq.Context() as context:
        services = [deployment.start(role) for role in (*ROLES, "gateway")]
        status = deployment.status(lambda status: status.updates and len(status.services) == 6)
        tolls = Tolls()
        with headrace.Client(f"http://127.0.0.1:{port}", "any", tolls.observation_space, tolls.action_space) as client:
            client.play(tolls, steps=30, cost_key="cost")
        assert deployment.metric("gateway", "gateway_steps_total") == [30]
        query = watch(service.metrics_url for service in status.services)

        board = Board.open(deployment.config)
        for role, messages in bad_messages(Codec(f"trial@{fingerprint(config)}", 0, 200_000)).items():
            with context.socket(zmq.DEALER) as client:
                Keys(os.environ["HEADRACE_SECRET"]).guard_client(client)
                client.connect(board.service(role, 0).address)
                for frames in messages:
                    client.send_multipart(frames)
                counted = f'headrace_dropped_total{{role="{role}", reason="bad_message"}} == {len(messages)}'
                wait_until(lambda counted=counted: query(counted), seconds=60)
        before = deployment.status(bool).updates
        deployment.status(lambda status: status.updates > before)
        assert all(service.poll() is None for service in services)

        assert {series["metric"]["run"] for series in query("headrace_service_info")} == {"trial"}
        shown = check_panels(query, "trial", of_a_population=False)
        verdict = deployment.status(lambda status: "add samplers" in status.bottleneck).bottleneck
        wait_until(lambda: [series["metric"] for series in query(shown["Bottleneck"])] == [{"verdict": verdict}])


def test_a_learner_joins_and_leaves_a_run_that_train_started(tmp_path):
    config = save_config(tmp_path / "config.yaml", small_config(steps=10**9, out="run"))
    with cli_in_background("train", config):
        status_once("run", lambda status: status.updates)
        with cli_in_background("learner", config) as visitor:
            status = status_once("run", lambda status: visitor.pid in [service.pid for service in status.services])
            (url,) = [service.metrics_url for service in status.services if service.pid == visitor.pid]
            wait_until(lambda: any(s.value > 50 for s in scrape(url) if s.name == "headrace_learner_gradients_total"))
        before = status_once("run", bool).updates
        status_once("run", lambda status: status.updates > before + 200)
