"""The `headrace` command."""

import json
import logging
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from headrace import api
from headrace.config.deployment import load_service_config
from headrace.config.loading import load_config, parse_override
from headrace.config.schema import Config
from headrace.errors import ConfigError, RunFailed
from headrace.launcher.supervisor import launch
from headrace.runs.folder import RunFolder
from headrace.runs.packing import pack
from headrace.runs.status import read_status
from headrace.store.records import Role

app = typer.Typer(
    help="Distributed reinforcement learning as small, independent services.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OutOption = Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder [runs/ENV/ALGO/seed-N].")]
NameOption = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Picks the folder runs/NAME.")]
LiveRunArgument = Annotated[
    Path | None, typer.Argument(metavar="[RUN|CONFIG.yaml]", help="A run's folder or config [$HEADRACE_CONFIG].")
]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any key of the config.")]


def _overrides(assignments: list[str] | None, **options: Any) -> list[tuple[str, Any]]:
    named = [(key, value) for key, value in options.items() if value is not None]
    return [*map(parse_override, assignments or []), *named]


@app.command()
def train(
    source: Annotated[str, typer.Argument(metavar="ENV_ID|CONFIG.yaml")],
    algo: Annotated[str | None, typer.Option(metavar="NAME", help="sac, td3, ddpg or dqn [suits the env].")] = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="Env steps, over all samplers [20000].")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="[0]")] = None,
    name: NameOption = None,
    out: OutOption = None,
    assignments: SetOption = None,
) -> None:
    """Train on this machine. The same command resumes, and a larger --steps extends."""
    step_count = None if steps is None else parse_override(f"steps={steps}")[1]  # so that 1e5 works, as in a file
    config = load_config(source, _overrides(assignments, algo=algo, steps=step_count, seed=seed, name=name, out=out))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        summary = launch(config, show_progress=True)
    except KeyboardInterrupt:
        typer.echo(f"Stopped. The same command resumes the run in {config.out}", err=True)
        raise typer.Exit(130) from None
    typer.echo(f"Trained for {summary.env_steps} steps and {summary.updates} updates in {summary.wall_seconds:.0f} s")
    if summary.eval_return is not None:
        typer.echo(f"Score: {summary.eval_return:.1f} (final weights, mean return on fresh seeds)")
    if summary.best:
        typer.echo(f"Best checkpoint: {summary.best.eval_return:.1f} at step {summary.best.env_steps}")
    typer.echo(f"Saved in {config.out}")


@app.command("eval")
def evaluate(
    run: RunArgument,
    episodes: Annotated[int, typer.Option(metavar="N")] = 10,
    checkpoint: Annotated[str, typer.Option(metavar="best|latest|STEP")] = "best",
    as_json: JsonOption = False,
) -> None:
    """Play greedy episodes, on seeds that training never used."""
    if episodes < 1:
        raise ConfigError(f"--episodes: should be at least 1, but is {episodes}")
    config = RunFolder.existing(run).config()
    policy = api.load(run, checkpoint)
    from headrace.evaluation import Evaluator  # imports torch, which the other commands do without

    with closing(Evaluator(config, policy.model)) as evaluator:
        returns, lengths = evaluator.play(episodes, seeds="command")
    result = {
        "checkpoint": policy.checkpoint,
        "env_steps": policy.env_steps,
        "episodes": episodes,
        "eval_return": returns.mean(),
        "eval_return_std": returns.std(),
        "eval_length": lengths.mean(),
        "returns": returns.tolist(),
    }
    text = "Return {eval_return:.1f} ± {eval_return_std:.1f} over {episodes} episodes ({checkpoint}, step {env_steps})"
    typer.echo(json.dumps(result) if as_json else text.format(**result))


def _config_of(run: Path | None) -> Config:
    return load_service_config(run) if run is None or run.is_file() else RunFolder.existing(run).config()


@app.command()
def status(run: LiveRunArgument = None, as_json: JsonOption = False) -> None:
    """Show how far a run is, which services are alive, and what holds it back."""
    state = read_status(_config_of(run))
    if as_json:
        typer.echo(state.model_dump_json())
        return
    score = "" if state.eval_return is None else f", eval {state.eval_return:.1f}"
    counts = f"step {state.env_steps}/{state.steps}, {state.updates} updates, {state.replay_size} in replay"
    typer.echo(f"{state.name} {state.state}: {counts}{score}")
    if state.bottleneck:
        typer.echo(f"Bottleneck: {state.bottleneck}")
    for service in state.services:
        typer.echo(f"  {f'{service.role} {service.index}':<12} pid {service.pid:<8} {service.metrics_url}")


@app.command("pack")
def pack_run(run: LiveRunArgument = None) -> None:
    """Write a run's config, checkpoints, curves and summary to stdout as a tar archive, also while it trains."""
    folder = RunFolder.existing(_config_of(run).out)
    if sys.stdout.isatty():
        raise ConfigError("pack writes a tar archive: add `| tar x` or `> run.tar`, and give docker no terminal (-T)")
    pack(folder, sys.stdout.buffer)


def _add_service_command(role: Role) -> None:
    @app.command(role, help=f"Run one {role} service until it is stopped.")
    def service(
        source: Annotated[Path | None, typer.Argument(metavar="[CONFIG.yaml]", help="[$HEADRACE_CONFIG]")] = None,
        index: Annotated[int | None, typer.Option(min=0, metavar="N", help="Among its role [lowest free].")] = None,
        name: NameOption = None,
        out: OutOption = None,
        assignments: SetOption = None,
    ) -> None:
        from headrace.launcher.worker import serve

        config = load_service_config(source, _overrides(assignments, name=name, out=out))
        if (folder := RunFolder(config.out)).exists():
            folder.check(config)
        messages = logging.StreamHandler()
        messages.setLevel(logging.DEBUG)
        serve(config, role, index, messages)


for _role in get_args(Role):
    _add_service_command(_role)


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="headrace", standalone_mode=False))
    except typer.TyperException as error:  # one line, like any other wrong input
        typer.echo(f"headrace: {error.format_message()}", err=True)
        sys.exit(2)
    except (ConfigError, RunFailed) as error:
        typer.echo(f"headrace: {error}", err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
