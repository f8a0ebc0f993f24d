"""The evaluator service: scores the snapshot on offer. It needs no disk, and nobody waits for it until the end."""

import math
import zlib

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
        played = self._play(snapshot, count)
        means = played.fixed.means()
        self._return.set(means["eval_return"])
        board.publish(Score(snapshot=snapshot.version, means=means, fresh_means=played.fresh.means() or None))
        self._scored = snapshot.version
        return None

    def _play(self, snapshot: Snapshot, count: int) -> Playing:
        """On the fixed seeds, and then for a final one on fresh seeds. It goes on where a dead evaluator left off."""
        runtime = self._runtime
        task = zlib.crc32(snapshot.weights + f"{runtime.config.eval} {runtime.config.algo.limit}".encode())
        playing = runtime.board.read(Playing, runtime.index)
        if not playing or playing.task != task or not playing.tries:
            playing = Playing(task=task)
        while playing.episodes < count * (1 + snapshot.final):
            playing.tries += 1
            runtime.board.publish(playing, runtime.index)
            is_fresh, number = divmod(playing.episodes, count)
            with runtime.metrics.phase("evaluate"):
                episode = self._evaluator.play_one("final" if is_fresh else "selection", number, playing.tries - 1)
            (playing.fresh if is_fresh else playing.fixed).add(episode)
            playing.episodes, playing.tries = playing.episodes + 1, 0
            self._episodes.inc()
        runtime.board.publish(playing, runtime.index)
        return playing
