"""Typed records on top of either store."""

import operator
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import quote

import msgpack
from pydantic import BaseModel

from headrace.config.schema import Config
from headrace.errors import ConfigError
from headrace.runs.folder import AGENT, RunFolder
from headrace.store.base import Store
from headrace.store.records import Presence, Role, Score, Shards, ShardState
from headrace.store.sqlite import SqliteStore

RecordT = TypeVar("RecordT", bound=BaseModel)
Persist = Callable[[Callable[[], Any]], Any]
"""Calls a function that may raise `StoreDown`, and may try again."""

LEASE_SECONDS = 5.0
"""A service that has not renewed its presence for this long counts as dead."""
HEARTBEAT_SECONDS = LEASE_SECONDS / 5


def _pack(record: BaseModel) -> bytes:
    return msgpack.packb(record.model_dump())


def _unpack(kind: type[RecordT], value: bytes | None) -> RecordT | None:
    return None if value is None else kind.model_validate(msgpack.unpackb(value))


def _table(name: str) -> str:
    return f"agent-{AGENT}:{name}"


class Board:
    def __init__(self, store: Store, persist: Persist = operator.call) -> None:
        self.store, self._persist = store, persist
        self._published: dict[tuple[str, int], bytes] = {}
        self._publishing = threading.Lock()

    @classmethod
    def open(cls, config: Config, persist: Persist = operator.call) -> Self:
        if config.store is None:
            return cls(SqliteStore(RunFolder(config.out).store_path))
        from headrace.store.redis import RedisStore  # slow to import, and most runs do without

        return cls(RedisStore(config.store, f"headrace:{quote(config.run_name)}"), persist)

    def publish(self, record: BaseModel, index: int = 0) -> None:
        key, value = (_table(type(record).__name__), index), _pack(record)

        def put() -> None:
            with self._publishing:
                self._published[key] = value
                self.store.put(*key, value)

        self._persist(put)

    def read(self, kind: type[RecordT], index: int = 0) -> RecordT | None:
        return _unpack(kind, self._persist(lambda: self.store.get(_table(kind.__name__), index)))

    def shards(self, count: int) -> Shards | None:
        """None until each has been heard from. One that is down keeps its last state."""
        states = {
            k: state for k, state in self._read_all(ShardState.__name__, ShardState).items() if state.shards == count
        }
        return Shards(states[shard] for shard in range(count)) if states.keys() >= set(range(count)) else None

    def forget_earlier_runs(self) -> None:
        """Removes what an earlier run of the same name may have left, and its owner might not soon replace."""
        serving = {index for index, replay in self.services("replay").items() if replay.ready}
        for shard in self._read_all(ShardState.__name__, ShardState).keys() - serving:
            self._persist(partial(self.store.delete, _table(ShardState.__name__), shard))
        self._persist(partial(self.store.delete, _table(Score.__name__), 0))

    def services(self, role: Role) -> dict[int, Presence]:
        return self._read_all(role, Presence)

    def service(self, role: Role, index: int) -> Presence | None:
        return self._persist(lambda: self.holder(role, index))

    def await_vacancy(self, role: Role, index: int) -> None:
        """Waits until a dead service has lost its index. Refuses as soon as the holder shows that it lives."""
        first = holder = self.service(role, index)
        while first and holder:
            if (holder.instance, holder.beats) != (first.instance, first.beats):
                raise ConfigError(
                    f"another {role} is running as number {index} of this run, as pid {holder.pid} on {holder.host}; "
                    "stop it, or give this one another name"
                )
            time.sleep(HEARTBEAT_SECONDS / 10)
            holder = self.service(role, index)

    def claim(self, presence: Presence, index: int | None) -> int | None:
        """Announces a service under `index`, or else the lowest free one. None if a live service has that index."""
        if index is None:
            taken = self.services(presence.role)
            index = min(set(range(len(taken) + 1)) - taken.keys())
        claimed = self._persist(lambda: self.store.claim(_table(presence.role), index, _pack(presence), LEASE_SECONDS))
        return index if claimed else None

    # These four are for heartbeats, so they never wait for a store that is down.

    def holder(self, role: Role, index: int) -> Presence | None:
        return _unpack(Presence, self.store.get(_table(role), index))

    def announce(self, presence: Presence, index: int) -> None:
        self.store.put(_table(presence.role), index, _pack(presence), LEASE_SECONDS)

    def withdraw(self, role: Role, index: int) -> None:
        self.store.delete(_table(role), index)

    def publish_again(self) -> None:
        with self._publishing:
            for key, value in self._published.items():
                self.store.put(*key, value)

    def close(self) -> None:
        self.store.close()

    def _read_all(self, name: str, kind: type[RecordT]) -> dict[int, RecordT]:
        entries = self._persist(lambda: self.store.items(_table(name)))
        return {index: kind.model_validate(msgpack.unpackb(value)) for index, value in sorted(entries.items())}
