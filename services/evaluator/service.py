"""The evaluator service: scores the snapshot on offer. It needs no disk, and nobody waits for it until the end."""

import math
import zlib

import numpy as np

from headrace.evaluation import Evaluator
from headrace.model import Model
from headrace.runtime import Runtime
from headrace.store.records import Control, Playing, Score, Snapshot, Version


class EvaluatorService:
    def __init__(self, runtime: Runtime, index: int | None) -> None:
        self._runtime = runtime
        runtime.claim(index)
        self._model = Model(runtime.config, runtime.join_run().spaces)
        self._evaluator = Evaluator(runtime.config, self._model, runtime.check_stop, runtime.note_env_fault)
        runtime.on_close(self._evaluator.close)
        self._scored: Version | None = None
        self._episodes = runtime.metrics.counter("evaluator_episodes", "Greedy episodes played")
        self._return = runtime.metrics.gauge("evaluator_return", "Mean return of the last snapshot")
        self._return.set(math.nan)
        runtime.update_presence(ready=True)

    def tick(self) -> str | None:
        board = self._runtime.board
        control = board.read(Control)
        if not control or control.snapshot in (None, self._scored) or not (snapshot := board.read(Snapshot)):
            return "updater"
        self._model.load_acting_weights(snapshot.weights)
        count = self._runtime.config.eval.episodes
        returns, lengths = np.array(self._play(snapshot, count)).T
        mean_return, mean_length = returns[:count].mean(), lengths[:count].mean()
        self._return.set(mean_return)
        fresh_return = returns[count:].mean() if snapshot.final else None
        board.publish(
            Score(
                snapshot=snapshot.version, mean_return=mean_return, mean_length=mean_length, fresh_return=fresh_return
            )
        )
        self._scored = snapshot.version
        return None

    def _play(self, snapshot: Snapshot, count: int) -> list[tuple[float, int]]:
        """On the fixed seeds, and then for a final one on fresh seeds. It goes on where a dead evaluator left off."""
        board, weights = self._runtime.board, zlib.crc32(snapshot.weights)
        playing = board.read(Playing, self._runtime.index)
        if not playing or playing.weights != weights or not playing.tries:
            playing = Playing(weights=weights)
        while (done := len(playing.episodes)) < count * (1 + snapshot.final):
            playing.tries += 1
            board.publish(playing, self._runtime.index)
            with self._runtime.metrics.phase("evaluate"):
                result = self._evaluator.play_one(
                    "selection" if done < count else "final", done % count, playing.tries - 1
                )
            playing.episodes.append(result)
            playing.tries = 0
            self._episodes.inc()
        board.publish(Playing(weights=weights), self._runtime.index)
        return playing.episodes[: count * (1 + snapshot.final)]
