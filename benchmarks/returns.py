"""Return per env step beside a peer, at the settings that benchmarks/speed.py times."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean, stdev

from benchmarks.contenders import (
    EVAL_EPISODES,
    EVAL_EVERY,
    headrace_column,
    headrace_config,
    in_own_process,
    peer_returns,
)
from benchmarks.workloads import WORKLOADS
from headrace.system import usable_cores


def curve(library, name, seed):
    workload = WORKLOADS[name]
    if library != "headrace":
        return in_own_process(peer_returns, library, workload, seed)
    settings = {
        "steps": workload.learning_steps,
        "seed": seed,
        "eval": {"every": EVAL_EVERY, "episodes": EVAL_EPISODES},
    }
    returns = headrace_column(headrace_config(workload), "eval_return", **settings)
    return [returns[step] for step in range(EVAL_EVERY, workload.learning_steps + 1, EVAL_EVERY)]


def mean_and_error(values):
    return f"{fmean(values):.0f} ± {stdev(values) / len(values) ** 0.5:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["sac", "td3", "dqn"], help=", ".join(WORKLOADS))
    parser.add_argument("--libraries", nargs="+", default=["headrace", "sb3"], help="headrace, sb3, sbx")
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    print("Greedy return: the mean over seeds ± its standard error.\n")
    print("| workload | library | over the whole curve | at the end | at the end, by seed |\n|---|---|---|---|---|")
    for name in arguments.workloads:
        for library in arguments.libraries:
            # Headrace runs alone, because its evaluator skips snapshots on a crowded machine.
            with ThreadPoolExecutor(1 if library == "headrace" else usable_cores()) as pool:
                curves = list(pool.map(partial(curve, library, name), range(arguments.seeds)))
            whole, last = [fmean(returns) for returns in curves], [returns[-1] for returns in curves]
            by_seed = ", ".join(f"{value:.0f}" for value in last)
            print(f"| {name} | {library} | {mean_and_error(whole)} | {mean_and_error(last)} | {by_seed} |", flush=True)


if __name__ == "__main__":
    main()
