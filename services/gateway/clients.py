"""What the gateway keeps of each client: its noise, its episode, its last answer and the steps that it has sent."""

import hashlib
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.acting.actor import Actor
from headrace.acting.rows import Episodes
from headrace.errors import ConfigError
from headrace.spaces import Array, Columns

REMEMBERED_STEPS = 256


def id_of(name: str) -> int:
    """Under which shards keep the client's `seq`. It is stored, so it must not change."""
    return 1 + int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) % 2**62


class Offer(NamedTuple):
    """An action that was answered with."""

    state: Array
    choice: Columns


@dataclass
class Receipts:
    """Tells a step that is sent again from a new one, and from a client whose count has started over."""

    last: int | None = None
    _digests: dict[int, int] = field(default_factory=dict)

    def has(self, seq: int | None, digest: int) -> bool:
        if seq is None or self.last is None or seq > self.last:
            return False
        if self._digests.get(seq, digest if seq == self.last else None) != digest:
            raise ConfigError(f"seq: must rise, but {seq} comes after {self.last}, and is no recent step sent again")
        return True

    def add(self, seq: int | None, digest: int) -> None:
        if seq is not None:
            self.last, self._digests[seq] = seq, digest
            if len(self._digests) > REMEMBERED_STEPS:
                del self._digests[next(iter(self._digests))]


@dataclass
class Client:
    name: str
    id: int
    """0 for one that gave no name, and so is forgotten with its connection."""
    actor: Actor
    receipts: Receipts
    offer: Offer | None = None
    episode: Episodes | None = None
    last_row: Columns | None = None
    last_state: Array | None = None
    """These three are of the episode under way."""


@dataclass(frozen=True, eq=False)
class Seat:
    """One `session` of a client."""

    client: Client
    id: str = field(default_factory=lambda: secrets.token_hex(8))
