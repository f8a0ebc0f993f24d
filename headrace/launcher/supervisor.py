"""Trains on this machine: starts the services, shows progress, and leaves no process behind."""

import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from headrace.config.files import to_yaml
from headrace.config.schema import Config, TopologySettings
from headrace.launcher.children import Child, stop_all
from headrace.launcher.progress import ProgressBar
from headrace.runs.folder import RunFolder, Summary
from headrace.runs.status import final_summary
from headrace.store.board import Board
from headrace.store.records import Control

WATCH_SECONDS = 0.2
STOP_SECONDS = {"sampler": 3.0, "others": 30.0}
"""How long services get to stop. Samplers go first, so that the updater's last save counts their last steps."""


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
    with folder.lock("run"):
        folder.lock("updater").close()  # a service command may be training here
        summary = final_summary(folder, config.steps)
        if summary is None or summary.eval_return is None:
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
        board.store.clear()
        cleanup.callback(board.store.clear)
        config_path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")), "config.yaml")
        config_path.write_bytes(to_yaml(config.portable() | {"out": str(config.out)}))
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
    stop_all(playing, STOP_SECONDS["sampler"])
    stop_all([child for child in children if child not in playing], STOP_SECONDS["others"])
