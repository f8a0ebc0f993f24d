"""Typed records on top of either store."""

import hashlib
from typing import Self, TypeVar

import msgpack
from pydantic import BaseModel

from headrace.config.schema import Config
from headrace.runs.folder import AGENT, RunFolder
from headrace.store.base import Store
from headrace.store.records import Presence, Role, Score, Shards, ShardState
from headrace.store.sqlite import SqliteStore

RecordT = TypeVar("RecordT", bound=BaseModel)

LEASE_SECONDS = 5.0
"""A service that has not renewed its presence for this long counts as dead."""


def _pack(record: BaseModel) -> bytes:
    return msgpack.packb(record.model_dump())


class Board:
    def __init__(self, store: Store, agent: int = AGENT) -> None:
        self.store = store
        self._agent = agent

    @classmethod
    def open(cls, config: Config) -> Self:
        if config.store is None:
            return cls(SqliteStore(RunFolder(config.out).store_path))
        from headrace.store.redis import RedisStore  # slow to import, and most runs do without

        return cls(RedisStore(config.store, f"headrace:{hashlib.sha256(bytes(config.out)).hexdigest()[:16]}"))

    def publish(self, record: BaseModel, index: int = 0) -> None:
        self.store.put(self._table(type(record).__name__), index, _pack(record))

    def forget_earlier_runs(self) -> None:
        """Removes what an earlier run in the same folder may have left, and its owner might not soon replace."""
        self.store.delete(self._table(Score.__name__), 0)
        for shard in self._read(ShardState.__name__, ShardState).keys() - self.services("replay").keys():
            self.store.delete(self._table(ShardState.__name__), shard)

    def read(self, kind: type[RecordT]) -> RecordT | None:
        return self._read(kind.__name__, kind).get(0)

    def shards(self, count: int) -> Shards | None:
        """None until each has been heard from. One that is down keeps its last state."""
        states = list(self._read(ShardState.__name__, ShardState).values())
        return Shards(states) if len(states) == count else None

    def services(self, role: Role) -> dict[int, Presence]:
        return self._read(role, Presence)

    def announce(self, presence: Presence, index: int) -> None:
        self.store.put(self._table(presence.role), index, _pack(presence), LEASE_SECONDS)

    def claim(self, presence: Presence, index: int | None) -> int | None:
        """Announces a service under `index`, or else the lowest free one. None if a live service has that index."""
        if index is None:
            taken = self.services(presence.role)
            index = min(set(range(len(taken) + 1)) - taken.keys())
        return index if self.store.claim(self._table(presence.role), index, _pack(presence), LEASE_SECONDS) else None

    def withdraw(self, role: Role, index: int) -> None:
        self.store.delete(self._table(role), index)

    def close(self) -> None:
        self.store.close()

    def _read(self, name: str, kind: type[RecordT]) -> dict[int, RecordT]:
        entries = self.store.items(self._table(name))
        return {index: kind.model_validate(msgpack.unpackb(value)) for index, value in sorted(entries.items())}

    def _table(self, name: str) -> str:
        return f"agent-{self._agent}:{name}"
