"""One agent at the updater: reads how far its samplers are, says which updates are owed, and publishes."""

import json
import logging
import math
from contextlib import suppress

from headrace.config.identity import identity
from headrace.config.loading import check_spaces
from headrace.envs.costs import Costs
from headrace.envs.drivers import probe_spaces
from headrace.model import Model, choose_device
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf
from headrace.runtime import Runtime, Stopped
from headrace.services.updater.core import Updater
from headrace.services.updater.dispatch import Dispatcher
from headrace.services.updater.experience import Experience
from headrace.services.updater.inheritance import inherit
from headrace.services.updater.recorder import Recorder
from headrace.spaces import Spaces
from headrace.store.records import Control, PolicyWeights, RunInfo, Shards

log = logging.getLogger(__name__)

BURST_UPDATES = 64


class Agent:
    """A run has one, unless it is a population."""

    def __init__(self, runtime: Runtime, spaces: Spaces | None, idle_learners: list[int]) -> None:
        """Without `spaces` it makes the env, to learn them."""
        self._runtime = runtime
        config, board, metrics = runtime.config, runtime.board, runtime.metrics
        self._folder = folder = RunFolder(config.out)
        runtime.on_close(folder.lock("updater").close)
        device, spaces = choose_device(config.device), spaces or probe_spaces(config.env)
        check_spaces(config, spaces)
        model = Model(config, spaces, device)
        folder.check(config)
        runtime.claim(0)  # the lock does not stop an updater that has another folder
        shelf = Shelf(folder)
        if saved := shelf.resume():
            log.info(
                "%sresuming at step %d, update %d",
                f"agent {runtime.agent}: " * (runtime.agent_count > 1),
                saved.counters.env_steps,
                saved.counters.updates,
            )
        elif folder.exists():
            log.info("the run has no checkpoint, so it learns from its first weights again, on the steps that it has")
        inherited = inherit(config, model) if not saved else {}  # before `begin`, so that a mistake leaves no run
        self._manifest = manifest = folder.begin(config, spaces)
        self.updater = updater = Updater(config, model, manifest.schedule_steps, saved)
        if (config.init_from or config.algo.portable_source) and not saved:
            updater.inherit(inherited)
            shelf.save("latest", updater.checkpoint())  # from here on, the other runs' weights are not needed
        self.dispatcher = Dispatcher(config, updater, manifest.incarnation, metrics, idle_learners)
        self._experience = Experience(board, config)
        self.recorder = Recorder(runtime, manifest, shelf, updater, self.dispatcher.reports, self._experience)
        runtime.on_close(self._close)
        self.allowed = self.burst_end = 0
        """How many updates it may have before it looks again, and after how many it wants to."""
        # Short enough that samplers hear of progress before they have used up their slack.
        ratio = config.replay.updates_per_step
        self._burst = max(1, int(min(BURST_UPDATES, ratio * config.replay.slack / 4))) if ratio else BURST_UPDATES
        self._control: Control | None = None
        self._costs = Costs(config)

        counters = updater.counters
        self._last_step = config.last_step(counters.env_steps, counters.recorded_episodes[0])
        self._released_steps = counters.env_steps if config.replay.train_every == 1 else counters.trained_steps
        """Those that updates may be made for."""
        self._episodes = counters.recorded_episodes[0]
        metrics.gauge("env_steps", "Steps stored, over all shards").set_function(lambda: counters.env_steps)
        metrics.gauge("updates", "Updates applied").set_function(lambda: counters.updates)
        reapplied = metrics.gauge("reapplied_updates", "Gradients applied again, which `updates` leaves out")
        reapplied.set_function(lambda: counters.reapplied_updates)
        metrics.gauge("updates_owed", "For the steps that are stored").set_function(lambda: self._updates_owed)
        metrics.gauge("update_ratio", "Updates per env step after warm-up, so far").set_function(
            lambda: counters.updates / max(1, counters.env_steps - config.replay.warmup)
        )
        metrics.gauge("target_steps", "The env steps at which the run ends").set(config.steps or math.inf)
        metrics.gauge("finished", "1 once the summary is written").set_function(lambda: self.recorder.finished)
        board.forget_earlier_runs()
        board.publish(
            RunInfo(
                id=manifest.id,
                identity=json.dumps(identity(config)),
                spaces=spaces,
                schedule_steps=manifest.schedule_steps,
                shards=config.topology.shards,
                earlier_shards=manifest.shards,
                inheriting_shards=0 if counters.env_steps else manifest.shards_at_creation,
            )
        )

    def look(self) -> str | None:
        """Records what has come due, or sets `allowed`, or else says whom it is waiting for."""
        self.allowed = self.burst_end = 0
        if self.recorder.finishing:
            return "finish" if self.recorder.finished else "evaluator"
        return self._advance()

    @property
    def _updates_owed(self) -> int:
        return self.updater.limiter.updates_owed(self.updater.counters.updates, self._released_steps)

    def _advance(self) -> str | None:
        updater, counters = self.updater, self.updater.counters
        flushed = counters.env_steps >= self._last_step and self._all_flushed()  # before the count, which is then final
        if not self._count_experience():
            return "replay"
        self._costs.require(self._experience.shards.tally, counters.env_steps)
        # Updates stop at each milestone, so that what is recorded there does not depend on timing.
        milestone, steps = self.recorder.next_milestone, self._last_step
        stop_at = milestone if milestone < steps and not updater.limiter.free_running else counters.env_steps
        trained = min(updater.trained_steps, stop_at)
        if milestone <= trained < steps:
            self.recorder.record(trained)
        elif flushed and trained == counters.env_steps and not self._updates_owed:
            self.dispatcher.abandon_rounds()
            self.recorder.begin_finishing()
        elif counters.updates < (allowed := updater.limiter.updates_allowed(min(self._released_steps, stop_at))):
            self.allowed, self.burst_end = allowed, min(allowed, counters.updates + self._burst)
        else:
            return "sampler"
        return None

    def _count_experience(self) -> bool:
        experience, counters = self._experience, self.updater.counters
        if not experience.refresh():
            return False
        shards = experience.shards
        if shards.env_steps < counters.env_steps:
            log.warning("replay has %d of %d steps; collecting the rest again", shards.env_steps, counters.env_steps)
        if shards.env_steps != counters.env_steps:
            self.updater.adopt(experience.moments())
            self.updater.adapt(shards.tally)
        if self._manifest.shards != len(shards):
            self._manifest.shards = len(shards)
            self._folder.write_manifest(self._manifest)
        self._release(shards)
        counters.env_steps, counters.replay_size = shards.env_steps, shards.size
        return True

    def _release(self, shards: Shards) -> None:
        config, steps, tally = self._runtime.config, shards.env_steps, shards.tally
        self._last_step = min(self._last_step, config.last_step(steps, tally.episodes))
        every, before = 1 if steps >= self._last_step else config.replay.train_every, self._released_steps
        if every != "episode":
            self._released_steps = steps // every * every
        elif tally.episodes != self._episodes:
            self._released_steps, self._episodes = steps, tally.episodes
        held = before == self._released_steps < steps
        queued = sum(shard.queued for shard in shards)
        self.updater.limiter.note(queued, self.dispatcher.under_way, tally.episodes, held)

    def _all_flushed(self) -> bool:
        board = self._runtime.board
        senders = (*board.services("sampler").values(), *board.services("gateway").values())
        return all(sender.flushed_for >= self._last_step for sender in senders if sender.ready)

    def publish(self) -> Control:
        updater, recorder, board = self.updater, self.recorder, self._runtime.board
        updates, env_steps, owed = updater.counters.updates, updater.counters.env_steps, self._updates_owed
        policy = self._manifest.incarnation, updates, updater.steps_in_statistics
        control = Control(
            steps=self._last_step,
            episodes=self._runtime.config.episodes,
            env_steps=env_steps,
            updates_owed=owed,
            # With nothing to do, the updater must be waiting for steps, as for the rest of an episode.
            sample_below=max(updater.limiter.sample_below(updates), 0 if owed else env_steps + 1),
            updates=updates,
            trained_steps=updater.trained_steps,
            policy=policy,
            snapshot=recorder.evaluations.on_offer,
            latest=recorder.latest,
            finishing=recorder.finishing,
            finished=recorder.finished,
        )
        if control != self._control:
            with self._runtime.metrics.phase("publish"):
                if self._control is None or policy != self._control.policy:
                    board.publish(PolicyWeights(version=policy, weights=updater.model.dump_acting_weights()))
                board.publish(control)
            self._control = control
        return control

    def _close(self) -> None:
        try:
            with suppress(Stopped):  # the store is down
                if not self.recorder.finishing:
                    self._count_experience()
        finally:
            self.recorder.close()
