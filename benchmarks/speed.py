"""Updates per second beside Stable-Baselines3 and SBX, and the time to the first update. Run nothing else meanwhile."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from benchmarks import contenders
from benchmarks.workloads import WORKLOADS
from headrace.errors import ConfigError
from headrace.runs.folder import RunFolder
from headrace.runs.status import read_status
from headrace.system import usable_cores

PEER_OPTIONS = [
    {"threads": threads, "updates_per_call": updates} for threads in sorted({1, usable_cores()}) for updates in (1, 16)
]


def updates_per_second(library, name, **options):
    workload = WORKLOADS[name]
    # The run goes on past the timed steps, or Headrace's sampler, which works ahead, would rest during the last ones.
    seconds = contenders.run(library, name, workload.timed_to + 1000, **options)["seconds"]
    rate = (workload.timed_to - workload.timed_from) / (seconds[workload.timed_to] - seconds[workload.timed_from])
    print(f"  {name} {library} {options}: {rate:.0f}", file=sys.stderr, flush=True)
    return rate


def compare(name, repeats):
    """Each peer's best setting is found first. Then all take turns, so that a slow spell hits each alike."""
    entries = {"headrace": ("headrace", {}), "float32": ("headrace", {"precision": "float32"})}
    for peer in ("sb3", "sbx"):
        entries[peer] = peer, max(PEER_OPTIONS, key=lambda options: updates_per_second(peer, name, **options))
    rounds = [
        {key: updates_per_second(library, name, **options) for key, (library, options) in entries.items()}
        for _ in range(repeats)
    ]
    ours, plain, sb3, sbx = (median(rates[key] for rates in rounds) for key in entries)
    settings = {peer: "{threads}, {updates_per_call}".format(**entries[peer][1]) for peer in ("sb3", "sbx")}
    return (
        f"| {name} | {ours:.0f} | {plain:.0f} | {sb3:.0f} ({settings['sb3']}) | {sbx:.0f} ({settings['sbx']}) "
        f"| {ours / sb3:.2f} | {plain / sb3:.2f} | {ours / sbx:.2f} |"
    )


def seconds_to_first_update(env):
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        command = [sys.executable, "-m", "headrace", "train", env, "--out", out]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as training:
            try:
                while training.poll() is None:
                    with suppress(ConfigError):  # until the folder is there
                        if read_status(RunFolder(Path(out))).updates:
                            return time.monotonic() - start
                    time.sleep(0.2)
            finally:
                training.terminate()
    raise RuntimeError(f"training on {env} ended before its first update")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["sac", "td3", "dqn"], help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    rows = [compare(name, arguments.repeats) for name in arguments.workloads]
    print("Updates per second; in brackets, a peer's best threads and updates per call.\n")
    print(
        "| workload | Headrace | in float32 | SB3 | SBX | ÷ SB3 | float32 ÷ SB3 | ÷ SBX |", "|---" * 8 + "|", sep="\n"
    )
    print(*rows, sep="\n", end="\n\n")
    for env in dict.fromkeys(WORKLOADS[name].env for name in arguments.workloads):
        print(f"First update on {env}: {seconds_to_first_update(env):.1f} s after the command")


if __name__ == "__main__":
    main()
