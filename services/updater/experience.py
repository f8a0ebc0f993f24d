"""What the shards have received, added up."""

from functools import reduce

import numpy as np

from headrace.moments import Moments
from headrace.store.board import Board
from headrace.store.records import Shards


class Experience:
    def __init__(self, board: Board, shard_count: int) -> None:
        self._board, self._shard_count = board, shard_count
        self.shards = Shards()
        self._reported: tuple[float, float, float] | None = None

    def refresh(self) -> bool:
        """Returns whether every shard has been heard from."""
        self.shards = self._board.shards(self._shard_count) or self.shards
        if self.shards and self._reported is None:
            self._reported = self._episode_totals()
        return bool(self.shards)

    def moments(self) -> dict[str, Moments]:
        parts: dict[str, list[Moments]] = {}
        for shard in self.shards:
            for name, packed in shard.moments.items():
                parts.setdefault(name, []).append(Moments.unpack(np.frombuffer(packed)))
        return {name: reduce(Moments.merge, moments) for name, moments in parts.items()}

    def take_episode_means(self) -> dict[str, float]:
        """Of the episodes that have ended since the last call, beside the count of all."""
        before, self._reported = self._reported or (0, 0, 0), self._episode_totals()
        episodes, returns, lengths = (now - then for now, then in zip(self._reported, before, strict=True))
        means = {"episode_return": returns / episodes, "episode_length": lengths / episodes} if episodes else {}
        return {"episodes": self._reported[0]} | means

    def _episode_totals(self) -> tuple[float, float, float]:
        shards = self.shards
        return sum(s.episodes for s in shards), sum(s.return_sum for s in shards), sum(s.length_sum for s in shards)
