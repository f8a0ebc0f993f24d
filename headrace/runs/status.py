"""How far a run is and which services are alive, whether it is running or not."""

import logging
from contextlib import closing
from typing import Literal, get_args

from pydantic import BaseModel

from headrace.errors import ConfigError
from headrace.runs.checkpoints import Counters, read_counters
from headrace.runs.folder import RunFolder, Summary
from headrace.store.board import Board
from headrace.store.records import Control, Role

log = logging.getLogger(__name__)


class ServiceStatus(BaseModel):
    role: Role
    index: int
    pid: int
    metrics_url: str


class Status(BaseModel):
    state: Literal["running", "finished", "stopped", "unknown"]
    steps: int
    env_steps: int
    updates: int
    replay_size: int
    services: list[ServiceStatus] = []


def final_summary(folder: RunFolder, steps: int) -> Summary | None:
    """The summary, if the run has reached `steps` and has not trained on since it was written."""
    summary, saved = folder.summary(), read_counters(folder.checkpoint_path("latest"))
    current = summary and saved and (summary.env_steps, summary.updates) == (saved.env_steps, saved.updates)
    return summary if summary and current and summary.env_steps >= steps else None


def read_status(folder: RunFolder) -> Status:
    config = folder.config()
    saved = read_counters(folder.checkpoint_path("latest")) or Counters()
    status = Status(
        state="finished" if final_summary(folder, config.steps) else "stopped",
        steps=config.steps,
        env_steps=saved.env_steps,
        updates=saved.updates,
        replay_size=saved.replay_size,
    )
    if config.store or folder.store_path.exists():
        try:
            with closing(Board.open(config)) as board:
                _add_live(status, board, config.topology.shards)
        except ConfigError as error:  # an old run's Redis may be long gone
            log.warning("showing the last checkpoint only, because of this: %s", error)
            status.state = "finished" if status.state == "finished" else "unknown"
    return status


def _add_live(status: Status, board: Board, shard_count: int) -> None:
    status.services = [
        ServiceStatus(role=role, index=index, pid=presence.pid, metrics_url=presence.metrics_url)
        for role in get_args(Role)
        for index, presence in board.services(role).items()
    ]
    if board.services("updater") and (control := board.read(Control)):
        status.state = "finished" if control.finished else "running"
        status.updates = control.updates
    if shards := board.shards(shard_count):
        status.env_steps, status.replay_size = shards.env_steps, shards.size
