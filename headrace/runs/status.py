"""How far a run is, which services are alive and what holds it back, whether it is running or not."""

import logging
from contextlib import closing
from typing import Literal, get_args

from pydantic import BaseModel

from headrace.bottleneck import find_bottleneck
from headrace.config.schema import UNLIMITED, Config
from headrace.errors import ConfigError, StoreDown
from headrace.runs.checkpoints import Counters
from headrace.runs.folder import Row, RunFolder
from headrace.runs.progress import last_values, milestones_reached
from headrace.runs.shelf import Shelf
from headrace.runs.summary import SCORES, Milestone, Summary, returns_among
from headrace.store.board import Board
from headrace.store.records import Control, Role

log = logging.getLogger(__name__)


class ServiceStatus(BaseModel):
    role: Role
    index: int
    host: str
    pid: int
    metrics_url: str


class Status(BaseModel):
    name: str
    state: Literal["running", "finished", "stopped", "unknown"]
    steps: int | None
    env_steps: int
    updates: int
    updates_owed: int | None = None
    replay_size: int
    eval_return: float | None = None
    returns: dict[str, float] | None = None
    eval_cost: float | None = None
    cost_limit: float | None = None
    eval_over_limit: float | None = None
    training_cost: float | None = None
    multiplier: float | None = None
    milestones: list[Milestone] | None = None
    warnings: list[str] = []
    bottleneck: str | None = None
    services: list[ServiceStatus] = []


def final_summary(folder: RunFolder, config: Config, saved: Counters) -> Summary | None:
    """The summary, if the run has reached its end and has not trained on since it was written."""
    summary = folder.summary()
    current = summary and (summary.env_steps, summary.updates) == (saved.env_steps, saved.updates)
    has_ended = saved.env_steps >= config.last_step(saved.env_steps, saved.recorded_episodes[0])
    return summary if current and has_ended else None


def least_of(agents: list[Counters]) -> Counters:
    """A population is as far as its last agent."""
    counts = ("env_steps", "trained_steps", "updates", "replay_size")
    return agents[0].model_copy(update={name: min(getattr(agent, name) for agent in agents) for name in counts})


def is_complete(summary: Summary | None, config: Config) -> bool:
    """Of a final summary: it does not lack its last evaluation."""
    return summary is not None and (summary.eval_return is not None or not config.evaluates)


def saved_state(folder: RunFolder, config: Config) -> tuple[Counters, Summary | None]:
    """The newest checkpoint's counters, and the summary if that is final."""
    newest = [Shelf(RunFolder(agent.out)).newest() for agent in config.agents()]
    saved = least_of([found.checkpoint.counters if found else Counters() for found in newest])
    return saved, final_summary(folder, config, saved)


def read_status(config: Config) -> Status:
    """The folder need not be on this machine: what the store knows takes precedence."""
    folder = RunFolder(config.out)
    saved, summary = saved_state(folder, config)
    status = Status(
        name=config.run_name,
        state="finished" if summary else "stopped",
        steps=config.steps,
        env_steps=saved.env_steps,
        updates=saved.updates,
        replay_size=saved.replay_size,
        cost_limit=config.algo.limit,
        warnings=summary.under(config.algo.limit).warnings if summary else [],
        milestones=milestones_reached(folder, config.eval.milestones),
    )
    _show(status, last_values(folder) | (summary.scores() if summary else {}))
    if config.store or folder.store_path.exists():
        try:
            with closing(Board.open(config)) as board:
                _add_live(status, board, config, saved_here=folder.exists())
        except (ConfigError, StoreDown) as error:  # an old run's Redis may be long gone
            if not folder.exists():
                raise
            log.warning("showing the last checkpoint only, because of this: %s", error)
            status.state = "finished" if summary else "unknown"
    return status


def _show(status: Status, latest: Row) -> None:
    for name in latest.keys() & {*SCORES, "multiplier"}:
        setattr(status, name, latest[name])
    status.returns = returns_among(latest) or status.returns


def _add_live(status: Status, board: Board, config: Config, saved_here: bool) -> None:
    status.services = [
        ServiceStatus(role=role, index=index, host=presence.host, pid=presence.pid, metrics_url=presence.metrics_url)
        for role in get_args(Role)
        for index, presence in board.services(role).items()
    ]
    updater, control = board.service("updater", 0), board.read(Control)
    if control and ((updater and updater.ready) or not saved_here):
        status.state = "finished" if control.finished else "running" if updater else "stopped"
        status.steps = control.steps if control.steps < UNLIMITED else None
        status.updates, status.updates_owed = control.updates, control.updates_owed
        _show(status, control.latest)
    if shards := board.shards_of_last_agent(config):
        status.env_steps, status.replay_size = shards.env_steps, shards.size
    if status.services:
        status.bottleneck = find_bottleneck(board, config)
