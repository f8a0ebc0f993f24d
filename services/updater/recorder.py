"""Everything that the updater writes into the run's folder, and when."""

import logging
import time

from headrace.envs.costs import Costs
from headrace.groups import save_portable_group
from headrace.model import Model
from headrace.runs.checkpoints import Checkpoint
from headrace.runs.folder import Manifest, Row, RunFolder
from headrace.runs.progress import milestones_reached
from headrace.runs.shelf import Shelf
from headrace.runs.status import final_summary, is_complete
from headrace.runs.summary import Summary, info_among, is_within
from headrace.runtime import Runtime
from headrace.services.updater.core import Updater
from headrace.services.updater.evaluations import Candidate, Evaluations
from headrace.services.updater.experience import Experience
from headrace.services.updater.gauges import Gauges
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
        self.evaluations = Evaluations(runtime.board, shelf, runtime.metrics, config)
        self.journal = Journal(self._folder, updater.model.algorithm.reports, manifest.incarnation)
        for env_steps, row in manifest.unwritten_rows.items():
            if env_steps <= self._counters.recorded_steps:  # others will be made again
                self.journal.add(env_steps, row)
        spent = max(manifest.wall_seconds, float(self.journal.last_row.get("wall_seconds") or 0))
        self._clock_origin = runtime.started - spent
        self._saved_at, self._saved_counters = time.monotonic(), updater.counters.model_copy(deep=True)
        self._snapshots = 0
        self._final_deadline: float | None = None
        summary = final_summary(self._folder, config, self._counters)
        self.finished = is_complete(summary, config)
        self._gauges = Gauges(runtime.metrics, config.algo.limit)
        self.latest: Row = {}
        """The last value of each column of progress.csv."""
        if summary:
            self._show(summary.scores())
        if not self.finished and config.evaluates and (outdated := self.evaluations.outdated):
            manifest.scored_after = int(self.journal.last_row.get("env_steps", 0))
            model = Model(config, updater.model.spaces)
            model.restore(outdated.arrays)
            self._offer(model, outdated, final=False)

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
        row |= {"resets": self._counters.resets} if self._counters.resets else {}
        row |= self._experience.take_episode_means(self._counters, final) | self._reports.take_means()
        self._note(env_steps, row)

        def passed(period: int) -> bool:
            return env_steps // period > before // period

        def checkpoint() -> Checkpoint:
            taken = self._updater.checkpoint()
            taken.counters.trained_steps = env_steps
            return taken

        if final or passed(config.log.histograms_every):
            self.journal.add_histograms(env_steps, self._reports.histograms())
        if (every := config.log.snapshot_every) and passed(every):
            with self._metrics.phase("save"):
                self._shelf.save_snapshot(env_steps // every * every, checkpoint())
        if config.evaluates and (final or passed(config.eval.every)):
            self._offer(model, checkpoint(), final)

    @property
    def finishing(self) -> bool:
        return self.finished or self._final_deadline is not None

    def begin_finishing(self) -> None:
        self.record(self._counters.env_steps, final=True)
        if not self._config.evaluates:
            return self._finish({})
        self._save()
        self._final_deadline = time.monotonic() + self._config.eval.final_wait

    def tick(self) -> None:
        if self.finished:
            return
        if result := self.evaluations.collect():
            env_steps, score = result
            self._note(env_steps, score.means)
            if score.fresh_means:
                return self._finish(score.fresh_means)
        if self._final_deadline and time.monotonic() > self._final_deadline:
            log.warning("the last evaluation took longer than eval.final_wait, so the summary has no eval_return")
            return self._finish({})
        self.journal.write(held=self.evaluations.pending_steps | self._final_row)
        if time.monotonic() - self._saved_at > self._config.log.checkpoint_seconds:
            self._save()

    def close(self) -> None:
        if not self.finished:
            counters = self._counters
            if (
                not self._config.topology.samplers
                and counters.recorded_steps < self._updater.trained_steps == counters.env_steps
            ):
                self.record(counters.env_steps)  # clients may never come back
            self._save()
            self.journal.write(held=self._final_row)
        self.journal.close()

    @property
    def _final_row(self) -> set[int]:
        """It waits for its score, also across a restart."""
        last = self._config.last_step(self._counters.env_steps, self._counters.recorded_episodes[0])
        return {step for step in self.journal.waiting if step >= last}

    def _offer(self, model: Model, checkpoint: Checkpoint, final: bool) -> None:
        self._snapshots += 1
        version = self._manifest.incarnation, self._snapshots
        snapshot = Snapshot(version=version, weights=model.dump_acting_weights(), final=final)
        self.evaluations.add(Candidate(snapshot, checkpoint))

    def _note(self, env_steps: int, values: dict[str, float]) -> None:
        self.journal.add(env_steps, values)
        self._show(values)

    def _show(self, values: dict[str, float]) -> None:
        self.latest |= values
        self._gauges.show(values)

    def _save(self) -> None:
        with self._metrics.phase("save"):
            self._manifest.wall_seconds, self._manifest.unwritten_rows = self._wall_seconds(), self.journal.waiting
            self._folder.write_manifest(self._manifest)
            if self._counters != self._saved_counters:
                self._shelf.save("latest", self._updater.checkpoint())
                self._saved_counters = self._counters.model_copy(deep=True)
                save_portable_group(self._config, self._updater.model, self._folder)
        self._saved_at = time.monotonic()

    def _finish(self, scores: Row) -> None:
        self.journal.write()
        self._save()
        counters, limit = self._counters, self._config.algo.limit
        cost, tally = Costs(self._config).field, self._experience.shards.tally
        summary = Summary(
            env_steps=counters.env_steps,
            updates=counters.updates,
            reapplied_updates=counters.reapplied_updates,
            wall_seconds=round(self._manifest.wall_seconds, 3),
            eval_return=scores.get("eval_return"),
            eval_cost=scores.get("eval_cost"),
            eval_over_limit=scores.get("eval_over_limit"),
            eval_failed=scores.get("eval_failed"),
            eval_info=info_among(scores) or None,
            cost_limit=limit,
            within_limit=is_within(scores.get("eval_cost"), limit),
            training_cost=self.latest.get("training_cost"),
            cost_key_never_shown=cost.key if cost.setting and not tally.steps_that_show_cost else None,
            best=self.evaluations.best,
            milestones=milestones_reached(self._folder, self._config.eval.milestones),
        )
        self._folder.write_summary(summary)
        self._show(scores)
        self.finished = True
        log.debug("finished %s: %s", self._config.run_name, summary.model_dump_json())

    def _wall_seconds(self) -> float:
        return time.monotonic() - self._clock_origin
