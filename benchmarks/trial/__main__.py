"""Trains in containers, scales, restarts and kills them, checks what must hold, and removes all that it made."""

import argparse
import csv
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.trial.platforms import Compose, Kubernetes

ROLES = ("sampler", "replay", "learner", "updater", "evaluator")
WORK = {"sampler": "headrace_sampler_steps_total", "learner": "headrace_learner_gradients_total"}


def wait_until(condition, seconds=300, pause=0.5):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(RuntimeError):  # the container that was asked is not up yet
            if result := condition():
                return result
        time.sleep(pause)
    return condition() or sys.exit(f"Gave up after {seconds} s, at line {condition.__code__.co_firstlineno}")


class Trial:
    def __init__(self, platform, folder, with_grafana):
        self.platform, self.folder, self.with_grafana, self.failures = platform, folder, with_grafana, 0

    def check(self, holds, what):
        self.failures += not holds
        print(f"{'ok  ' if holds else 'FAIL'} {what}", flush=True)

    def status(self, condition=bool, role="evaluator"):
        """By default it asks a container that has no volume."""

        def look():
            status = json.loads(self.platform.run(role, "headrace", "status", "--json"))
            return condition(status) and status

        return wait_until(look, seconds=900, pause=3)

    def fetch(self, url):
        return self.platform.run("prometheus", "timeout", "3", "wget", "-qO-", url).decode()

    def metric(self, role, name):
        """Of each replica, straight from its port."""
        pages = [self.fetch(f"http://{address}:9100/metrics") for address in self.platform.addresses(role)]
        samples = [[s for family in text_string_to_metric_families(page) for s in family.samples] for page in pages]
        return [sum(sample.value for sample in page if sample.name == name) for page in samples]

    def query(self, expression):
        answer = json.loads(self.fetch(f"http://127.0.0.1:9090/api/v1/query?query={quote(expression)}"))
        return answer["data"]["result"]

    def copy_to_host(self, *run):
        archive = self.platform.run("updater", "headrace", "pack", *run)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(self.folder, filter="data")
            return self.folder / files.getnames()[0].partition("/")[0]

    def score(self, run, episodes):
        command = [sys.executable, "-m", "headrace", "eval", run, "--episodes", str(episodes), "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["eval_return"]

    def start_in_any_order(self):
        self.platform.deploy(redis=0, updater=0)
        for role in ("updater", "redis"):
            time.sleep(30)
            self.platform.scale(role, 1)
        self.status(lambda status: status["updates"])
        wait_until(
            lambda: all(map(self.platform.healthy, (*ROLES, "redis", "prometheus", *["grafana"] * self.with_grafana)))
        )
        restarts = sum(map(self.platform.restarts, ROLES))
        self.check(
            not restarts, f"with the updater 30 s late and Redis 60 s late, all are healthy; {restarts} restarts"
        )

    def learn_pendulum(self):
        status = self.status(lambda status: status["updates"] > 3000)
        self.check("samplers wait for updates" in status["bottleneck"], f"status says: {status['bottleneck']}")
        cpu = 'rate(headrace_process_cpu_seconds_total{role="sampler"}[15s])'
        cores = float(wait_until(lambda: self.query(cpu))[0]["value"][1])
        self.check(cores < 0.4, f"a sampler behind the limiter uses {cores:.2f} cores; the autoscaler adds from 0.88")
        copy = self.copy_to_host()
        self.check(not (copy / "summary.json").exists(), f"a copy taken mid-run scores {self.score(copy, 5):.0f}")
        self.status(lambda status: status["state"] == "finished")
        copy = self.copy_to_host()
        score, summary = self.score(copy, 100), json.loads((copy / "summary.json").read_text())
        self.check(score >= -200, f"Pendulum-v1 scores {score:.0f} on the host, over 100 episodes")
        with (copy / "progress.csv").open() as file:
            first, *_, last = (row for row in csv.DictReader(file) if int(row["updates"]))
        updates, seconds = (float(last[name]) - float(first[name]) for name in ("updates", "wall_seconds"))
        print(f"     {updates / seconds:.0f} updates per second", flush=True)
        return summary

    def stay_finished(self, summary):
        self.platform.restart(*ROLES, "redis")
        status = self.status(lambda status: len(status["services"]) == len(ROLES) and status["env_steps"])
        wait_until(lambda: all(map(self.platform.healthy, ROLES)))
        same = json.loads((self.copy_to_host() / "summary.json").read_text()) == summary
        idle = self.metric("sampler", WORK["sampler"]) == [0] and not any(map(self.platform.restarts, ROLES))
        self.check(status["state"] == "finished" and same and idle, "after a restart of everything it stays finished")

    def start_second_experiment(self, summary):
        self.platform.deploy("tallied.yaml")
        self.status(lambda status: status["name"] == "tallied" and status["updates"] > 300)
        kept = json.loads((self.copy_to_host("runs/pendulum-sac") / "summary.json").read_text()) == summary
        self.check(kept, "a second experiment, on an env of the user's own, trains and keeps the first")
        verdict = self.status()["bottleneck"]
        shown = wait_until(lambda: self.query(f'headrace_bottleneck{{run="tallied", verdict="{verdict}"}}'))
        self.check(shown and "add samplers" in verdict, f"status and Prometheus both say: {verdict}")

    def scale(self, role):
        started = time.monotonic()
        self.platform.scale(role, 4)
        wait_until(lambda: sum(map(bool, self.metric(role, WORK[role]))) == 4)
        seconds = time.monotonic() - started
        self.check(seconds <= 15, f"three more {role}s are all at work after {seconds:.1f} s")
        wait_until(lambda: len(self.query(f'{WORK[role]}{{run="tallied"}} > 0')) == 4)
        print(f"     Prometheus scrapes all four {role}s", flush=True)
        self.platform.scale(role, 1)
        wait_until(lambda: len(self.platform.addresses(role)) == 1)

    def lose_no_step(self):
        self.platform.scale("sampler", 0)
        wait_until(lambda: not self.platform.addresses("sampler"))
        ask = "REDISCLI_AUTH=${REDISCLI_AUTH:-$(cat /secret/secret)} redis-cli get tally"
        made = int(self.platform.run("redis", "sh", "-c", ask))
        stored = self.status()["env_steps"]
        owed = (stored - 200) // 4
        status = self.status(lambda status: status["updates"] >= owed)
        what = f"after scaling down, the envs count {made} steps and replay {stored}, with {status['updates']} updates"
        self.check((made, status["updates"]) == (stored, owed), what)
        self.platform.scale("sampler", 1)

    def keep_to_quota(self):
        (free,) = self.metric("learner", "headrace_learner_threads")
        self.platform.limit_to_one_cpu("learner")
        wait_until(lambda: len(work := self.metric("learner", WORK["learner"])) == 1 and work[0])
        (threads,) = self.metric("learner", "headrace_learner_threads")
        self.check(
            threads == 1 < free, f"a learner computes on {free:.0f} threads, and on {threads:.0f} under a 1-CPU quota"
        )
        (memory,) = self.metric("sampler", "headrace_process_resident_memory_bytes")
        self.check(memory < 300e6, f"a sampler takes {memory / 1e6:.0f} MB")

    def survive_kill(self, *roles):
        before = self.status(lambda status: "add samplers" in status["bottleneck"])
        victims = {role: self.started_at(role) for role in roles if role in ROLES}
        killed_at = time.monotonic()
        self.platform.kill(*roles)
        wait_until(lambda: all(self.started_at(role) not in (None, start) for role, start in victims.items()))
        for role, work in (("sampler", WORK["sampler"]), ("updater", "headrace_updates_applied_total")):
            done = wait_until(lambda role=role, work=work: self.metric(role, work))
            wait_until(lambda role=role, work=work, done=done: self.metric(role, work) > done)
        seconds = time.monotonic() - killed_at
        kept = self.status()["env_steps"] >= before["env_steps"]
        what = f"{'everything' if len(roles) > 1 else roles[0]} is killed: steps and updates flow after {seconds:.1f} s"
        self.check(kept and seconds <= (20 if len(roles) > 1 else 10), what)

    def started_at(self, role):
        return max(self.metric(role, "headrace_process_start_time_seconds"), default=None)

    def count_every_step_once(self):
        self.platform.scale("sampler", 0)
        wait_until(lambda: not self.platform.addresses("sampler"))
        status = self.status(lambda status: status["updates"] >= (status["env_steps"] - 200) // 4)
        rows, distinct, gaps = json.loads(self.platform.run("replay", "python", "audit.py"))
        what = f"after the kills: {rows} rows, {distinct} distinct, {gaps} gaps; {status['updates']} updates"
        self.check((rows, distinct, gaps, status["updates"]) == (status["env_steps"], rows, 0, (rows - 200) // 4), what)
        self.platform.scale("sampler", 1)

    def feed_a_gateway(self):
        self.platform.deploy("outside.yaml", gateway=1)
        self.status(lambda status: status["name"] == "outside" and len(status["services"]) == 4, role="gateway")
        for _ in range(2):
            before = json.loads(self.platform.run("sampler", "python", "visitor.py", "http://gateway:8765"))
            self.platform.kill("gateway", "replay")
        wait_until(lambda: self.query('headrace_gateway_clients{run="outside"}'))
        status = self.status(lambda status: status["env_steps"] and status["updates"] >= 800)
        idle = all(map(self.platform.healthy, ("sampler", "evaluator")))
        what = f"two clients, with a kill of gateway and replay after each, leave {status['env_steps']} of 1000 steps"
        self.check(idle and (before["env_steps"], status["env_steps"], status["updates"]) == (1000, 1000, 800), what)

    def run(self):
        self.start_in_any_order()
        summary = self.learn_pendulum()
        self.stay_finished(summary)
        self.start_second_experiment(summary)
        self.scale("sampler")
        self.scale("learner")
        self.lose_no_step()
        for role in (*ROLES, "redis"):
            self.survive_kill(role)
        self.survive_kill(*ROLES, "redis")
        self.count_every_step_once()
        self.keep_to_quota()
        self.feed_a_gateway()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", choices=["compose", "kubernetes"])
    parser.add_argument("--image", default="headrace:trial", help="what to call the image for Kubernetes")
    parser.add_argument("--load", default="docker push", help="the command that gets that image to the cluster")
    parser.add_argument("--only-gateway", action="store_true", help="leave out all but the last part")
    parser.add_argument("--keep", action="store_true", help="leave the containers, to look at them")
    parser.add_argument("--no-grafana", action="store_true", help="do not wait for it to be healthy")
    arguments = parser.parse_args()
    platform = Compose() if arguments.platform == "compose" else Kubernetes(arguments.image, arguments.load)
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(platform, Path(folder), not arguments.no_grafana)
        platform.remove()
        try:
            platform.build()
            trial.feed_a_gateway() if arguments.only_gateway else trial.run()
        finally:
            if not arguments.keep:
                platform.remove()
    sys.exit(f"{trial.failures} checks failed" if trial.failures else 0)


if __name__ == "__main__":
    main()
