"""The same few verbs for compose and for Kubernetes. Each works in a project or namespace of its own."""

import json
import os
import secrets
import shlex
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
NAME = "headrace-trial"
PROJECT = "benchmarks/trial/project"


def shell(*command, check=True, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, cwd=ROOT, **options)
    if check and done.returncode:
        raise RuntimeError(f"{shlex.join(done.args)}:\n{done.stderr.decode()}")
    return done.stdout


class Compose:
    def __init__(self):
        self._variables = {
            "HEADRACE_PROJECT": PROJECT,
            "PROMETHEUS_PORT": "0",
            "GRAFANA_PORT": "0",
            "GATEWAY_PORT": "0",
        }
        self._replicas = {}

    def _compose(self, *arguments):
        return shell("docker", "compose", "-p", NAME, *arguments, env=os.environ | self._variables)

    def build(self):
        self._compose("build")

    def deploy(self, config=None, **replicas):
        if config:
            self._variables["HEADRACE_CONFIG"] = f"{PROJECT}/{config}"
        self._replicas |= replicas
        self._variables["COMPOSE_PROFILES"] = "gateway" if "gateway" in self._replicas else ""
        self._compose("up", "-d", *(f"--scale={role}={count}" for role, count in self._replicas.items()))

    def scale(self, role, count):
        self.deploy(**{role: count})

    def run(self, role, *command):
        return self._compose("exec", "-T", role, *command)

    def addresses(self, role):
        running = [container for container in self._inspect(role) if container["State"]["Running"]]
        return [network["IPAddress"] for c in running for network in c["NetworkSettings"]["Networks"].values()]

    def healthy(self, role):
        states = [container["State"]["Health"]["Status"] for container in self._inspect(role)]
        return states and set(states) == {"healthy"}

    def restarts(self, role):
        return sum(container["RestartCount"] for container in self._inspect(role))

    def restart(self, *roles):
        self._compose("restart", *roles)

    def limit_to_one_cpu(self, role):
        shell("docker", "update", "--cpus", "1", *(container["Id"] for container in self._inspect(role)))
        self.restart(role)

    def kill(self, *roles):
        """From inside, because Docker takes `docker kill` for a stop by hand and does not restart."""
        containers = [container["Id"] for container in self._inspect(*roles)]
        for kill in [subprocess.Popen(["docker", "exec", name, "bash", "-c", "kill -9 -1"]) for name in containers]:
            kill.wait()

    def remove(self):
        self._compose("--profile", "gateway", "down", "--volumes", "--timeout", "5")

    def _inspect(self, *roles):
        containers = self._compose("ps", "--all", "--quiet", *roles).decode().split()
        return json.loads(shell("docker", "inspect", *containers)) if containers else []


class Kubernetes:
    def __init__(self, image, load):
        self._image, self._load = image, load

    def _kubectl(self, *arguments, **options):
        return shell("kubectl", "--namespace", NAME, *arguments, **options)

    def build(self):
        shell("docker", "build", "--build-arg", f"PROJECT={PROJECT}", "--tag", self._image, ".")
        shell(*shlex.split(self._load), self._image)
        self._kubectl("create", "namespace", NAME)
        self._kubectl("label", "namespace", NAME, "pod-security.kubernetes.io/enforce=restricted")
        secret = secrets.token_hex(32).encode()
        self._kubectl("create", "secret", "generic", "headrace", "--from-file=secret=/dev/stdin", input=secret)

    def deploy(self, config=None, **replicas):
        name, _, tag = self._image.rpartition(":")
        literals = [f"HEADRACE_CONFIG={config}"] if config else []
        with tempfile.TemporaryDirectory() as folder:
            overlay = {
                "resources": [os.path.relpath(ROOT / "k8s", Path(folder).resolve())],
                "images": [{"name": "headrace", "newName": name, "newTag": tag}],
                "configMapGenerator": [{"name": "headrace-run", "behavior": "merge", "literals": literals}],
                "replicas": [{"name": role, "count": count} for role, count in replicas.items()],
            }
            Path(folder, "kustomization.yaml").write_text(json.dumps(overlay))
            self._kubectl("apply", "-k", folder)

    def scale(self, role, count):
        self._kubectl("scale", self._workload(role), f"--replicas={count}")

    def run(self, role, *command):
        return self._kubectl("exec", self._workload(role), "--", *command)

    def addresses(self, role):
        return [pod["status"]["podIP"] for pod in self._pods(role) if "podIP" in pod["status"]]

    def healthy(self, role):
        ready = [container["ready"] for container in self._containers(role)]
        return ready and all(ready)

    def restarts(self, role):
        return sum(container["restartCount"] for container in self._containers(role))

    def restart(self, *roles):
        self._kubectl("delete", "pod", self._selector(*roles))

    def limit_to_one_cpu(self, role):
        self._kubectl("set", "resources", self._workload(role), "--limits=cpu=1")
        self._kubectl("rollout", "status", self._workload(role))

    def kill(self, *roles):
        self._kubectl("delete", "pod", self._selector(*roles), "--grace-period=1", "--wait=false")

    def remove(self):
        self._kubectl("delete", "namespace", NAME, "--ignore-not-found")

    def _workload(self, role):
        return f"{'statefulset' if role in ('updater', 'replay', 'prometheus') else 'deployment'}/{role}"

    def _selector(self, *roles):
        return f"--selector=app.kubernetes.io/component in ({','.join(roles)})"

    def _pods(self, role):
        return json.loads(self._kubectl("get", "pods", self._selector(role), "--output=json"))["items"]

    def _containers(self, role):
        return [container for pod in self._pods(role) for container in pod["status"].get("containerStatuses", [])]
