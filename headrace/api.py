"""Training and loading from Python."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.config.loading import load_config
from headrace.errors import ConfigError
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


def train(source: str | Path | Mapping[str, Any] | None = None, /, *, progress: bool = True, **settings: Any) -> Run:
    """Trains until `steps`, resuming if `out` already holds the run.

    `source` is an env id, a config file, or a whole config as a dict. Any top-level key of the config can follow:
    `train("Pendulum-v1", algo="sac", steps=20_000, topology={"samplers": 2})`.
    Raises ConfigError for a wrong config or env, and RunFailed if a service fails.
    """
    from headrace.launcher.probe import probe_afresh  # also run as a script, so importing us must not import it

    if not isinstance(source, str | Path | Mapping | None):
        raise ConfigError(f"env: services build their own envs, so pass an id such as module:Name-v0, not {source!r}")
    config = load_config(source or {}, settings.items(), probe=probe_afresh)
    return Run(config.out, launch(config, progress).model_dump())


def load(run: str | Path | Run, checkpoint: str | int = "best") -> "Policy":
    """The policy of a run's `best` or `latest` checkpoint, or of the one at a step. It needs no env."""
    from headrace.policy import Policy  # torch takes seconds to import

    return Policy.load(RunFolder.existing(Path(run)), checkpoint)
