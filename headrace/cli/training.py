"""`check` and `train`."""

import signal
import time
from contextlib import closing
from typing import Annotated

import typer

from headrace.cli.options import NameOption, OutOption, SetOption, overrides
from headrace.config.algorithms import ALGORITHMS
from headrace.config.loading import load_config, parse_override
from headrace.config.schema import Config
from headrace.config.seed_sets import configs_for_seeds
from headrace.launcher.nursery import Nursery
from headrace.launcher.preflight import Preflight
from headrace.launcher.supervisor import launch
from headrace.results.intervals import describe_mean
from headrace.runs.folder import RunFolder
from headrace.runs.summary import Summary
from headrace.spaces import Spaces

DOUBLE_PRESS_SECONDS = 3.0

SourceArgument = Annotated[
    str, typer.Argument(metavar="ENV|CONFIG.yaml", help="An env's id or import path, or a file.")
]
AlgoOption = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"{', '.join(ALGORITHMS)} or your own [suits the env].")
]


def check(source: SourceArgument, algo: AlgoOption = None, assignments: SetOption = None) -> None:
    """Step the env, and report what would spoil training, its speed, replay's size and a topology."""
    preflight = Preflight(thorough=True)
    config = load_config(source, overrides(assignments, algo=algo), preflight.probe)
    findings = preflight.findings(config)
    typer.echo(f"{config.env_name}, with {config.algo.name}: {preflight.examination.summary}")
    for finding in findings:
        typer.echo(f"{'Error' if finding.is_error else 'Warning'}: {finding.text}")
    if any(finding.is_error for finding in findings):
        raise typer.Exit(2)
    if not config.env.id:
        return
    from headrace.launcher.rehearsal import rehearse  # these import torch
    from headrace.launcher.sizing import advise

    lines, warnings = rehearse(config)
    typer.echo("\n".join([*(f"Warning: {text}" for text in warnings), *lines, *advise(config, preflight.examination)]))
    typer.echo(
        "It can train, but see the warnings." if findings or warnings else "Nothing stands in the way of training."
    )


def train(
    source: SourceArgument,
    algo: AlgoOption = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="Env steps, over all samplers [20000].")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="[0]")] = None,
    seeds: Annotated[str | None, typer.Option(metavar="0-4|0,3,7", help="One run each, in DIR/seed-N.")] = None,
    name: NameOption = None,
    out: OutOption = None,
    assignments: SetOption = None,
) -> None:
    """Train on this machine. The same command resumes, and a larger --steps extends."""
    if seed is not None and seeds is not None:
        raise typer.BadParameter("give --seed or --seeds, not both")
    step_count = None if steps is None else parse_override(f"steps={steps}")[1]  # so that 1e5 works, as in a file
    preflight, changes = Preflight(), overrides(assignments, algo=algo, steps=step_count, seed=seed, name=name, out=out)
    _stop_on_signals()
    with closing(Nursery()) as nursery:
        config = load_config(source, changes, preflight.probe)
        configs = [config] if seeds is None else configs_for_seeds(config, seeds)
        for each in configs:
            RunFolder(each.out).check(each)
        preflight.clear(*configs)
        spaces = preflight.examination.spaces
        summaries = [_train_one(each, spaces, nursery if each is configs[0] else None) for each in configs]
    scores = [summary.eval_return for summary in summaries if summary.eval_return is not None]
    if len(scores) > 1:
        typer.echo(
            f"Score over the seeds: {describe_mean(scores)}\nCompare them with: headrace plot {configs[0].out.parent}"
        )


def _stop_on_signals() -> None:
    """A second one cuts the save short, but not if it comes as a double press does."""
    times: list[float] = []

    def stop(*_: object) -> None:
        times.append(time.monotonic())
        if len(times) > 1:
            if times[-1] < times[0] + DOUBLE_PRESS_SECONDS:
                return
            typer.echo("Not waiting for the save: what was learned since the last checkpoint may be lost.", err=True)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)


def _train_one(config: Config, spaces: Spaces, nursery: Nursery | None) -> Summary:
    try:
        summary = launch(config, spaces, show_progress=True, nursery=nursery)
    except KeyboardInterrupt:
        typer.echo(f"Stopped. The same command resumes the run in {config.out}", err=True)
        raise typer.Exit(130) from None
    typer.echo("\n".join(summary.lines()))
    typer.echo(f"Saved in {config.out}")
    return summary
