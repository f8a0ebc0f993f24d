"""`eval`, `plot` and `export`. Each imports what it needs, since torch and matplotlib take seconds."""

import faulthandler
import json
import sys
from contextlib import closing, redirect_stdout
from itertools import count
from pathlib import Path
from statistics import pstdev
from typing import Annotated, Literal

import typer

from headrace import api
from headrace.cli.options import CheckpointOption, JsonOption, RunArgument, SetOption, needing_extra, overrides
from headrace.config.loading import load_config
from headrace.errors import ConfigError
from headrace.results.curves import group_runs
from headrace.results.intervals import describe_mean
from headrace.runs.folder import RunFolder
from headrace.runs.summary import describe_cost, info_among, is_within
from headrace.runtime import Pulse
from headrace.tally import Results


def evaluate(
    run: RunArgument,
    episodes: Annotated[int, typer.Option(metavar="N")] = 10,
    checkpoint: CheckpointOption = "best",
    video: Annotated[bool, typer.Option("--video", help="Also record the first episode, into RUN/videos.")] = False,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play greedy episodes, on seeds that training never used."""
    if episodes < 1:
        raise ConfigError(f"--episodes: should be at least 1, but is {episodes}")
    folder, changes = RunFolder.existing(run), overrides(assignments)
    for key, _ in changes:
        if not key.startswith(("eval.env", "eval.info", "eval.max_episode_steps")):
            raise ConfigError(f"--set {key}: only eval.env, eval.info and eval.max_episode_steps can change here")
    config = load_config(folder.config_path, changes, probe=None)
    if video:
        with needing_extra("video"):
            from headrace.results.video import record
    policy = api.load(run, checkpoint)
    from headrace.evaluation import Evaluator

    faulthandler.enable(all_threads=False)
    pulse = Pulse(config.recovery.timeout)  # so that an env that hangs or crashes shows where
    with (
        redirect_stdout(sys.stderr),
        pulse.watched(sys.stderr),
        closing(Evaluator(config, policy.model, pulse.beat, pulse.beat)) as evaluator,
    ):
        played = evaluator.play(episodes, seeds="command")
    means, returns, limit = (
        Results.of(played).means(),
        [episode["eval_return"] for episode in played],
        config.algo.limit,
    )
    result = {"checkpoint": policy.checkpoint, "env_steps": policy.env_steps, "episodes": episodes} | means
    result |= {"eval_return_std": pstdev(returns), "returns": returns}
    lines = [
        f"Return {means['eval_return']:.1f} over {episodes} episodes, standard deviation {pstdev(returns):.1f} "
        f"({policy.checkpoint}, step {policy.env_steps})"
    ]
    if (cost := means.get("eval_cost")) is not None:
        result["costs"] = [episode.get("eval_cost", 0.0) for episode in played]
        lines.append(f"Cost: {describe_cost(cost, limit, means.get('eval_over_limit'))}")
    if limit is not None:
        result |= {"cost_limit": limit, "within_limit": is_within(cost, limit)}
    lines += [f"Mean {key}: {value:.4g}" for key, value in info_among(means).items()]
    if video:
        paths = (folder.path / "videos" / f"step-{policy.env_steps}-{number}.mp4" for number in count(1))
        with redirect_stdout(sys.stderr):  # what the env prints must stay out of the JSON
            result["video"] = str(record(config, policy.model, next(path for path in paths if not path.exists())))
        lines.append(f"A video of the first is in {result['video']}")
    typer.echo(json.dumps(result) if as_json else "\n".join(lines))


def plot(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders that hold runs.")],
    x: Annotated[Literal["steps", "updates", "time"], typer.Option()] = "steps",
    y: Annotated[str, typer.Option(metavar="COLUMN", help="Of progress.csv.")] = "eval_return",
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .png, .svg or .pdf.")] = Path("plot.png"),
) -> None:
    """Draw learning curves. Runs that differ only in their seed make one curve, with its 95% interval."""
    with needing_extra("plot"):
        from headrace.results.drawing import draw

    groups = group_runs(runs, x, y)
    draw(groups, x, y, out)
    for group in groups:
        typer.echo(f"{group.label}: {describe_mean(group.values[:, -1].tolist())}, at {x} {group.x[-1]:.10g}")
    typer.echo(f"Saved {out}")


def export(
    run: RunArgument,
    checkpoint: CheckpointOption = "best",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[RUN/policy.onnx]")] = None,
) -> None:
    """Write the policy as ONNX, from raw observations to the env's actions."""
    folder = RunFolder.existing(run)
    with needing_extra("export"):
        from headrace.results.onnx_file import write_onnx

    policy, path = api.load(run, checkpoint), out or folder.path / "policy.onnx"
    write_onnx(policy, folder.config(), path)
    typer.echo(f"Saved the {policy.checkpoint} policy, of step {policy.env_steps}, in {path}")
