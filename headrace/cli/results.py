"""`eval` and `export`. Each imports what it needs, since torch takes seconds."""

import faulthandler
import json
import sys
from contextlib import closing, redirect_stdout
from itertools import count
from pathlib import Path
from statistics import pstdev
from typing import Annotated

import typer

from headrace import api
from headrace.cli.options import (
    AgentOption,
    CheckpointOption,
    JsonOption,
    RunArgument,
    SetOption,
    needing_extra,
    overrides,
)
from headrace.config.loading import load_config
from headrace.errors import ConfigError
from headrace.runs.folder import RunFolder
from headrace.runs.summary import describe_cost, describe_failures, info_among, is_within
from headrace.runtime import Pulse
from headrace.tally import Results

EPISODES = 10


def evaluate(
    run: RunArgument,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="[10, or under a cost limit eval.episodes]")] = None,
    checkpoint: CheckpointOption = "best",
    agent: AgentOption = None,
    video: Annotated[bool, typer.Option("--video", help="Also record the first episode, into RUN/videos.")] = False,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play greedy episodes, on seeds that training never used."""
    if episodes is not None and episodes < 1:
        raise ConfigError(f"--episodes: should be at least 1, but is {episodes}")
    folder, changes = _run_of(run, agent), overrides(assignments)
    for key, _ in changes:
        if not key.startswith(("eval.env", "eval.info", "eval.max_episode_steps")):
            raise ConfigError(f"--set {key}: only eval.env, eval.info and eval.max_episode_steps can change here")
    config = load_config(folder.config_path, changes, probe=None)
    episodes = episodes or (EPISODES if config.algo.limit is None else max(EPISODES, config.eval.episodes))
    if video:
        with needing_extra("video"):
            from headrace.results.video import record
    policy = api.load(folder.path, checkpoint)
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
    warnings = [describe_failures(means["eval_failed"])] if "eval_failed" in means else []
    warnings += summary.doubts() if (summary := folder.summary()) else []
    lines += warnings
    if limit is not None:
        result |= {"cost_limit": limit, "within_limit": is_within(cost, limit), "warnings": warnings}
    lines += [f"Mean {key}: {value:.4g}" for key, value in info_among(means).items()]
    if video:
        paths = (folder.path / "videos" / f"step-{policy.env_steps}-{number}.mp4" for number in count(1))
        with redirect_stdout(sys.stderr):  # what the env prints must stay out of the JSON
            result["video"] = str(record(config, policy.model, next(path for path in paths if not path.exists())))
        lines.append(f"A video of the first is in {result['video']}")
    typer.echo(json.dumps(result) if as_json else "\n".join(lines))


def export(
    run: RunArgument,
    checkpoint: CheckpointOption = "best",
    agent: AgentOption = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[RUN/policy.onnx]")] = None,
) -> None:
    """Write the policy as ONNX, from raw observations to the env's actions."""
    folder = _run_of(run, agent)
    with needing_extra("export"):
        from headrace.results.onnx_file import write_onnx

    policy, path = (
        api.load(folder.path, checkpoint),
        out or (RunFolder(run) if agent is None else folder).path / "policy.onnx",
    )
    write_onnx(policy, folder.config(), path)
    typer.echo(f"Saved the {policy.checkpoint} policy, of step {policy.env_steps}, in {path}")
    if (limit := folder.config().algo.limit) is not None:
        summary = folder.summary()
        scored = [summary.best, summary] if summary else []
        cost = next((each.eval_cost for each in scored if each and each.env_steps == policy.env_steps), None)
        verdict = "not measured yet; run headrace eval" if cost is None else describe_cost(cost, limit)
        typer.echo("\n".join([f"Its cost: {verdict}", *(summary.doubts() if summary else [])]))


def _run_of(run: Path, agent: int | None) -> RunFolder:
    folder = RunFolder.existing(run)
    if agent is None and (config := folder.config()).population:
        typer.echo(f"This is agent 0, on {config.env.id}; --agent picks another.", err=True)
    return folder.of_agent(agent or 0)
