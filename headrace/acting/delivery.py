"""Hands chunks to their shards, so that each is stored once however often it is sent."""

import secrets
from collections.abc import Iterator, Sequence
from itertools import count

from headrace.spaces import Columns
from headrace.wire.links import Link
from headrace.wire.messages import Added, AddRows, Message

Parcel = dict[int, Message]
"""By shard."""


class Sender:
    def __init__(self) -> None:
        self._id, self._sequence = 1 + secrets.randbits(62), count(1)

    def address(self, chunks: dict[int, Columns]) -> Parcel:
        """Parcels must be delivered in this order."""
        header = AddRows(sender=self._id, sequence=next(self._sequence))
        return {shard: Message(header, chunk) for shard, chunk in chunks.items()}


def send(parcel: Parcel, shards: Sequence[Link]) -> None:
    for shard, message in parcel.items():
        shards[shard].send(message)


def acknowledged(parcel: Parcel, shards: Sequence[Link]) -> Iterator[Columns]:
    """Each of its chunks, once its shard has stored it."""
    for shard, message in parcel.items():
        shards[shard].receive(lambda reply: reply.body_as(Added))
        yield message.arrays
