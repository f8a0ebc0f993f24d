"""Training and loading from Python."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.config.loading import load_config
from headrace.launcher.preflight import Preflight
from headrace.launcher.supervisor import launch
from headrace.runs.folder import RunFolder

if TYPE_CHECKING:
    from headrace.policy import Policy


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a path can."""

    path: Path
    summary: dict[str, Any]
    """As in summary.json."""

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    source: str | Path | Mapping[str, Any] | Callable[..., Any] | None = None,
    /,
    *,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Trains until `steps`, resuming if `out` already holds the run.

    `source` is an env's id, class or factory, a config file, or a whole config as a dict.
    Any top-level key of the config can follow:
    `train("Pendulum-v1", algo="sac", steps=20_000, topology={"samplers": 2})`.
    Raises ConfigError for a wrong config or env, and RunFailed if a service fails.
    """
    if not isinstance(source, str | Path | Mapping | None):
        source = {"env": source}
    preflight = Preflight()
    config = load_config(source or {}, settings.items(), preflight.probe)
    preflight.clear(config)
    return Run(config.out, launch(config, preflight.examination.spaces, progress).model_dump())


def load(run: str | Path | Run, checkpoint: str | int = "best") -> "Policy":
    """The policy of a run's `best` or `latest` checkpoint, or of the one at a step. It needs no env."""
    from headrace.policy import Policy  # torch takes seconds to import

    return Policy.load(RunFolder.existing(Path(run)), checkpoint)
