"""Readies a shard's folder for its config: with a new capacity, or the rows of removed shards or of another run."""

import json
import logging
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from headrace.config.schema import Config
from headrace.errors import ConfigError
from headrace.runs.disk import sync
from headrace.runs.folder import RunFolder
from headrace.services.replay.core import Shard
from headrace.services.replay.ledger import StoredRows
from headrace.services.replay.owner import NAME, Owner
from headrace.store.records import RunInfo

log = logging.getLogger(__name__)

REPLACES = "replaces.json"


def open_shard(config: Config, run: RunInfo, index: int) -> Shard:
    """No row is dropped: a shard that holds more than its share of `replay.capacity` keeps room for what it holds."""
    folder = RunFolder(config.out)
    path = folder.shard_path(index)
    with ExitStack() as locks:
        locks.enter_context(folder.lock("rebuild", wait=True))
        for unfinished in path.parent.glob("*.next"):
            _take_their_place(unfinished)
        own = _own(folder, run, index, locks)
        inherited = _inherited(config, index, run.inheriting_shards, locks) if not own else []
        # A full shard counts as its capacity, although a kill in mid-write leaves it a chunk short.
        held = sum(stored.capacity if stored.oldest else stored.size for stored in own + inherited)
        capacity = max(config.shard_capacity(index), held)
        if inherited or any((stored.folder, stored.capacity) != (path, capacity) for stored in own):
            _rebuild(config, run, path, capacity, own, inherited)
        elif not own:  # it has no rows, and may have another capacity
            (path / NAME).unlink(missing_ok=True)
            shutil.rmtree(path, ignore_errors=True)
        shard = Shard(config, run.spaces, path, capacity)
        Owner.write(path, run.id, run.shards)
    return shard


def _own(folder: RunFolder, run: RunInfo, index: int, locks: ExitStack) -> list[StoredRows]:
    owners = _owners(folder, index, run.shards)
    earlier = min(owners[index].shards, run.earlier_shards) if index in owners else 0
    for missing in set(range(index + run.shards, earlier, run.shards)) - owners.keys():
        raise ConfigError(
            f"topology.shards: shard {missing} is on another disk, so its steps cannot be taken over; keep {earlier}"
        )
    for shard in owners.keys() - {index}:
        locks.enter_context(folder.lock(f"shard-{shard}"))
    for shard, owner in owners.items():
        if owner.run != run.id and StoredRows.of(path := folder.shard_path(shard)):
            raise ConfigError(
                f"{path} holds the steps of an earlier run of this name; delete it, or choose another name"
            )
    return _with_rows(folder, owners)


def _inherited(config: Config, index: int, heirs: int, locks: ExitStack) -> list[StoredRows]:
    inherited = []
    paths = {RunFolder(Path(source.run)).path for source in config.init_from if source.replay and index < heirs}
    for source in map(RunFolder, sorted(paths)):
        owners = _owners(source, index, heirs)
        count = max((owner.shards for owner in _owners(source, 0, 1).values()), default=1)
        for missing in set(range(index, count, heirs)) - owners.keys():
            advice = f"; if each has its own disk, set topology.shards to {count}" * (count > 1)
            raise ConfigError(f"init_from: shard {missing} of the replay of {source.path} is not here{advice}")
        try:
            for shard in owners:
                locks.enter_context(source.keep_still(f"shard-{shard}"))
        except BlockingIOError:
            raise ConfigError(
                f"init_from: {source.path} is training; stop it, so that its replay holds still"
            ) from None
        inherited += _with_rows(source, owners)
    return inherited


def _owners(folder: RunFolder, index: int, count: int) -> dict[int, Owner]:
    """Of the shards on this disk that fall to shard `index` of `count`."""
    ours = [shard for shard in folder.shards() if shard % count == index]
    return {shard: owner for shard in ours if (owner := Owner.read(folder.shard_path(shard)))}


def _with_rows(folder: RunFolder, shards: Iterable[int]) -> list[StoredRows]:
    return [rows for shard in shards if (rows := StoredRows.of(folder.shard_path(shard)))]


def _rebuild(
    config: Config, run: RunInfo, path: Path, capacity: int, own: list[StoredRows], inherited: list[StoredRows]
) -> None:
    """The rename to `.next` commits it. A kill before that changes nothing, and after it the next start goes on."""
    log.info("replay: moving %d steps into %s", sum(stored.size for stored in own + inherited), path.name)
    partial = path.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        shard = Shard(config, run.spaces, partial, capacity)
        for stored in inherited:
            for name in (name for name in config.stored_layout(run.spaces) if not stored.has(name)):
                raise ConfigError(f"init_from: {stored.folder} has not stored {name}, which {config.algo.name} needs")
            shard.inherit(stored)
        for stored in own:
            shard.absorb(stored)
        Owner.write(partial, run.id, run.shards)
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
