"""The commands that containers run: one service, `serve`, `status` and `pack`."""

import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.options import JsonOption, NameOption, OutOption, SetOption, overrides
from headrace.config.deployment import load_service_config
from headrace.config.gateway import ServeSettings
from headrace.config.schema import RUNS, Config, Role
from headrace.config.validation import validate
from headrace.errors import ConfigError, RunFailed
from headrace.launcher.placements import set_up_torch
from headrace.launcher.worker import log_to, serve
from headrace.network import LOOPBACK
from headrace.runs.folder import RunFolder
from headrace.runs.packing import write_archive
from headrace.runs.status import read_status
from headrace.runs.summary import describe_cost

LAST_SCRAPE_SECONDS = 15

LiveRunArgument = Annotated[
    Path | None, typer.Argument(metavar="[RUN|CONFIG.yaml]", help="A run's folder or config [$HEADRACE_CONFIG].")
]


def _config_of(run: Path | None) -> Config:
    return load_service_config(run) if run is None or run.is_file() else RunFolder.existing(run).config()


def status(run: LiveRunArgument = None, as_json: JsonOption = False) -> None:
    """Show how far a run is, which services are alive, and what holds it back."""
    state = read_status(_config_of(run))
    if as_json:
        typer.echo(state.model_dump_json())
        return
    score = "" if state.eval_return is None else f", eval {state.eval_return:.1f}"
    limit, owed = f"/{state.steps}" * bool(state.steps), f" ({state.updates_owed} owed)" * bool(state.updates_owed)
    counts = f"step {state.env_steps}{limit}, {state.updates} updates{owed}, {state.replay_size} in replay"
    typer.echo(f"{state.name} {state.state}: {counts}{score}")
    for key, value in (state.returns or {}).items():
        typer.echo(f"  {key}: {value:.1f}")
    if state.eval_cost is not None:
        cost = describe_cost(state.eval_cost, state.cost_limit, state.eval_over_limit)
        paid = "" if state.training_cost is None else f"; {state.training_cost:.6g} paid in training"
        multiplier = "" if state.multiplier is None else f"; multiplier {state.multiplier:.3g}"
        typer.echo(f"Last cost: {cost}{paid}{multiplier}")
    for line in (*state.warnings, *(state.milestones or ())):
        typer.echo(line)
    if state.bottleneck:
        typer.echo(f"Bottleneck: {state.bottleneck}")
    for service in state.services:
        typer.echo(f"  {f'{service.role} {service.index}':<12} pid {service.pid:<8} {service.metrics_url}")


def pack(run: LiveRunArgument = None) -> None:
    """Write a run's config, checkpoints, curves and summary to stdout as a tar archive, also while it trains."""
    folder = RunFolder.existing(_config_of(run).out if run is None or run.is_file() else run)
    if sys.stdout.isatty():
        raise ConfigError("pack writes a tar archive: add `| tar x` or `> run.tar`, and give docker no terminal (-T)")
    write_archive(folder, sys.stdout.buffer)
    typer.echo(f"Packed {folder.path}", err=True)


def serve_command(
    port: Annotated[int | None, typer.Option(metavar="N", help="0 is any free one [8765].")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Each project is the run DIR/PROJECT.")] = Path(RUNS),
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines connect.")] = LOOPBACK,
    origins: Annotated[
        list[str] | None, typer.Option("--origin", metavar="URL", help="A page that may connect.")
    ] = None,
    assignments: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="TLS and limits.")] = None,
) -> None:
    """Host projects for simulators and robots that connect over Socket.IO, until it is stopped."""
    given = {key.removeprefix("gateway."): value for key, value in overrides(assignments, port=port, origins=origins)}
    settings = validate(ServeSettings, given)
    messages = logging.StreamHandler()
    messages.setLevel(logging.INFO)
    log_to(messages)
    set_up_torch()
    from headrace.launcher.host import serve_projects

    serve_projects(settings, host, out)


def service_command(role: Role) -> Callable[..., None]:
    def service(
        source: Annotated[Path | None, typer.Argument(metavar="[CONFIG.yaml]", help="[$HEADRACE_CONFIG]")] = None,
        index: Annotated[int | None, typer.Option(min=0, metavar="N", help="Among its role [lowest free].")] = None,
        name: NameOption = None,
        out: OutOption = None,
        assignments: SetOption = None,
    ) -> None:
        config = load_service_config(source, overrides(assignments, name=name, out=out))
        if (folder := RunFolder(config.out)).exists():
            folder.check(config)
        messages = logging.StreamHandler()
        messages.setLevel(logging.DEBUG)
        try:
            serve(config, role, index, messages)
        except RunFailed as error:
            if role != "updater" or not config.log.metrics_port:
                raise
            typer.echo(f"headrace: {error}", err=True)
            time.sleep(LAST_SCRAPE_SECONDS)  # a run diverges within a second, and the alert needs to see it
            raise typer.Exit(1) from None

    return service
