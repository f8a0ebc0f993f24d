"""Arguments and options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from headrace.config.loading import parse_override
from headrace.errors import ConfigError

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
NameOption = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Picks the folder runs/NAME.")]
OutOption = Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder [runs/ENV/ALGO/seed-N].")]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any key of the config.")]
AgentOption = Annotated[int | None, typer.Option(metavar="N", help="Of a population [0].")]
CheckpointOption = Annotated[str, typer.Option(metavar="best|latest|STEP")]


def overrides(assignments: list[str] | None, **options: Any) -> list[tuple[str, Any]]:
    named = [(key, value) for key, value in options.items() if value is not None]
    return [*map(parse_override, assignments or []), *named]


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional feature."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(f"this needs {error.name}: install Headrace with its extra `{extra}`, or `all`") from None
