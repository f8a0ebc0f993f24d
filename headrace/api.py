"""Training and loading from Python."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.config.loading import load_config
from headrace.config.schema import RUNS
from headrace.launcher.nursery import Nursery
from headrace.launcher.preflight import Preflight
from headrace.launcher.supervisor import launch
from headrace.runs.folder import RunFolder

if TYPE_CHECKING:
    from headrace.launcher.local_session import LocalSession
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
    with closing(Nursery()) as nursery:
        preflight = Preflight()
        config = load_config(source or {}, settings.items(), preflight.probe)
        preflight.clear(config)
        return Run(config.out, launch(config, preflight.examination.spaces, progress, nursery).model_dump())


def session(
    project: str,
    observation_space: Any,
    action_space: Any,
    *,
    algo: str | None = None,
    out: str | Path | None = None,
    retrain: bool = False,
    progress: bool = True,
    **settings: Any,
) -> "LocalSession":
    """Learns behind a loop of your own, which calls the result's `predict` and `train_and_predict`.

    The run is in `out`, by default runs/<project>, and goes on where it was. The spaces are Gymnasium's, or in the
    protocol's form. `settings` are those of the protocol, or any top-level keys of the config.
    """
    from headrace.launcher.local_session import LocalSession  # torch takes seconds to import

    request = {"project": project, "observation_space": observation_space, "action_space": action_space}
    request |= {"algo": algo, "retrain": retrain, "settings": settings}
    return LocalSession(request, Path(out or Path(RUNS, str(project))).expanduser().resolve(), progress)


def load(run: str | os.PathLike[str], checkpoint: str | int = "best", agent: int = 0) -> "Policy":
    """The policy of a run's `best` or `latest` checkpoint, or of the one at a step. It needs no env.

    `agent` picks one of a population.
    """
    from headrace.policy import Policy  # torch takes seconds to import

    return Policy.load(RunFolder.existing(Path(run)).of_agent(agent), checkpoint)
