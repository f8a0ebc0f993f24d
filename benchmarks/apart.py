"""Service commands in processes of their own, for benchmarks that time one role."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from headrace.config.loading import load_config
from headrace.runtime import Pulse, Runtime


@contextmanager
def services(settings, *roles):
    """Yields a runtime that has joined their run, and each role's process."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        (file := folder / "config.yaml").write_text(
            json.dumps({"steps": 10**12, "out": str(folder / "run")} | settings)
        )
        processes = {}
        for role in roles:
            command = [sys.executable, "-m", "headrace", role, file]
            process = cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            cleanup.callback(process.terminate)
            processes[role] = psutil.Process(process.pid)
        config = load_config(file)
        while not (config.out / "run.json").exists():
            time.sleep(0.1)
        runtime = Runtime(config, "gateway", Pulse(timeout=600))
        cleanup.callback(runtime.close)
        for role in roles:
            runtime.wait_for(
                role, lambda role=role: any(p.ready for p in runtime.board.services(role).values()) or None
            )
        yield runtime, processes


def per_second(work, seconds=2.0):
    work()
    started, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < seconds:
        work()
        count += 1
    return count / spent
