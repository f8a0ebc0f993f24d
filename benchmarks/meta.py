"""MetaGenRL: whether a learned objective transfers, what a meta step costs, and what a second learner gives."""

import argparse
import subprocess
import sys
import tempfile
import timeit
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median

import torch

import headrace
from headrace.config.loading import load_config
from headrace.envs.drivers import probe_spaces
from headrace.launcher.placements import set_up_torch
from headrace.model import Model
from headrace.runs.folder import RunFolder
from headrace.runs.progress import read_progress
from headrace.services.learner.gradients import GradientEngine
from headrace.system import keep_freed_memory, usable_cores

CONFIGS = Path(__file__).parents[1] / "configs"


def transfer(arguments):
    """It goes on with whatever is in the folder already."""
    trained = headrace.train(CONFIGS / "metagenrl-small.yaml", out=arguments.out / "population")
    print(f"Meta-training took {trained.summary['wall_seconds'] / 60:.0f} minutes", flush=True)
    arms = {"learned": {"objective_from": str(trained.path)}}
    arms |= {name: {"objective_from": None, "objective": name} for name in ("frozen", "reinforce", "off")}
    for env in arguments.envs or [load_config(CONFIGS / "metagenrl-test.yaml", probe=None).env.id]:

        def test(arm, seed, env=env):
            settings = {"env": env, "algo": arms[arm], "seed": seed, "out": arguments.out / env / arm / f"seed-{seed}"}
            return headrace.train(
                CONFIGS / "metagenrl-test.yaml", progress=False, topology={"mode": "single"}, **settings
            )

        with ThreadPoolExecutor(usable_cores()) as pool:
            started = {arm: [pool.submit(test, arm, seed) for seed in arguments.seeds] for arm in arms}
        for arm, futures in started.items():
            runs = [future.result() for future in futures]
            curves = [[float(row["eval_return"]) for row in rows(run) if row["eval_return"]] for run in runs]
            finals = ", ".join(f"{run.summary['eval_return']:.4g}" for run in runs)
            print(f"{env}, {arm}: {finals} at the end; {fmean(map(fmean, curves)):.4g} over the whole curve")
        picture = arguments.out / f"{env}.png"
        subprocess.run([sys.executable, "-m", "headrace", "plot", arguments.out / env, "--out", picture], check=True)


def rows(run):
    return read_progress(RunFolder(Path(run)))[1]


def made_up_batch(config, model):
    shape, spaces = (config.algo.batch_size, config.algo.n_step), model.spaces
    windows = {name: torch.rand(*shape, spaces.action.width) for name in ("action", "next_noise")}
    windows |= {"observation": torch.randn(*shape, spaces.observation.width), "reward": torch.randn(shape)}
    windows |= {"next_observation": torch.randn(shape[0], spaces.observation.width), "weight": torch.ones(shape[0])}
    ending = {"length": torch.full(shape[:1], shape[1]), "terminated": torch.zeros(shape[0], dtype=bool)}
    return model.algorithm.prepare(windows | ending)


def profile(_):
    """On one thread. An agent's step is a critics' update, and half of a meta step."""
    set_up_torch()
    keep_freed_memory()
    for name in ("small", "paper"):
        for config in {
            agent.env.id: agent for agent in load_config(CONFIGS / f"metagenrl-{name}.yaml").agents()
        }.values():
            model, size, took = Model(config, probe_spaces(config.env)), config.algo.batch_size, {}
            batch = made_up_batch(config, model)
            both = batch | {f"0/{key}": column for key, column in made_up_batch(config, model).items()}
            for trace in (True, False):
                engine = GradientEngine(model, config.learner.model_copy(update={"trace": trace}), size, size, 1)
                for groups, columns in ((("critic",), batch), (("policy", "objective"), both)):
                    times = timeit.repeat(lambda e=engine, g=groups, c=columns: e.compute(g, c), number=1, repeat=12)
                    took[trace, groups[0]] = 1e3 * median(times[2:])
            with torch.profiler.profile() as recording:
                engine.compute(groups, columns)
            spent = Counter(
                {event.key.removeprefix("aten::"): event.self_cpu_time_total for event in recording.key_averages()}
            )
            print(
                f"{name}, {config.env.id}: critics {took[True, 'critic']:.1f} ms, meta step {took[True, 'policy']:.1f} "
                f"({took[False, 'policy']:.1f} as written), "
                f"so {took[True, 'critic'] + took[True, 'policy'] / 2:.1f} per step\n  as written: "
                + ", ".join(f"{key} {time / spent.total():.0%}" for key, time in spent.most_common(6)),
                flush=True,
            )


def learners(_):
    for name, (start, end) in {"small": (1000, 4000), "paper": (10, 50)}.items():
        rates, config = {}, CONFIGS / f"metagenrl-{name}.yaml"
        members = [{"env": member.env.id, "agents": 2} for member in load_config(config, probe=None).population]
        for count in (1, 2):
            with tempfile.TemporaryDirectory() as out:
                settings = {"population": members, "steps": 1000 + end + start, "replay": {"warmup": 1000}, "out": out}
                settings |= {
                    "topology": {"mode": "sync", "learners": count},
                    "log": {"every": start},
                    "eval": {"every": 10**6, "episodes": 1},
                }
                run = headrace.train(config, progress=False, algo={"anneal_updates": 0}, **settings)
                clock = {int(row["updates"]): float(row["wall_seconds"]) for row in rows(run)}
            rates[count] = 2 * len(members) * (end - start) / (clock[end] - clock[start])
        print(f"{name}: {rates[1]:.1f} updates/s on one learner, {rates[2]:.1f} on two: {rates[2] / rates[1]:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (profile, learners, transfer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/bench-meta"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--envs", nargs="+", help="to test on, in place of the config's")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
