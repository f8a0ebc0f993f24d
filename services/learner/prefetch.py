"""Rows from all shards, many batches per request and one request ahead."""

from collections.abc import Sequence

import numpy as np

from headrace.config.schema import Config
from headrace.errors import ConfigError
from headrace.spaces import Array, Columns, Layout, row_bytes
from headrace.wire.links import Link
from headrace.wire.messages import Message, Sampled, SampleRows, window_layout

BLOCK_BYTES = 16 << 20
UNIFORM_BATCHES = 32
SMALL_BATCH, SMALL_BATCHES = 64, 64
"""Up to that many rows, a request costs as much as ten updates, so it has more."""
PRIORITIZED_BATCHES = 4
"""Fewer, because a priority takes effect only in blocks that are requested after it is known."""


def block_rows(config: Config, layout: Layout) -> int:
    """Never less than a whole batch, which a learner takes while it is alone."""
    is_small = config.algo.batch_size <= SMALL_BATCH and config.topology.mode != "single"  # which uses few of a block
    usual = PRIORITIZED_BATCHES if config.replay.prioritized else SMALL_BATCHES if is_small else UNIFORM_BATCHES
    updates = config.learner.prefetch or min(usual, BLOCK_BYTES // (row_bytes(layout) * config.rows_per_learner))
    fitting, batch = config.network.max_message_bytes // row_bytes(layout), config.algo.batch_size
    if batch > fitting:
        raise ConfigError(f"network.max_message_bytes: is too small for a batch, which has {batch * row_bytes(layout)}")
    return max(batch, min(fitting, updates * config.rows_per_learner))


class Prefetcher:
    def __init__(self, config: Config, stored: Layout, shards: Sequence[Link], random: np.random.Generator) -> None:
        self._shards, self._random, self._n_step = shards, random, config.algo.n_step
        self._layout = window_layout(stored, self._n_step)
        self._rows = block_rows(config, self._layout)
        self._batch_size = config.algo.batch_size
        self._ahead = config.topology.mode != "single"  # there, nothing would work meanwhile
        self._block = self._exchange_priorities(None)  # only to learn each shard's mass
        if self._ahead:
            self._request(self._shares(), None)

    def next_block(self) -> Columns:
        """Independent draws from the whole of replay, in random order.

        `relative_priority` is the least priority of all over each row's own. What the caller writes into
        `td_error` goes back to the shards with the next request.
        """
        while True:
            used = self._block
            if not self._ahead:
                self._request(self._shares(), used)
            self._block = self._receive()
            if self._ahead:
                self._request(self._shares(), used)
            if len(self._block["row"]) >= self._batch_size:  # a shard that has lost its disk gives no rows
                return self._block

    def settle(self) -> None:
        """Hands in the last block's errors. Only where no request is sent ahead."""
        self._exchange_priorities(self._block)

    def _exchange_priorities(self, used: Columns | None) -> Columns:
        self._request(np.zeros(len(self._shards), dtype=int), used)
        return self._receive()

    def _shares(self) -> Array:
        masses = self._masses if self._masses.any() else np.ones(len(self._masses))
        return self._random.multinomial(self._rows, masses / masses.sum())

    def _request(self, counts: Array, used: Columns | None) -> None:
        used = used or {"shard": np.zeros(0), "row": np.zeros(0, np.int64), "td_error": np.zeros(0, np.float32)}
        known = ~np.isnan(used["td_error"])
        for index, (shard, count) in enumerate(zip(self._shards, counts.tolist(), strict=True)):
            ours = known & (used["shard"] == index)
            request = SampleRows(rows=count, n_step=self._n_step, seed=int(self._random.integers(2**63)))
            shard.send(Message(request, {"row": used["row"][ours], "td_error": used["td_error"][ours]}))

    def _receive(self) -> Columns:
        replies = [shard.receive(self._read) for shard in self._shards]
        states = [state for state, _ in replies]
        self._masses = np.array([state.mass for state in states])
        parts = [part | {"shard": np.full(len(part["row"]), index)} for index, (_, part) in enumerate(replies)]
        block = parts[0]
        if len(parts) > 1:
            order = self._random.permutation(sum(len(part["row"]) for part in parts))
            block = {name: np.concatenate([part[name] for part in parts])[order] for name in block}
        least = min((state.least_priority for state in states if state.mass), default=1.0)
        block["relative_priority"] = least / block["priority"]
        block["td_error"] = np.full(len(block["row"]), np.nan, dtype=np.float32)
        return block

    def _read(self, reply: Message) -> tuple[Sampled, Columns]:
        return reply.body_as(Sampled), reply.columns(self._layout)
