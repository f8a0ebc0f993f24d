"""Snapshots waiting for the evaluator, and the best checkpoint so far."""

from collections import deque
from dataclasses import dataclass

from headrace.metrics import Metrics
from headrace.runs.checkpoints import Checkpoint
from headrace.runs.folder import Best
from headrace.runs.shelf import Shelf
from headrace.store.board import Board
from headrace.store.records import Score, Snapshot, Version

MAX_WAITING = 2


@dataclass(frozen=True)
class Candidate:
    snapshot: Snapshot
    checkpoint: Checkpoint

    @property
    def env_steps(self) -> int:
        return self.checkpoint.counters.trained_steps


class Evaluations:
    """One snapshot is on offer at a time. If too many wait behind it the oldest is skipped, so never the last."""

    def __init__(self, board: Board, shelf: Shelf, metrics: Metrics) -> None:
        self._board, self._shelf, self._metrics = board, shelf, metrics
        self._queue: deque[Candidate] = deque()
        saved = found.checkpoint.counters if (found := shelf.read("best")) else None
        self.best: Best | None = None
        if saved and saved.eval_return is not None:
            self.best = Best(env_steps=saved.trained_steps, eval_return=saved.eval_return)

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
        if self.best is None or score.mean_return >= self.best.eval_return:
            scored.checkpoint.counters.eval_return = score.mean_return
            self._shelf.save("best", scored.checkpoint)
            self.best = Best(env_steps=scored.env_steps, eval_return=score.mean_return)
        return scored.env_steps, score
