"""Everything that the updater writes into the run's folder, and when."""

import logging
import time

from headrace.runs.checkpoints import Checkpoint
from headrace.runs.folder import Manifest, RunFolder, Summary
from headrace.runs.shelf import Shelf
from headrace.runs.status import final_summary
from headrace.runtime import Runtime
from headrace.services.updater.core import Updater
from headrace.services.updater.evaluations import Candidate, Evaluations
from headrace.services.updater.experience import Experience
from headrace.services.updater.journal import Journal
from headrace.services.updater.reports import Reports
from headrace.store.records import Snapshot

log = logging.getLogger(__name__)


class Recorder:
    def __init__(
        self,
        runtime: Runtime,
        manifest: Manifest,
        shelf: Shelf,
        updater: Updater,
        reports: Reports,
        experience: Experience,
    ) -> None:
        config = self._config = runtime.config
        self._folder, self._manifest, self._metrics = RunFolder(config.out), manifest, runtime.metrics
        self._updater, self._reports, self._experience = updater, reports, experience
        self._shelf, self._counters = shelf, updater.counters
        self.evaluations = Evaluations(runtime.board, shelf, runtime.metrics)
        self._journal = Journal(self._folder, updater.model.algorithm.reports, manifest.incarnation)
        for env_steps, row in manifest.unwritten_rows.items():
            if env_steps <= self._counters.recorded_steps:  # others will be made again
                self._journal.add(env_steps, row)
        spent = max(manifest.wall_seconds, float(self._journal.last_row.get("wall_seconds") or 0))
        self._clock_origin = runtime.started - spent
        self._saved_at, self._saved_counters = time.monotonic(), updater.counters.model_copy(deep=True)
        self._snapshots = 0
        self._final_deadline: float | None = None
        summary = final_summary(self._folder, config.steps, self._counters)
        self.finished = summary is not None and summary.eval_return is not None
        self.latest: dict[str, float] = {}
        """The last value of each column of progress.csv."""
        self._returns = runtime.metrics.gauge("return", "Mean return, as last written to progress.csv", "kind")
        if summary and summary.eval_return is not None:
            self._show({"eval_return": summary.eval_return})

    @property
    def next_milestone(self) -> int:
        """The next step count at which something is recorded."""
        periods = filter(None, (self._config.log.every, self._config.eval.every, self._config.log.snapshot_every))
        return min((self._counters.recorded_steps // period + 1) * period for period in periods)

    def record(self, env_steps: int, final: bool = False) -> None:
        """Adds a row to the journal, and whatever else has come due since the last."""
        config, model = self._config, self._updater.model
        before, self._counters.recorded_steps = self._counters.recorded_steps, env_steps
        row = {"updates": self._counters.updates, "wall_seconds": round(self._wall_seconds(), 3)}
        self._note(env_steps, row | self._experience.take_episode_means(self._counters) | self._reports.take_means())

        def passed(period: int) -> bool:
            return env_steps // period > before // period

        def checkpoint() -> Checkpoint:
            taken = self._updater.checkpoint()
            taken.counters.trained_steps = env_steps
            return taken

        if final or passed(config.log.histograms_every):
            self._journal.add_histograms(env_steps, self._reports.histograms())
        if (every := config.log.snapshot_every) and passed(every):
            with self._metrics.phase("save"):
                self._shelf.save_snapshot(env_steps // every * every, checkpoint())
        if final or passed(config.eval.every):
            self._snapshots += 1
            version = self._manifest.incarnation, self._snapshots
            snapshot = Snapshot(version=version, weights=model.dump_acting_weights(), final=final)
            self.evaluations.add(Candidate(snapshot, checkpoint()))

    @property
    def finishing(self) -> bool:
        return self.finished or self._final_deadline is not None

    def begin_finishing(self) -> None:
        self.record(self._counters.env_steps, final=True)
        self._save()
        self._final_deadline = time.monotonic() + self._config.eval.final_wait

    def tick(self) -> None:
        if self.finished:
            return
        if result := self.evaluations.collect():
            env_steps, score = result
            self._note(env_steps, {"eval_return": score.mean_return, "eval_length": score.mean_length})
            if score.fresh_return is not None:
                return self._finish(score.fresh_return)
        if self._final_deadline and time.monotonic() > self._final_deadline:
            log.warning("the last evaluation took longer than eval.final_wait, so the summary has no eval_return")
            return self._finish(None)
        self._journal.write(held=self.evaluations.pending_steps | self._final_row)
        if time.monotonic() - self._saved_at > self._config.log.checkpoint_seconds:
            self._save()

    def close(self) -> None:
        if not self.finished:
            self._save()
            self._journal.write(held=self._final_row)
        self._journal.close()

    @property
    def _final_row(self) -> set[int]:
        """It waits for its score, also across a restart."""
        return {step for step in self._journal.waiting if step >= self._config.steps}

    def _note(self, env_steps: int, values: dict[str, float]) -> None:
        self._journal.add(env_steps, values)
        self._show(values)

    def _show(self, values: dict[str, float]) -> None:
        self.latest |= values
        for kind in ("episode", "eval"):
            if f"{kind}_return" in values:
                self._returns.labels(kind).set(values[f"{kind}_return"])

    def _save(self) -> None:
        with self._metrics.phase("save"):
            self._manifest.wall_seconds, self._manifest.unwritten_rows = self._wall_seconds(), self._journal.waiting
            self._folder.write_manifest(self._manifest)
            if self._counters != self._saved_counters:
                self._shelf.save("latest", self._updater.checkpoint())
                self._saved_counters = self._counters.model_copy(deep=True)
        self._saved_at = time.monotonic()

    def _finish(self, eval_return: float | None) -> None:
        self._journal.write()
        self._save()
        counters = self._counters
        summary = Summary(
            env_steps=counters.env_steps,
            updates=counters.updates,
            reapplied_updates=counters.reapplied_updates,
            wall_seconds=round(self._manifest.wall_seconds, 3),
            eval_return=eval_return,
            best=self.evaluations.best,
        )
        self._folder.write_summary(summary)
        if eval_return is not None:
            self._show({"eval_return": eval_return})
        self.finished = True
        log.debug("finished: %s", summary.model_dump_json())

    def _wall_seconds(self) -> float:
        return time.monotonic() - self._clock_origin
