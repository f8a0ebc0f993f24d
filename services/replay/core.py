"""One shard: takes chunks, keeps statistics of them, and answers requests for rows."""

from pathlib import Path

import numpy as np

from headrace.config.schema import Config
from headrace.moments import Moments
from headrace.services.replay.ledger import StoredRows
from headrace.services.replay.mapped import mapped
from headrace.services.replay.ring import Ring
from headrace.services.replay.selectors import Prioritized, Uniform
from headrace.spaces import Columns, Spaces, row_bytes
from headrace.store.records import ShardState
from headrace.wire.messages import (
    EPISODES,
    TD_ERRORS,
    AddRows,
    BadMessage,
    Message,
    Sampled,
    SampleRows,
    chunk_layout,
    window_layout,
)


class Shard:
    def __init__(self, config: Config, spaces: Spaces, folder: Path, capacity: int) -> None:
        replay, preprocess = config.replay, config.preprocess
        self._chunk_layout = chunk_layout(spaces.layout)
        self._spaces, self._max_bytes = spaces, config.network.max_message_bytes
        self.ring = Ring(folder, spaces.layout, capacity)
        self._selector = (
            Prioritized(self.ring, folder, replay.alpha, replay.epsilon) if replay.prioritized else Uniform(self.ring)
        )
        self._episode_totals = mapped(folder / "episodes.npy", "float64", (3,))
        tracked = {
            "observation": spaces.observation.width if preprocess.observation == "normalize" else 0,
            "discounted_return": 1 if preprocess.reward == "normalize" else 0,
        }
        self._moments = {
            name: mapped(folder / f"{name}_moments.npy", "float64", (1 + 2 * width,))
            for name, width in tracked.items()
            if width
        }

    def add(self, message: Message) -> bool:
        """Returns False for a chunk that is already here."""
        request = message.body_as(AddRows)
        chunk, episodes = message.columns(self._chunk_layout), message.columns(EPISODES)
        count = len(chunk["env"])
        if not 0 < count <= self.ring.capacity:
            raise BadMessage(f"a chunk has 1 to {self.ring.capacity} rows, not {count}")
        self._check_values(chunk | episodes)
        if self.ring.ledger.has(request.sender, request.sequence):
            return False
        self.ring.append(chunk, request.sender, request.sequence)
        self._selector.admit(count)
        returns, lengths = episodes["episode_return"], episodes["episode_length"]
        self._episode_totals += (len(returns), returns.sum(), lengths.sum())
        for name, packed in self._moments.items():
            packed[:] = Moments.unpack(packed).merge(Moments.of(chunk[name])).pack()
        return True

    def sample(self, message: Message) -> Message:
        request, feedback = message.body_as(SampleRows), message.columns(TD_ERRORS)
        if request.rows * row_bytes(window_layout(self._spaces.layout, request.n_step)) > self._max_bytes:
            raise BadMessage(f"{request.rows} rows would not fit network.max_message_bytes")
        self._selector.update(feedback["row"], feedback["td_error"])
        rows, priorities = self._selector.draw(
            request.rows if self.ring.size else 0, np.random.default_rng(request.seed)
        )
        reply = Sampled(mass=self._selector.mass, least_priority=self._selector.least_priority)
        return Message(reply, self.ring.windows(rows, request.n_step) | {"priority": priorities})

    def inherit(self, stored: StoredRows) -> None:
        """Takes the rows of another run's shard, to learn from."""
        self.ring.copy_in(stored)
        self._selector.copy_in(stored)

    def absorb(self, stored: StoredRows) -> None:
        """Takes the place of one of this run's shards."""
        self.inherit(stored)
        self.ring.ledger.take_over(stored)
        self._episode_totals += stored.array("episodes")
        for name, packed in self._moments.items():
            packed[:] = Moments.unpack(packed).merge(Moments.unpack(stored.array(f"{name}_moments"))).pack()

    def state(self) -> ShardState:
        episodes, return_sum, length_sum = self._episode_totals.tolist()
        return ShardState(
            env_steps=self.ring.ledger.env_steps,
            size=self.ring.size,
            episodes=int(episodes),
            return_sum=return_sum,
            length_sum=length_sum,
            moments={name: packed.tobytes() for name, packed in self._moments.items() if packed[0]},
        )

    def _check_values(self, columns: Columns) -> None:
        """One such row would spoil every batch that drew it, for as long as replay kept it."""
        for name, values in columns.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise BadMessage(f"{name} is not finite")
        observation, action = self._spaces.observation, self._spaces.action
        for name, space in (("observation", observation), ("next_observation", observation), ("action", action)):
            if space.discrete and not 0 <= columns[name].min() <= columns[name].max() < space.n:
                raise BadMessage(f"{name} lies outside its space")
