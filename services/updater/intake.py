"""The limiter of algorithms that use each sequence once: the queue's length sets the pace, in place of a ratio."""

from headrace.config.schema import Config
from headrace.runs.checkpoints import Counters
from headrace.seeds import random_stream


class Intake:
    """It cannot deadlock: samplers pause only while a whole batch is waiting."""

    free_running = True
    """Every step counts as trained, since it is never owed a fixed number of updates."""

    def __init__(self, config: Config, counters: Counters) -> None:
        self._config, self._counters, self._batch_size = config, counters, config.algo.batch_size
        self._replay_ratio: float = getattr(config.algo, "replay_ratio", 0)
        self._queued = self._under_way = 0
        self._episodes = 0.0

    def note(self, queued: int, under_way: list[bool], episodes: float = 0, held: bool = False) -> None:
        """`under_way` says of each open round whether it is fresh. Those may not have taken their sequences yet.

        While steps are `held` for `replay.train_every`, new sequences do not count.
        """
        queued = max(0, queued - sum(under_way) * self._batch_size)
        self._queued, self._under_way = min(queued, self._queued) if held else queued, len(under_way)
        self._episodes = episodes

    def start_update(self) -> bool | None:
        """Whether it is fresh. None if there is nothing for one."""
        if self._counters.replays_owed:
            self._counters.replays_owed -= 1
            return False
        if self._queued < self._batch_size:
            return None
        self._queued -= self._batch_size
        if self._replay_ratio and self._counters.env_steps > self._config.replay.warmup:
            self._counters.fresh_batches += 1
            random = random_stream(self._config.seed, "replays", self._counters.fresh_batches)
            self._counters.replays_owed += int(random.poisson(self._replay_ratio))
        return True

    def updates_owed(self, updates: int, env_steps: int) -> int:
        """Those that could start now, or have."""
        return self._under_way + self._counters.replays_owed + self._queued // self._batch_size

    def updates_allowed(self, env_steps: int) -> int:
        return self._counters.updates + self.updates_owed(self._counters.updates, env_steps)

    def steps_trained(self, updates: int, env_steps: int) -> int:
        return env_steps

    def sample_below(self, updates: int) -> int:
        """Enough for the sequences that a batch lacks, at their likely length."""
        stride = min(self._config.algo.n_step, max(1, int(self._counters.env_steps // max(1, self._episodes))))
        return self._counters.env_steps + max(0, (self._batch_size - self._queued) * stride + self._config.replay.slack)
