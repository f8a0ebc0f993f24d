"""What the shards have received, added up."""

from functools import reduce

import numpy as np

from headrace.config.schema import Config
from headrace.moments import Moments
from headrace.runs.checkpoints import Counters
from headrace.store.board import Board
from headrace.store.records import Shards
from headrace.tally import Tally


class Experience:
    def __init__(self, board: Board, config: Config) -> None:
        self._board, self._shard_count, self._limited = board, config.topology.shards, bool(config.algo.cost_column)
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
        """Of the episodes that have ended since the last call, beside the totals of all."""
        total = self.shards.tally
        recent = total.since(Tally(*counters.recorded_episodes, episode_cost=counters.recorded_episode_cost))
        counters.recorded_episodes, counters.recorded_episode_cost = total[:3], total.episode_cost
        totals, sums = {"episodes": total.episodes}, {"episode_return": recent.returns, "episode_length": recent.length}
        if total.steps_that_show_cost or self._limited:
            totals["training_cost"], sums["episode_cost"] = total.cost, recent.episode_cost
        return totals | {name: value / recent.episodes for name, value in sums.items() if recent.episodes > 0}
