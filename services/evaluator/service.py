"""The evaluator service: scores the snapshot on offer. It needs no disk, and nobody waits for it until the end."""

import math

from headrace.evaluation import Evaluator
from headrace.model import Model
from headrace.runtime import Runtime
from headrace.store.records import Control, Score, Snapshot, Version


class EvaluatorService:
    def __init__(self, runtime: Runtime, index: int | None) -> None:
        self._runtime = runtime
        runtime.claim(index)
        self._model = Model(runtime.config, runtime.join_run().spaces)
        self._evaluator = Evaluator(
            runtime.config, self._model, runtime.check_stop, lambda: runtime.metrics.drop("env_fault")
        )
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
        mean_return, mean_length = self._play("selection")
        self._return.set(mean_return)
        fresh_return = self._play("final")[0] if snapshot.final else None
        board.publish(
            Score(
                snapshot=snapshot.version, mean_return=mean_return, mean_length=mean_length, fresh_return=fresh_return
            )
        )
        self._scored = snapshot.version
        return None

    def _play(self, seeds: str) -> tuple[float, float]:
        with self._runtime.metrics.phase("evaluate"):
            episodes = self._evaluator.play(self._runtime.config.eval.episodes, seeds)
        self._episodes.inc(len(episodes.returns))
        return episodes.returns.mean(), episodes.lengths.mean()
