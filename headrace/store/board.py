"""Typed records on top of either store."""

import copy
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
from headrace.runs.folder import RunFolder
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


class Board:
    """Who is alive is kept for the whole run, and in a population all else for each agent."""

    def __init__(self, store: Store, persist: Persist = operator.call) -> None:
        self._prefix = ""
        self.store, self._persist = store, persist
        self._published: dict[tuple[str, int], bytes] = {}
        self._publishing = threading.Lock()

    @classmethod
    def open(cls, config: Config, persist: Persist = operator.call) -> Self:
        if config.store is None:
            return cls(SqliteStore(RunFolder(config.out).store_path))
        from headrace.store.redis import RedisStore  # slow to import, and most runs do without

        return cls(RedisStore(config.store, f"headrace:{quote(config.run_name)}"), persist)

    def of_agent(self, agent: int) -> Self:
        board = copy.copy(self)
        board._prefix = f"agent-{agent}:"
        return board

    def publish(self, record: BaseModel, index: int = 0) -> None:
        key, value = (self._table(type(record)), index), _pack(record)

        def put() -> None:
            with self._publishing:
                self._published[key] = value
                self.store.put(*key, value)

        self._persist(put)

    def read(self, kind: type[RecordT], index: int = 0) -> RecordT | None:
        return _unpack(kind, self._persist(lambda: self.store.get(self._table(kind), index)))

    def shards(self, count: int) -> Shards | None:
        """None until each has been heard from. One that is down keeps its last state."""
        states = {
            k: state
            for k, state in self._read_all(self._table(ShardState), ShardState).items()
            if state.shards == count
        }
        return Shards(states[shard] for shard in range(count)) if states.keys() >= set(range(count)) else None

    def shards_of_last_agent(self, config: Config) -> Shards | None:
        """The one with the fewest steps, which without a population is the run."""
        boards = map(self.of_agent, range(len(config.agent_envs))) if config.population else [self]
        found = filter(None, (board.shards(config.topology.shards) for board in boards))
        return min(found, key=lambda shards: shards.env_steps, default=None)

    def forget_earlier_runs(self) -> None:
        """Removes what an earlier run of the same name may have left, and its owner might not soon replace."""
        serving = {index for index, replay in self.services("replay").items() if replay.ready}
        for shard in self._read_all(self._table(ShardState), ShardState).keys() - serving:
            self._persist(partial(self.store.delete, self._table(ShardState), shard))
        self._persist(partial(self.store.delete, self._table(Score), 0))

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
        claimed = self._persist(lambda: self.store.claim(presence.role, index, _pack(presence), LEASE_SECONDS))
        return index if claimed else None

    # These four are for heartbeats, so they never wait for a store that is down.

    def holder(self, role: Role, index: int) -> Presence | None:
        return _unpack(Presence, self.store.get(role, index))

    def announce(self, presence: Presence, index: int) -> None:
        self.store.put(presence.role, index, _pack(presence), LEASE_SECONDS)

    def withdraw(self, role: Role, index: int) -> None:
        self.store.delete(role, index)

    def publish_again(self) -> None:
        with self._publishing:
            for key, value in self._published.items():
                self.store.put(*key, value)

    def close(self) -> None:
        self.store.close()

    def _table(self, kind: type[BaseModel]) -> str:
        return self._prefix + kind.__name__

    def _read_all(self, name: str, kind: type[RecordT]) -> dict[int, RecordT]:
        entries = self._persist(lambda: self.store.items(name))
        return {index: kind.model_validate(msgpack.unpackb(value)) for index, value in sorted(entries.items())}
