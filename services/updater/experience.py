"""What the shards have received, added up."""

from collections import deque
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
        self._periods = config.log.every, config.eval.every
        self._passed: deque[tuple[int, Tally]] = deque()
        """The totals as they were when the steps passed each row that is still to be recorded."""

    def refresh(self) -> bool:
        """Returns whether every shard has been heard from."""
        before, self.shards = self.shards.env_steps, self._board.shards(self._shard_count) or self.shards
        if any((steps := self.shards.env_steps) // period > before // period for period in self._periods):
            self._passed.append((steps, self.shards.tally))
        return bool(self.shards)

    def moments(self) -> dict[str, Moments]:
        parts: dict[str, list[Moments]] = {}
        for shard in self.shards:
            for name, packed in shard.moments.items():
                parts.setdefault(name, []).append(Moments.unpack(np.frombuffer(packed)))
        return {name: reduce(Moments.merge, moments) for name, moments in parts.items()}

    def take_episode_means(self, counters: Counters, final: bool) -> dict[str, float]:
        """Of the episodes since the last row, beside the totals of all. A gateway's may be far ahead of this row."""
        while self._passed and self._passed[0][0] < counters.recorded_steps:
            self._passed.popleft()
        total = self._passed[0][1] if self._passed and not final else self.shards.tally
        recent = total.since(Tally(*counters.recorded_episodes, episode_cost=counters.recorded_episode_cost))
        counters.recorded_episodes, counters.recorded_episode_cost = total[:3], total.episode_cost
        totals, sums = {"episodes": total.episodes}, {"episode_return": recent.returns, "episode_length": recent.length}
        if total.steps_that_show_cost or self._limited:
            totals["training_cost"], sums["episode_cost"] = total.cost, recent.episode_cost
        return totals | {name: value / recent.episodes for name, value in sums.items() if recent.episodes > 0}
