"""Trains on this machine: starts the services, shows progress, and leaves no process behind."""

import logging
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from headrace.config.files import to_yaml
from headrace.config.schema import Config, TopologySettings
from headrace.errors import ConfigError, RunFailed, StoreDown
from headrace.launcher.children import Child, stop_all
from headrace.launcher.progress import ProgressBar
from headrace.network import check_closed
from headrace.runs.folder import RunFolder, Summary
from headrace.runs.status import final_summary
from headrace.store.board import Board
from headrace.store.records import Control

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.2
# How long services get to stop. Those with envs go first, so that the updater's last save counts their last steps.
ENV_STOP_SECONDS = 3.0
SAVE_SECONDS = 30.0


def plan(topology: TopologySettings) -> dict[str, int]:
    """How many processes there are of each placement."""
    if topology.mode == "single":
        return {"single": 1}
    together = topology.learners == 1 and not topology.max_reapplies  # only an updater on its own ever waits
    training = {"trainer": 1} if together else {"updater": 1, "learner": topology.learners}
    return training | {"replay": topology.shards, "sampler": topology.samplers, "evaluator": 1}


def launch(config: Config, show_progress: bool) -> Summary:
    folder = RunFolder(config.out)
    folder.check(config)
    check_closed(config.network)
    with folder.lock("run"):
        folder.lock("updater").close()  # a service command may be training here
        summary = final_summary(folder, config.steps)
        if summary and summary.eval_return is not None:
            log.warning(
                "Nothing to train: %s has its %d steps. Raise --steps, or choose another --out to start afresh.",
                folder.path,
                summary.env_steps,
            )
            return summary
        if config.steps <= config.replay.warmup:
            log.warning("Nothing will be learned: all %d steps fall within replay.warmup.", config.steps)
        _supervise(config, folder, show_progress)
        summary = folder.summary()
        assert summary
        return summary


def _supervise(config: Config, folder: RunFolder, show_progress: bool) -> None:
    children: list[Child] = []
    with ExitStack() as cleanup:
        folder.remove_store()
        cleanup.callback(folder.remove_store)
        board = cleanup.enter_context(closing(Board.open(config)))
        _take_over_store(board)
        cleanup.callback(_tidy, folder, board, config, was_new=not folder.exists())
        config_path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")), "config.yaml")
        config_path.write_bytes(to_yaml(_for_children(config)))
        progress = cleanup.enter_context(ProgressBar(config, show_progress))
        try:
            for placement, count in plan(config.topology).items():
                for index in range(count):
                    children.append(Child(config_path, placement, index, progress.print))
                    cleanup.callback(children[-1].kill)
            _watch(children, board, progress)
        except KeyboardInterrupt:
            _stop(children)
            for child in children:
                child.check_no_failure()  # a save that failed must not pass for one that was made
            raise
        finally:
            _stop(children)


def _take_over_store(board: Board) -> None:
    try:
        board.await_vacancy("updater", 0)  # a run in another folder may have the same name
        board.store.clear()
    except StoreDown as error:
        raise ConfigError(f"store: {error}") from None


def _for_children(config: Config) -> dict[str, Any]:
    """They share this machine, so each takes any free port."""
    settings = config.portable()
    settings["out"] = str(config.out)
    settings["log"]["metrics_port"] = settings["network"]["port"] = 0
    return settings


def _tidy(folder: RunFolder, board: Board, config: Config, was_new: bool) -> None:
    """A new run that stored no step is undone, so that it does not stand in the way of a corrected config."""
    with suppress(RunFailed):  # the store is lost, and the caller is already saying so
        shards = board.shards(config.topology.shards)
        if was_new and not (shards and shards.env_steps) and not folder.checkpoint_path("latest").exists():
            folder.undo_begin()
        board.store.clear()


def _watch(children: list[Child], board: Board, progress: ProgressBar) -> None:
    while True:
        if control := board.read(Control):
            progress.show(control)
            if control.finished:
                return
        for child in children:
            child.check_alive()
        time.sleep(WATCH_SECONDS)


def _stop(children: list[Child]) -> None:
    playing = [child for child in children if child.placement in ("sampler", "evaluator")]
    stop_all(playing, ENV_STOP_SECONDS)
    stop_all([child for child in children if child not in playing], SAVE_SECONDS)
