"""The `headrace` command."""

import sys
from typing import get_args

import typer

from headrace.cli import plotting, results, services, training
from headrace.config.schema import Role
from headrace.errors import ConfigError, RunFailed

app = typer.Typer(
    help="Distributed reinforcement learning as small, independent services.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(training.check)
app.command()(training.train)
app.command()(services.status)
app.command("eval")(results.evaluate)
app.command()(plotting.plot)
app.command()(results.export)
app.command()(services.pack)
app.command("serve")(services.serve_command)
for _role in get_args(Role):
    app.command(_role, help=f"Run one {_role} service until it is stopped.")(services.service_command(_role))


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="headrace", standalone_mode=False))
    except typer.TyperException as error:  # one line, like any other wrong input
        typer.echo(f"headrace: {error.format_message()}", err=True)
        sys.exit(2)
    except (ConfigError, RunFailed) as error:
        typer.echo(f"headrace: {error}", err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
