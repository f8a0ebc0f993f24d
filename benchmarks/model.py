"""MPG against its baselines on PathTracking: when each reaches a return of −30, and where it ends."""

import argparse
import subprocess
import sys
from pathlib import Path

import headrace
from headrace.config.files import read_yaml
from headrace.runs.folder import RunFolder
from headrace.runs.progress import read_progress

CONFIG = read_yaml(Path(__file__).parents[1] / "configs/path-tracking-mpg.yaml")
MPG, GOAL, SEEDS = CONFIG["algo"], -30, (0, 1, 2)
ARMS = {
    "mpg": MPG,
    "td3": {"name": "td3", "gamma": 0.98, "clip": 3} | {key: MPG[key] for key in ("hidden", "lr")},
    "data-only": MPG | {"gradient": "data"},
    "model-only": MPG | {"gradient": "model", "horizon": 25},
    "defaults": {key: MPG[key] for key in ("name", "model", "hidden", "lr")},
}
# In `single` no evaluation is skipped. Its time counts, and is the same for each arm.
MEASURED = {"topology.mode": "single", "eval.every": 600, "eval.episodes": 5, "log.every": 600}


def describe(run):
    rows = [row for row in read_progress(RunFolder(run.path))[1] if row["eval_return"]]
    reached = [float(row["eval_return"]) >= GOAL for row in rows]
    first = next((row for row, good in zip(rows, reached, strict=True) if good), None)
    lasting = next((row for index, row in enumerate(rows) if all(reached[index:])), None)
    times = (f"{row['updates']} ({float(row['wall_seconds']):.0f} s)" if row else "never" for row in (first, lasting))
    return f"{' | '.join(times)} | {run.summary['eval_return']:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", default=ARMS, help=", ".join(ARMS))
    parser.add_argument("--out", type=Path, default=Path("runs/bench-model"), help="the runs resume from here")
    arguments = parser.parse_args()
    print(f"| arm | seed | update at which it first reaches {GOAL} | and stays | final return |\n|---|---|---|---|---|")
    for arm in arguments.arms:
        for seed in SEEDS:
            out = arguments.out / arm / f"seed-{seed}"
            run = headrace.train(CONFIG | {"algo": ARMS[arm]}, seed=seed, out=out, progress=False, **MEASURED)
            print(f"| {arm} | {seed} | {describe(run)} |", flush=True)
    plot = ["plot", arguments.out, "--x", "updates", "--log", "--out", arguments.out / "plot.png"]
    subprocess.run([sys.executable, "-m", "headrace", *plot], check=True)


if __name__ == "__main__":
    main()
