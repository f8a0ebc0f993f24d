"""Trains the constrained algorithms from their shipped configs, and scores the final weights on fresh seeds."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import headrace
from headrace.evaluation import Evaluator
from headrace.results.region import find_region
from headrace.runs.folder import RunFolder
from headrace.system import usable_cores
from headrace.tally import Results
from headrace.tasks.throttle import Throttle

CONFIGS = Path(__file__).parents[1] / "configs"
TIGHT = {"env.max_episode_steps": 200, "algo.cost_limit": 1.25}
CRASHES = {"env.kwargs.crashes": True, "env.max_episode_steps": 20, "eval.episodes": 500}


class Case(NamedTuple):
    name: str
    source: str
    settings: dict = {}
    seeds: tuple = (0, 1, 2)


CASES = [
    Case("halfcheetah", "halfcheetah-speed-limit-sac-lagrangian", seeds=(0,)),
    *(
        case
        for algo in ("fac", "sac-lagrangian")
        for case in (
            Case(f"crashes-{algo}", f"throttle-crashes-{algo}"),
            Case(f"tight-{algo}", f"throttle-{algo}", TIGHT),
            Case(f"throttle-{algo}", f"throttle-{algo}"),
        )
    ),
    Case("braking", "braking-rac"),
    Case("throttle-sac-shaped", "throttle-sac-shaped", seeds=(0,)),
    Case("throttle-sac", "", {"env": "headrace.tasks:Throttle-v0", "steps": 5000}),
    Case("crashes-sac", "", {"env": "headrace.tasks:Throttle-v0", "steps": 5000} | CRASHES),
]


def train(case, seed, out):
    source = CONFIGS / f"{case.source}.yaml" if case.source else {}
    settings = {"seed": seed, "out": out / case.name / f"seed-{seed}", "learner.threads": 1} | case.settings
    return headrace.train(source, progress=False, **settings)


def describe(run):
    config, summary = RunFolder(run.path).config(), run.summary
    notes = [f"best checkpoint {summary['best']['eval_return']:.4g} / {summary['best']['eval_cost']:.3g}"]
    if "Throttle" in config.env.id and config.algo.limit:
        best = Throttle(**config.env.kwargs).best_return(config.algo.limit, config.env.max_episode_steps or 50)
        notes.append(f"optimum {best:.4g}")
    if config.algo.name == "rac":
        model = headrace.load(run, "latest").model
        with closing(Evaluator(config, model)) as evaluator:
            crashes = Results.of(evaluator.play(2000, "command")).means()["eval_cost"]
        notes += [f"crashes from {crashes:.2%} of 2,000 starts", str(find_region(config, model))]
    return f"{summary['eval_return']:.4g} | {summary['eval_cost']:.4g} | {config.algo.limit} | {'; '.join(notes)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose name has one of these")
    parser.add_argument("--out", type=Path, default=Path("runs/bench-limits"), help="the runs resume from here")
    arguments = parser.parse_args()
    chosen = [case for case in CASES if any(word in case.name for word in arguments.words or [""])]
    jobs = [(case, seed) for case in chosen for seed in case.seeds]
    print("| case | seed | return | cost | limit | |\n|---|---|---|---|---|---|")
    with ThreadPoolExecutor(usable_cores()) as pool:
        for (case, seed), run in zip(jobs, pool.map(lambda job: train(*job, arguments.out), jobs), strict=True):
            print(f"| {case.name} | {seed} | {describe(run)} |", flush=True)


if __name__ == "__main__":
    main()
