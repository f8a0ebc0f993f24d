"""One shard: takes chunks, keeps statistics of them, and answers requests for rows."""

from pathlib import Path

import numpy as np

from headrace.config.schema import Config
from headrace.moments import Moments
from headrace.services.replay import queue
from headrace.services.replay.ledger import StoredRows
from headrace.services.replay.ring import Ring
from headrace.services.replay.selectors import Prioritized, Uniform
from headrace.services.replay.stacks import StackedRing
from headrace.services.replay.totals import Total, counted
from headrace.spaces import Array, Columns, Spaces, row_bytes
from headrace.store.records import ShardState
from headrace.tally import Tally
from headrace.wire.messages import (
    CUTS,
    EPISODES,
    RECEIPTS,
    TD_ERRORS,
    AddRows,
    BadMessage,
    Message,
    Receipts,
    Sampled,
    SampleRows,
    SampleSequences,
    chunk_layout,
    sequence_layout,
    window_layout,
)

REDRAWS = 20
TALLY_FILES = {"episodes": 3, "costs": 6}
"""How many of a `Tally`'s fields each holds, in order."""


def open_ring(folder: Path, config: Config, spaces: Spaces, capacity: int) -> Ring:
    layout, frames = config.stored_layout(spaces), spaces.observation.frames
    layout |= queue.LAYOUT if config.algo.learns_from_queue else {}
    return Ring(folder, layout, capacity) if frames == 1 else StackedRing(folder, layout, capacity, frames)


class Shard:
    def __init__(self, config: Config, spaces: Spaces, folder: Path, capacity: int) -> None:
        replay, preprocess, self._algo = config.replay, config.preprocess, config.algo
        self._chunk_layout = chunk_layout(config.stored_layout(spaces))
        self._spaces, self._max_bytes = spaces, config.network.max_message_bytes
        self._shards, self._layout = config.topology.shards, config.layout(spaces)
        self.ring = open_ring(folder, config, spaces, capacity)
        self._selector = (
            Prioritized(self.ring, folder, replay.alpha, replay.epsilon) if replay.prioritized else Uniform(self.ring)
        )
        self.queue = queue.Queue(self.ring, folder, config.algo.n_step) if config.algo.learns_from_queue else None
        self._numbers = spaces.observations.numbers // spaces.observation.frames
        sizes = TALLY_FILES.copy()
        if preprocess.observation == "normalize":
            sizes["observation"] = 1 + 2 * self._numbers
        if preprocess.reward == "normalize":
            sizes["discounted_return"] = 3
        steps = self.ring.ledger.env_steps
        self._totals = {name: Total(folder / f"{name}_total.npy", size, steps) for name, size in sizes.items()}

    def add(self, message: Message) -> bool:
        """Returns False for a chunk that is already here."""
        request = message.body_as(AddRows)
        chunk, episodes = message.columns(self._chunk_layout), message.columns(EPISODES)
        count, cuts = len(chunk["env"]), message.columns(CUTS)["cut"].tolist() if "cut" in message.arrays else []
        if not (count or cuts) or count > self.ring.capacity:
            raise BadMessage(f"a chunk has 1 to {self.ring.capacity} rows, not {count}")
        self._check_values(chunk | episodes if count else episodes)
        receipts = message.columns(RECEIPTS, count) if "client" in message.arrays else None
        if self.ring.ledger.has(request.sender, request.sequence):
            return False
        if count:
            self._append(request, chunk, episodes, receipts)
        else:  # in this order, so that a kill in between cannot count an episode twice
            self.ring.ledger.commit(0, request.sender, request.sequence)
            self._stage(self._tally(chunk, episodes), 0)
        for env in cuts:
            self.ring.cut(request.sender, env)
            if self.queue is not None:
                self.queue.cut(request.sender, env)
        return True

    def receipts(self) -> Message:
        clients, sequences = self.ring.ledger.entries()
        return Message(Receipts(), {"client": clients, "seq": sequences - 1})

    def sample(self, message: Message) -> Message:
        if isinstance(message.body, SampleSequences):
            return self._sample_sequences(message.body)
        request, feedback = message.body_as(SampleRows), message.columns(TD_ERRORS)
        if request.rows * row_bytes(window_layout(self._layout, request.n_step)) > self._max_bytes:
            raise BadMessage(f"{request.rows} rows would not fit network.max_message_bytes")
        self._selector.update(feedback["row"], feedback["td_error"])
        rows, priorities = self._draw(request.rows if self.ring.size else 0, np.random.default_rng(request.seed))
        reply = Sampled(mass=self._selector.mass, least_priority=self._selector.least_priority)
        return Message(reply, self.ring.windows(rows, request.n_step) | {"priority": priorities})

    def inherit(self, stored: StoredRows) -> None:
        """Takes the rows of another run's shard, to learn from."""
        self.ring.copy_in(stored)
        self._selector.copy_in(stored)
        if self.queue is not None:
            self.queue.skip_all()

    def absorb(self, stored: StoredRows) -> None:
        """Takes the place of one of this run's shards."""
        self.inherit(stored)
        theirs = {name: stored.array(f"{name}_total") for name in self._totals if stored.has(f"{name}_total")}
        if stored.env_steps:
            self._stage(
                {name: copies[counted(copies, stored.env_steps), 1:] for name, copies in theirs.items()},
                stored.env_steps,
            )
        self.ring.ledger.take_over(stored)

    def state(self) -> ShardState:
        steps = self.ring.ledger.env_steps
        totals = {name: total.at(steps) for name, total in self._totals.items()}
        tally = Tally(*np.concatenate([totals.pop(name) for name in TALLY_FILES]).tolist())
        return ShardState(
            shards=self._shards,
            env_steps=steps,
            size=self.ring.size,
            queued=len(self.queue or ()),
            tally=tally,
            moments={name: packed.tobytes() for name, packed in totals.items() if packed[0]},
        )

    def _append(self, request: AddRows, chunk: Columns, episodes: Columns, receipts: Columns | None) -> None:
        count = len(chunk["env"])
        self._stage(self._sum_up(chunk, episodes), count)
        newest = dict(zip(receipts["client"].tolist(), receipts["seq"].tolist(), strict=True)) if receipts else {}
        for client in newest.keys() - {0}:
            self.ring.ledger.enter(count, client, newest[client] + 1)  # a seq may be 0, and a sequence may not
        marks = {} if self.queue is None else self.queue.mark(chunk, request.sender)
        self.ring.append(chunk | marks, request.sender, request.sequence)
        if self.queue is not None:
            self.queue.admit(count)
        self._selector.admit(count)

    def _sample_sequences(self, request: SampleSequences) -> Message:
        algo, random = self._algo, np.random.default_rng(request.seed)
        is_servable = algo.learns_from_queue if request.fresh else algo.learns_from_sequences
        if not is_servable or request.rows * row_bytes(self._layout) > self._max_bytes:
            raise BadMessage(f"this run has no use for {request.rows} sequences")
        if self.queue is None:
            chosen = self._draw(request.rows if self.ring.size else 0, random)[0], np.array(algo.n_step)
        else:
            chosen = self.queue.take(request.rows) if request.fresh else self.queue.replay(request.rows, random)
        sequences = self.ring.sequences(*chosen)
        columns = {name: sequences[name] for name in sequence_layout(self._layout, 1)}
        return Message(
            Sampled(mass=self.ring.size if self.queue is None else self.queue.stored, least_priority=1), columns
        )

    def _tally(self, chunk: Columns, episodes: Columns) -> Columns:
        tally, first = np.array(Tally.of(chunk, episodes)), TALLY_FILES["episodes"]
        return {"episodes": tally[:first], "costs": tally[first:]}

    def _sum_up(self, chunk: Columns, episodes: Columns) -> Columns:
        sums = self._tally(chunk, episodes)
        if "observation" in self._totals:
            numbers = self._spaces.observations.floats(chunk["observation"])[:, : self._numbers]
            sums["observation"] = Moments.of(numbers).pack()
        if "discounted_return" in self._totals:
            sums["discounted_return"] = Moments.of(chunk["discounted_return"]).pack()
        return sums

    def _stage(self, additions: Columns, steps: int) -> None:
        now = self.ring.ledger.env_steps
        for name, total in self._totals.items():
            ours, more = total.at(now), additions.get(name, np.zeros_like(total.at(now)))
            merged = ours + more if name in TALLY_FILES else Moments.unpack(ours).merge(Moments.unpack(more)).pack()
            total.stage(merged, now, now + steps)

    def _draw(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """The few rows whose earlier frames have been overwritten are drawn again."""
        rows, priorities = self._selector.draw(count, random)
        for _ in range(REDRAWS):
            if not (broken := ~self.ring.is_whole(rows)).any():
                break
            rows[broken], priorities[broken] = self._selector.draw(int(broken.sum()), random)
        return rows, priorities

    def _check_values(self, columns: Columns) -> None:
        """One such row would spoil every batch that drew it, for as long as replay kept it."""
        for name, values in columns.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise BadMessage(f"{name} is not finite")
        if "action" not in columns:
            return
        action, observations = self._spaces.action, self._spaces.observations
        if action.discrete and not 0 <= columns["action"].min() <= columns["action"].max() < action.n:
            raise BadMessage("action lies outside its space")
        if len(observations.classes) or observations.pixels:
            for name in ("observation", "next_observation"):
                if not observations.are_sound(columns[name]):
                    raise BadMessage(f"{name} lies outside its space")
