"""Batches of sequences, fresh from the shards' queues or replayed."""

from collections.abc import Sequence

import numpy as np

from headrace.algorithms.base import Batch
from headrace.config.schema import Config
from headrace.model import Model
from headrace.services.learner.batches import as_tensors
from headrace.services.learner.prefetch import BLOCK_BYTES, UNIFORM_BATCHES
from headrace.spaces import Array, Columns, row_bytes
from headrace.wire.links import Link
from headrace.wire.messages import BadMessage, Message, Sampled, SampleSequences, Ticket, sequence_layout

ONE_SIZE = 32
"""Longer sequences are padded to a power of two, since each size of batch is compiled anew."""


class Sequences:
    def __init__(self, config: Config, model: Model, shards: Sequence[Link], random: np.random.Generator) -> None:
        self._config, self._model, self._shards, self._random = config, model, shards, random
        self._layout = config.layout(model.spaces)
        self._sizes = np.ones(len(shards))
        algo = config.algo
        batch_bytes = algo.batch_size * row_bytes(sequence_layout(self._layout, algo.n_step))
        fitting = min(UNIFORM_BATCHES, min(BLOCK_BYTES, config.network.max_message_bytes) // batch_bytes)
        # What an on-policy algorithm fetched ahead would only grow stale.
        self._batches_per_request = 1 if algo.learns_from_queue else config.learner.prefetch or max(1, fitting)
        self._stock: list[Batch] = []

    def take(self, ticket: Ticket) -> tuple[Batch | None, int]:
        """With its number of steps. If the queues hold too few, the missing sequences have the weight 0."""
        algorithm = self._model.algorithm
        if not (windows := self._take(ticket)):
            return None, 0
        self._windows, batch = windows, algorithm.prepare(windows)
        for number in range(algorithm.further_batches(ticket.groups)):
            further = algorithm.prepare(self._take(ticket) or windows)
            batch |= {f"{number}/{name}": column for name, column in further.items()}
        return batch, int((windows["length"] * windows["weight"]).sum())

    def in_hand(self) -> Batch:
        return self._windows

    def _take(self, ticket: Ticket) -> Batch | None:
        if not self._stock and (block := self._fetch(self._batches_per_request * ticket.rows, ticket.fresh)):
            pieces = zip(*(column.split(ticket.rows) for column in block.values()), strict=True)
            self._stock = [dict(zip(block, piece, strict=True)) for piece in pieces]
        return self._stock.pop() if self._stock else None

    def _fetch(self, rows: int, fresh: bool) -> Batch | None:
        parts = self._fresh(rows) if fresh else self._replayed(rows)
        if not (parts := [part for part in parts if len(part["length"])]):
            return None
        longest, algo = max(part["reward"].shape[1] for part in parts), self._config.algo
        fitting = max(ONE_SIZE, 1 << (longest - 1).bit_length()) if algo.learns_from_queue else algo.n_step
        steps = max(longest, min(algo.n_step, fitting))
        raw = {name: np.concatenate([self._padded(name, part, steps) for part in parts]) for name in parts[0]}
        count = len(raw["length"])
        if count < rows or (len(parts) > 1 and self._batches_per_request > 1):  # each batch draws on all shards
            order = np.resize(self._random.permutation(count), rows)
            raw = {name: column[order] for name, column in raw.items()}
        weight = (np.arange(rows) < (count if self._batches_per_request == 1 else rows)).astype(np.float32)
        more = {"weight": weight} | ({"fresh": weight} if fresh else {})
        for name in self._model.algorithm.noise_columns:
            more[name] = self._random.standard_normal((rows, steps, self._model.spaces.action.width), np.float32)
        flat = raw | {"observation": raw["observation"].reshape(-1, *raw["observation"].shape[2:])}
        windows = as_tensors(self._config, self._model, flat, more)
        return windows | {"observation": windows["observation"].unflatten(0, (rows, steps))}

    def _fresh(self, rows: int) -> list[Columns]:
        """From the shards in turn, so that none's queue is left to grow old."""
        parts = []
        for index in self._random.permutation(len(self._shards)).tolist():
            if rows:
                self._ask(index, rows, fresh=True)
                parts.append(self._receive(index))
                rows -= len(parts[-1]["length"])
        return parts

    def _replayed(self, rows: int) -> list[Columns]:
        if len(self._shards) > 1:
            self._ask_all(np.zeros(len(self._shards), dtype=int))  # to learn their sizes
        sizes = self._sizes if self._sizes.any() else np.ones(len(self._shards))
        return self._ask_all(self._random.multinomial(rows, sizes / sizes.sum()))

    def _ask_all(self, counts: Array) -> list[Columns]:
        for index, count in enumerate(counts.tolist()):
            self._ask(index, count, fresh=False)
        return [self._receive(index) for index in range(len(counts))]

    def _ask(self, shard: int, rows: int, fresh: bool) -> None:
        self._shards[shard].send(
            Message(SampleSequences(rows=rows, fresh=fresh, seed=int(self._random.integers(2**63))))
        )

    def _receive(self, shard: int) -> Columns:
        self._sizes[shard], columns = self._shards[shard].receive(self._read)
        return columns

    def _read(self, reply: Message) -> tuple[float, Columns]:
        if (rewards := reply.arrays.get("reward")) is None or rewards.ndim != 2:
            raise BadMessage("reward is missing")
        return reply.body_as(Sampled).mass, reply.columns(sequence_layout(self._layout, rewards.shape[1]))

    def _padded(self, name: str, part: Columns, steps: int) -> Array:
        column = part[name]
        if name not in self._layout or name == "terminated" or column.shape[1] == steps:
            return column
        return column.take(np.arange(steps), axis=1, mode="clip")
