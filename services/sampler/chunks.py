"""Gathers steps into one chunk per shard."""

import numpy as np

from headrace.envs.stepping import Step
from headrace.spaces import Array, Columns, Spaces
from headrace.wire.messages import chunk_layout


class ChunkBuilder:
    """An episode stays on one shard, so windows never span two. An env's episodes take the shards in turn."""

    def __init__(self, spaces: Spaces, envs: int, shards: int, first_shard: int, gamma: float) -> None:
        self.rows = 0
        self._layout, self._shards, self._gamma = chunk_layout(spaces.stored_layout), shards, gamma
        self._newest_frame = spaces.newest_frame
        self._env = np.arange(envs)
        self._shard = (self._env + first_shard) % shards
        self._return = np.zeros(envs)
        self._discounted_return = np.zeros(envs)
        self._length = np.zeros(envs, dtype=np.int64)
        self._steps: list[Columns] = []

    def add(self, observation: Array, action: Array, step: Step) -> None:
        reward = step.reward * step.real
        self._return = self._return + reward
        self._discounted_return = self._gamma * self._discounted_return + reward
        self._length = self._length + step.real
        self._steps.append(
            step._asdict()
            | {"observation": self._newest_frame(observation), "first": self._length == 1, "action": action}
            | {"next_observation": self._newest_frame(step.next_observation), "env": self._env, "shard": self._shard}
            | {"episode_return": self._return, "episode_length": self._length}
            | {"discounted_return": self._discounted_return}
        )
        self.rows += int(np.count_nonzero(step.real))
        if (over := step.ended | step.failed).any():
            self._return, self._length = self._return * ~over, self._length * ~over
            self._discounted_return = self._discounted_return * ~over
            self._shard = (self._shard + over) % self._shards
            # An env that is made anew gets a new number, or replay would add its steps to the old episode.
            self._env = self._env + len(over) * step.failed

    def take(self) -> dict[int, Columns]:
        """The steps since the last call, by shard."""
        steps, self._steps, self.rows = self._steps, [], 0
        columns = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        chunks = {}
        for shard in np.unique(columns["shard"][columns["real"]]).tolist():
            ours = columns["real"] & (columns["shard"] == shard)
            chunk = {name: columns[name][ours].astype(dtype, copy=False) for name, (dtype, _) in self._layout.items()}
            ends = ours & columns["ended"]
            chunks[shard] = chunk | {name: columns[name][ends] for name in ("episode_return", "episode_length")}
        return chunks
