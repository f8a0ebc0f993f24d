"""Snapshots waiting for the evaluator, and the best checkpoint so far."""

import zlib
from collections import deque
from dataclasses import dataclass

from headrace.config.schema import Config
from headrace.metrics import Metrics
from headrace.runs.checkpoints import Checkpoint, Counters
from headrace.runs.shelf import Shelf
from headrace.runs.summary import Best, is_within
from headrace.store.board import Board
from headrace.store.records import Score, Snapshot, Version

MAX_WAITING = 2
WHAT_A_SCORE_MEANS = {"env", "episodes", "max_episode_steps"}


@dataclass(frozen=True)
class Candidate:
    snapshot: Snapshot
    checkpoint: Checkpoint

    @property
    def env_steps(self) -> int:
        return self.checkpoint.counters.trained_steps


class Evaluations:
    """One snapshot is on offer at a time. If too many wait behind it the oldest is skipped, so never the last."""

    def __init__(self, board: Board, shelf: Shelf, metrics: Metrics, config: Config) -> None:
        self._board, self._shelf, self._metrics, self._cost_limit = board, shelf, metrics, config.algo.limit
        self._queue: deque[Candidate] = deque()
        self._test = zlib.crc32(config.eval.model_dump_json(include=WHAT_A_SCORE_MEANS, exclude_defaults=True).encode())
        self.best: Best | None = None
        self.outdated: Checkpoint | None = None
        """The saved best, if it was scored in another way and so has to be again."""
        if found := shelf.read("best"):
            if found.checkpoint.counters.eval_test in (None, self._test):
                self.best = self._standing(found.checkpoint.counters)
            else:
                self.outdated = found.checkpoint

    @property
    def on_offer(self) -> Version | None:
        return self._queue[0].snapshot.version if self._queue else None

    @property
    def pending_steps(self) -> set[int]:
        return {candidate.env_steps for candidate in self._queue}

    def add(self, candidate: Candidate) -> None:
        while len(self._queue) > (1 if candidate.snapshot.final else MAX_WAITING):
            del self._queue[1]
            self._metrics.drop("evaluation_skipped")
        self._queue.append(candidate)
        if len(self._queue) == 1:
            self._board.publish(candidate.snapshot)

    def collect(self) -> tuple[int, Score] | None:
        """The step and the score of the snapshot on offer, once the evaluator has answered."""
        if not self._queue or not (score := self._board.read(Score)) or score.snapshot != self.on_offer:
            return None
        scored = self._queue.popleft()
        if self._queue:
            self._board.publish(self._queue[0].snapshot)
        counters = scored.checkpoint.counters
        counters.eval_return, counters.eval_cost = score.means["eval_return"], score.means.get("eval_cost")
        counters.eval_test = self._test
        rival = self._standing(counters)
        if rival and (self.best is None or rival.rank >= self.best.rank):
            self._shelf.save("best", scored.checkpoint)
            self.best = rival
        return scored.env_steps, score

    def _standing(self, saved: Counters) -> Best | None:
        """Under today's limit, which may not be the one that it was saved under."""
        if saved.eval_return is None:
            return None
        cost, within = saved.eval_cost, is_within(saved.eval_cost, self._cost_limit)
        return Best(env_steps=saved.trained_steps, eval_return=saved.eval_return, eval_cost=cost, within_limit=within)
