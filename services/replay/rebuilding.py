"""Readies a shard's folder for its config: with a new capacity, or the rows of removed shards or of another run."""

import json
import logging
import shutil
from contextlib import ExitStack
from pathlib import Path

from headrace.config.identity import identity
from headrace.config.schema import Config
from headrace.errors import ConfigError, InUse
from headrace.runs.disk import sync, write_atomically
from headrace.runs.folder import RunFolder
from headrace.services.replay.core import Shard
from headrace.services.replay.ledger import StoredRows
from headrace.spaces import Spaces

log = logging.getLogger(__name__)

OWNER = "identity.json"
REPLACES = "replaces.json"


def open_shard(config: Config, spaces: Spaces, index: int, inherit: bool) -> Shard:
    """No row is dropped: a shard that holds more than its share of `replay.capacity` keeps room for what it holds."""
    folder, count = RunFolder(config.out), config.topology.shards
    path = folder.shard_path(index)
    with ExitStack() as locks:
        locks.enter_context(folder.lock("rebuild", wait=True))
        for unfinished in path.parent.glob("*.next"):
            _take_their_place(unfinished)
        own = _stored(folder, index, count, locks, held=index)
        for stored in own:
            _check_owner(stored.folder, config)
        inherited = _inherited(config, index, locks) if inherit and not own else []
        capacity = max(config.shard_capacity(index), sum(stored.size for stored in own + inherited))
        if inherited or any((stored.folder, stored.capacity) != (path, capacity) for stored in own):
            _rebuild(config, spaces, path, capacity, own, inherited)
        elif not own:
            shutil.rmtree(path, ignore_errors=True)  # it has no rows, and may have another capacity
            write_atomically(path / OWNER, json.dumps(identity(config)).encode())
    return Shard(config, spaces, path, capacity)


def _stored(run: RunFolder, index: int, count: int, locks: ExitStack, held: int | None = None) -> list[StoredRows]:
    """The shards of `run` that have rows and fall to shard `index` of `count`. No one else may be using them."""
    ours = [shard for shard in run.shards() if shard % count == index]
    for shard in ours:
        if shard != held:
            locks.enter_context(run.lock(f"shard-{shard}"))
    return [rows for shard in ours if (rows := StoredRows.of(run.shard_path(shard)))]


def _inherited(config: Config, index: int, locks: ExitStack) -> list[StoredRows]:
    inherited = []
    for run in sorted({RunFolder(Path(source.run)).path for source in config.init_from if source.replay}):
        if not index and not RunFolder(run).shards():
            raise ConfigError(f"init_from: {run} has no replay")
        try:
            inherited += _stored(RunFolder(run), index, config.topology.shards, locks)
        except InUse:
            raise ConfigError(f"init_from: {run} is training; stop it, so that its replay holds still") from None
    return inherited


def _check_owner(path: Path, config: Config) -> None:
    """A shard on a disk of its own may outlive its run's folder."""
    ours = identity(config)
    for key, value in json.loads((path / OWNER).read_text()).items():
        if ours.get(key) != value:
            raise ConfigError(f"{key}: {path} holds the steps of a run in which it is {value}; choose another --name")


def _rebuild(
    config: Config, spaces: Spaces, path: Path, capacity: int, own: list[StoredRows], inherited: list[StoredRows]
) -> None:
    """The rename to `.next` commits it. A kill before that changes nothing, and after it the next start goes on."""
    log.info("replay: moving %d steps into %s", sum(stored.size for stored in own + inherited), path.name)
    partial = path.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        shard = Shard(config, spaces, partial, capacity)
        for stored in inherited:
            shard.inherit(stored)
        for stored in own:
            shard.absorb(stored)
        (partial / OWNER).write_text(json.dumps(identity(config)))
        (partial / REPLACES).write_text(json.dumps([path.name, *(stored.folder.name for stored in own)]))
        for file in (*partial.iterdir(), partial):
            sync(file)
        committed = partial.rename(path.with_suffix(".next"))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync(path.parent)
    _take_their_place(committed)


def _take_their_place(committed: Path) -> None:
    if (committed / REPLACES).exists():
        for name in json.loads((committed / REPLACES).read_text()):
            if (replaced := committed.with_name(name)).exists():
                shutil.rmtree(replaced)
        (committed / REPLACES).unlink()
    committed.rename(committed.with_suffix(""))
