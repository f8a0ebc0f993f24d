"""From steps to rows, and from rows to one chunk per shard."""

import numpy as np

from headrace.config.schema import Config
from headrace.envs.costs import Costs
from headrace.envs.stepping import Step
from headrace.spaces import Array, Columns, Layout, Spaces
from headrace.wire.messages import EPISODES


class Episodes:
    """One under way per env. An episode stays on one shard, so windows never span two, and they take shards in turn."""

    def __init__(self, config: Config, spaces: Spaces, envs: int, first_shard: int) -> None:
        self._costs, self._shards, self._gamma = Costs(config), config.topology.shards, config.algo.gamma
        self._newest_frame = spaces.newest_frame
        self._env = np.arange(envs)
        self._shard = (self._env + first_shard) % self._shards
        self._return, self._cost = np.zeros(envs), np.zeros(envs)
        self._free = {"paid": np.zeros(envs), "shows_cost": np.zeros(envs, dtype=bool)}
        self._free |= dict.fromkeys(self._costs.columns, self._free["paid"])
        self._discounted_return = np.zeros(envs)
        self._length = np.zeros(envs, dtype=np.int64)

    def advance(self, observation: Array, choice: Columns, step: Step) -> Columns:
        """A row for each env, with its episode's totals so far."""
        reward = step.reward * step.real
        self._return = self._return + reward
        self._discounted_return = self._gamma * self._discounted_return + reward
        self._length = self._length + step.real
        if costs := self._costs.of(step):
            self._cost = self._cost + costs["paid"]
        rows = (
            {"reward": step.reward, "terminated": step.terminated, "ended": step.ended, "real": step.real}
            | (costs or self._free)
            | {"observation": self._newest_frame(observation), "first": self._length == 1}
            | choice
            | {"next_observation": self._newest_frame(step.next_observation), "env": self._env, "shard": self._shard}
            | {"episode_return": self._return, "episode_length": self._length, "episode_cost": self._cost}
            | {"discounted_return": self._discounted_return}
        )
        if np.count_nonzero(over := step.ended | step.failed):
            self._return, self._length = self._return * ~over, self._length * ~over
            self._discounted_return, self._cost = self._discounted_return * ~over, self._cost * ~over
            self._shard = (self._shard + over) % self._shards
            # An env that is made anew gets a new number, or replay would add its steps to the old episode.
            self._env = self._env + len(over) * step.failed
        return rows


class ChunkBuilder:
    def __init__(self, layout: Layout) -> None:
        self.rows = 0
        self._layout = layout
        self._steps: list[Columns] = []

    def add(self, rows: Columns) -> None:
        self._steps.append(rows)
        self.rows += int(np.count_nonzero(rows["real"]))

    def take(self) -> dict[int, Columns]:
        """The rows since the last call, by shard."""
        steps, self._steps, self.rows = self._steps, [], 0
        if not steps:
            return {}
        columns = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        chunks = {}
        for shard in np.unique(columns["shard"][columns["real"]]).tolist():
            ours = columns["real"] & (columns["shard"] == shard)
            chunk = {name: columns[name][ours].astype(dtype, copy=False) for name, (dtype, _) in self._layout.items()}
            ends = ours & columns["ended"]
            chunks[shard] = chunk | {name: columns[name][ends] for name in EPISODES}
        return chunks
