"""The steps that have been answered, until their shards have acknowledged them."""

from collections import deque
from typing import NamedTuple

import numpy as np

from headrace.acting.delivery import Parcel, Sender
from headrace.acting.rows import ChunkBuilder
from headrace.config.schema import Config
from headrace.spaces import Columns, Spaces, row_bytes
from headrace.wire.messages import EPISODES, RECEIPTS, chunk_layout

MOST_BYTES = 256_000_000
CHUNK_ROWS = 256


class Packed(NamedTuple):
    parcel: Parcel
    steps: int
    episodes: int


class Outbox:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._layout = layout = chunk_layout(config.stored_layout(spaces)) | RECEIPTS
        self.room = max(1, min(config.gateway.queue, MOST_BYTES // row_bytes(layout)))
        self.steps = self.episodes = 0
        fitting = config.network.max_message_bytes // (2 * row_bytes(layout))
        self._chunk_rows = max(1, min(CHUNK_ROWS, config.shard_capacity(0), fitting))
        self._builder, self._sender = ChunkBuilder(layout), Sender()
        self._cuts: list[tuple[Columns, bool]] = []
        self._packed: deque[Packed] = deque()

    def __bool__(self) -> bool:
        return bool(self.steps or self._cuts or self._packed)

    def add(self, row: Columns) -> None:
        self._builder.add(row)
        self.steps, self.episodes = self.steps + 1, self.episodes + bool(row["ended"][0])
        if self._builder.rows >= self._chunk_rows:  # single rows take many times the memory
            self._pack()

    def cut(self, last_row: Columns, ends_episode: bool) -> None:
        """No step will follow that row."""
        self._cuts.append((last_row, ends_episode))
        self.episodes += ends_episode

    def waiting(self) -> list[Packed]:
        """Oldest first. Each stays here until `remove_oldest`."""
        self._pack()
        return list(self._packed)

    def remove_oldest(self) -> Packed:
        oldest = self._packed.popleft()
        self.steps, self.episodes = self.steps - oldest.steps, self.episodes - oldest.episodes
        return oldest

    def _pack(self) -> None:
        steps, chunks = self._builder.rows, self._builder.take()
        cuts, self._cuts = self._cuts, []
        for shard in {int(row["shard"][0]) for row, _ in cuts}:
            ours = [(row, ends_episode) for row, ends_episode in cuts if row["shard"][0] == shard]
            chunk = chunks[shard] = chunks.get(shard) or self._empty_chunk()
            chunk["cut"] = np.concatenate([row["env"] for row, _ in ours], dtype=np.int32)
            for name in EPISODES:
                chunk[name] = np.concatenate([chunk[name], *(row[name] for row, ends_episode in ours if ends_episode)])
        if chunks:
            episodes = sum(len(chunk["episode_return"]) for chunk in chunks.values())
            self._packed.append(Packed(self._sender.address(chunks), steps, episodes))

    def _empty_chunk(self) -> Columns:
        return {name: np.zeros((0, *shape), dtype) for name, (dtype, shape) in (self._layout | EPISODES).items()}
