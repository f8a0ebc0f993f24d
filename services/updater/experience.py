"""What the shards have received, added up."""

from functools import reduce

import numpy as np

from headrace.moments import Moments
from headrace.runs.checkpoints import Counters
from headrace.store.board import Board
from headrace.store.records import Shards


class Experience:
    def __init__(self, board: Board, shard_count: int) -> None:
        self._board, self._shard_count = board, shard_count
        self.shards = Shards()

    def refresh(self) -> bool:
        """Returns whether every shard has been heard from."""
        self.shards = self._board.shards(self._shard_count) or self.shards
        return bool(self.shards)

    def moments(self) -> dict[str, Moments]:
        parts: dict[str, list[Moments]] = {}
        for shard in self.shards:
            for name, packed in shard.moments.items():
                parts.setdefault(name, []).append(Moments.unpack(np.frombuffer(packed)))
        return {name: reduce(Moments.merge, moments) for name, moments in parts.items()}

    def take_episode_means(self, counters: Counters) -> dict[str, float]:
        """Of the episodes that have ended since the last call, beside the count of all."""
        before, counters.recorded_episodes = counters.recorded_episodes, self._episode_totals()
        episodes, returns, lengths = (now - then for now, then in zip(counters.recorded_episodes, before, strict=True))
        means = {"episode_return": returns / episodes, "episode_length": lengths / episodes} if episodes > 0 else {}
        return {"episodes": counters.recorded_episodes[0]} | means

    def _episode_totals(self) -> tuple[float, float, float]:
        shards = self.shards
        return (
            float(sum(s.episodes for s in shards)),
            sum(s.return_sum for s in shards),
            sum(s.length_sum for s in shards),
        )
