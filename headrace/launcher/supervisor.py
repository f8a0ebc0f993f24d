"""Trains on this machine: starts the services, shows progress, and leaves no process behind."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import IO

from headrace.config.schema import Config
from headrace.envs.costs import Costs
from headrace.errors import ConfigError, InUse, RunFailed, StoreDown
from headrace.launcher.crew import Crew, plan
from headrace.launcher.nursery import Nursery
from headrace.launcher.progress import ProgressBar
from headrace.launcher.restarts import Milestones
from headrace.network import check_closed
from headrace.runs.disk import naming_a_full_disk
from headrace.runs.folder import RunFolder
from headrace.runs.status import is_complete, saved_state
from headrace.runs.summary import Summary
from headrace.services.replay.ledger import StoredRows
from headrace.spaces import Spaces
from headrace.store.board import Board
from headrace.store.records import Control, Playing

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.1
ORPHAN_SECONDS = 10.0


def launch(config: Config, spaces: Spaces, show_progress: bool, nursery: Nursery | None = None) -> Summary:
    folder = RunFolder(config.out)
    folder.check(config)
    check_closed(config.network)
    with naming_a_full_disk(folder.path), folder.lock("run"):
        _outlast_orphans(folder).close()
        _, summary = saved_state(folder, config)
        if summary and is_complete(summary, config):
            log.warning(
                "Nothing to train: %s has its %d steps. Raise --steps, or choose another --out to start afresh.",
                folder.path,
                summary.env_steps,
            )
            return summary.under(config.algo.limit)
        if config.last_step() <= config.replay.warmup and not config.algo.learns_from_queue:
            log.warning("No update will be made: all %d steps fall within replay.warmup.", config.steps)
        progress = ProgressBar(config, show_progress)
        with supervising(config, spaces, plan(config), progress.print, nursery) as look, progress:
            control = None
            while not (control and control.finished):
                if control := look():
                    progress.show(control)
        summary = folder.summary()
        assert summary
        if config.algo.learns_from_queue and not summary.updates:
            log.warning(
                "No update was made: one takes algo.batch_size, %d, whole sequences of up to algo.n_step steps each.",
                config.algo.batch_size,
            )
        return summary


def _outlast_orphans(folder: RunFolder) -> IO[bytes]:
    """The services of a supervisor that was killed take some seconds to save and end."""
    deadline = time.monotonic() + ORPHAN_SECONDS
    while time.monotonic() < deadline:
        with suppress(InUse):
            return folder.lock("service")
        time.sleep(WATCH_SECONDS)
    return folder.lock("service")


@contextmanager
def supervising(
    config: Config, spaces: Spaces, posts: dict[str, int], show: Callable[[str], None], nursery: Nursery | None = None
) -> Iterator[Callable[[], Control | None]]:
    """Calls to what it yields keep the services going, and each takes a moment. The caller locks the run."""
    folder = RunFolder(config.out)
    with naming_a_full_disk(folder.path), _outlast_orphans(folder) as crew_lock, ExitStack() as cleanup:
        folder.lock("updater").close()  # a service command may be training here
        folder.remove_store()
        cleanup.callback(folder.remove_store)
        board = cleanup.enter_context(closing(Board.open(config)))
        _take_over_store(board)
        cleanup.callback(_tidy, config, folder, board, was_new=not folder.exists())
        crew = Crew(config, spaces, posts, board, crew_lock, show)
        try:
            with closing(nursery or Nursery()) as first:
                crew.start(first)
            yield partial(next, _watch(config, crew, board, show))
        except KeyboardInterrupt:
            for failure in crew.stop():
                raise RunFailed(failure) from None  # a save that failed must not pass for one that was made
            crew.explain_all()
            raise
        except BaseException:
            crew.hush()  # the others may have met the same error
            crew.stop()
            raise
        crew.stop()
        crew.explain_all()


def _take_over_store(board: Board) -> None:
    try:
        board.await_vacancy("updater", 0)  # a run in another folder may have the same name
        board.store.clear()
    except StoreDown as error:
        raise ConfigError(f"store: {error}") from None


def _tidy(config: Config, folder: RunFolder, board: Board, was_new: bool) -> None:
    """A new run with no step of any use is undone, so that it does not stand in the way of a corrected config."""
    runs = [RunFolder(agent.out) for agent in config.agents()]
    shards = filter(None, (StoredRows.of(run.shard_path(shard)) for run in runs for shard in run.shards()))
    is_useless = not any(shard.env_steps for shard in shards)
    with suppress(StoreDown, OSError):
        if states := board.shards(config.topology.shards):
            is_useless |= Costs(config).are_missing(states.tally, states.env_steps)
    if was_new and is_useless and not folder.summary():
        folder.undo_begin()
    with suppress(StoreDown, OSError):  # then the caller is already saying so
        board.store.clear()


def _watch(config: Config, crew: Crew, board: Board, show: Callable[[str], None]) -> Iterator[Control | None]:
    milestones, down_since = Milestones(), None
    while True:
        crew.tend(milestones)
        time.sleep(WATCH_SECONDS)
        try:
            control, shards, playing = board.read(Control), board.shards_of_last_agent(config), board.read(Playing)
        except StoreDown as error:
            if down_since is None:
                down_since = time.monotonic()
                show("waiting for the store")
            if time.monotonic() - down_since > config.recovery.timeout:
                raise RunFailed(f"{error} Once Redis is back, the same command resumes.") from None
            yield None
            continue
        down_since = None
        if control:
            milestones.note(control, shards.env_steps if shards else 0, playing)
        yield control
