"""`plot`. It imports what it needs, since torch and matplotlib take seconds."""

from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

import typer

from headrace import api
from headrace.cli.options import CheckpointOption, needing_extra
from headrace.results.curves import find_runs, group_runs
from headrace.results.intervals import describe_mean
from headrace.runs.folder import RunFolder

BESIDE_THE_RETURN = ("eval_cost", "training_cost", "multiplier", "meta_loss")
"""Drawn by default, for the runs that have them."""


def plot(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders that hold runs.")],
    x: Annotated[Literal["steps", "updates", "time"], typer.Option()] = "steps",
    y: Annotated[str | None, typer.Option(metavar="COLUMN", help="Of progress.csv [the return, and any cost].")] = None,
    log: Annotated[bool, typer.Option("--log", help="A logarithmic y axis, on both sides of 0.")] = False,
    each: Annotated[bool, typer.Option("--each", help="A curve for each seed, or each agent of a population.")] = False,
    region: Annotated[bool, typer.Option("--region", help="Draw one run's safe region instead.")] = False,
    episodes: Annotated[
        int | None, typer.Option(min=1, max=100, metavar="N", help="Draw one run's policy at work instead.")
    ] = None,
    checkpoint: CheckpointOption = "best",
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .png, .svg or .pdf.")] = Path("plot.png"),
) -> None:
    """Draw learning curves. Runs that differ only in their seed make one curve, with its 95% interval."""
    with needing_extra("plot"):
        from headrace.results.drawing import draw

    if region or episodes:
        if len(runs) > 1 or (region and episodes):
            raise typer.BadParameter("give one run, and either --region or --episodes")
        _plot_policy(runs[0], checkpoint, episodes, out)
    else:
        first = y or ("eval_return" if any(run.config().evaluates for run in find_runs(runs)) else "episode_return")
        panels = {first: group_runs(runs, x, first, apart=each)}
        for column in () if y else BESIDE_THE_RETURN:
            if groups := group_runs(runs, x, column, optional=True, apart=each):
                panels[column] = groups
        draw(panels, x, out, log)
        for number, (column, groups) in enumerate(panels.items()):
            for group in groups:
                what, mean = f", {column}" * bool(number), describe_mean(group.values[:, -1].tolist())
                limit = (
                    f", limit {group.cost_limit:g}" if column == "eval_cost" and group.cost_limit is not None else ""
                )
                typer.echo(f"{group.label}{what}: {mean}{limit}, at {x} {group.x[-1]:.10g}")
    typer.echo(f"Saved {out}")


def _plot_policy(run: Path, checkpoint: str, episodes: int | None, out: Path) -> None:
    config, policy = RunFolder.existing(run).of_agent(0).config(), api.load(run, checkpoint)
    from headrace.results.episodes import draw_episodes
    from headrace.results.region import draw_region, find_region

    if episodes:
        typer.echo(f"Mean return {fmean(draw_episodes(config, policy.model, episodes, out)):.1f}")
    else:
        draw_region(found := find_region(config, policy.model), out)
        typer.echo(found)
