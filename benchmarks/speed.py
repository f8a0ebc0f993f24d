"""Updates per second beside Stable-Baselines3 and SBX. Run nothing else meanwhile."""

import argparse
import sys
from statistics import median

from benchmarks.contenders import EVAL_EPISODES, headrace_rate, in_own_process, peer_rate
from benchmarks.workloads import WORKLOADS
from headrace.system import usable_cores

TRIAL_SECONDS, TIMED_SECONDS = 2, 4
UPDATES_PER_CALL = {"sb3": (16,), "sbx": (1, 16)}


def shown(label, rate):
    print(f"  {label}: {rate:.0f}", file=sys.stderr, flush=True)
    return rate


def peer(library, workload, seconds, options):
    return shown(f"{library} {options}", in_own_process(peer_rate, library, workload, seconds, **options))


def best_options(library, workload):
    choices = [
        {"threads": threads, "updates_per_call": updates}
        for threads in sorted({1, usable_cores()})
        for updates in UPDATES_PER_CALL[library]
    ]
    return max(choices, key=lambda options: peer(library, workload, TRIAL_SECONDS, options))


def compare(workload, repeats, episodes):
    """Headrace and the faster peer take turns, so that a slow spell hits each alike."""
    options = {library: best_options(library, workload) for library in UPDATES_PER_CALL}
    sb3 = peer("sb3", workload, TIMED_SECONDS, options["sb3"])
    rounds = [
        (shown("headrace", headrace_rate(workload, episodes)), peer("sbx", workload, TIMED_SECONDS, options["sbx"]))
        for _ in range(repeats)
    ]
    plain = shown("float32", headrace_rate(workload, episodes, precision="float32"))
    ours, sbx = map(median, zip(*rounds, strict=True))
    named = {library: "({threads}, {updates_per_call})".format(**chosen) for library, chosen in options.items()}
    return (
        f"| {workload} | {ours:,.0f} | {plain:,.0f} | {sb3:,.0f} {named['sb3']} | {sbx:,.0f} {named['sbx']} "
        f"| {ours / sb3:.1f} | **{ours / sbx:.2f}** | {plain / sbx:.2f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=EVAL_EPISODES, help="that Headrace plays per 5,000 steps")
    arguments = parser.parse_args()
    print("Updates per second; in brackets, a peer's best threads and updates per call.\n")
    print(
        "| workload | Headrace | in float32 | SB3 | SBX | ÷ SB3 | ÷ SBX | float32 ÷ SBX |", "|---" * 8 + "|", sep="\n"
    )
    for name in arguments.workloads:
        print(compare(WORKLOADS[name], arguments.repeats, arguments.episodes), flush=True)


if __name__ == "__main__":
    main()
