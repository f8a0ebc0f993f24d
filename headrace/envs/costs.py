"""What a step costs. Every run counts the costs that its env shows, and constrained algorithms also store them."""

from collections.abc import Callable

import numpy as np

from headrace.config.schema import Config, EnvSettings
from headrace.envs.info import Field
from headrace.envs.stepping import EnvBatch, Step
from headrace.errors import ConfigError
from headrace.seeds import SEED_RANGE
from headrace.spaces import Columns
from headrace.tally import Tally

LEAST_TRIAL_STEPS = 1000


class Costs:
    def __init__(self, config: Config, env: EnvSettings | None = None) -> None:
        """`env` is for another than the training env."""
        named, column = (env and env.cost_key) or config.env.cost_key, config.algo.cost_column
        self.field = Field(named or column or "cost", "env" if named or column else None, column or "cost")
        self.columns = (column,) if column else ()
        self._config, self.must_be_seen = config, bool(column and not named)

    def of(self, step: Step) -> Columns:
        """Empty if no env has shown one. Of a signed h, what is `paid` is 1 for a violation, and never h itself."""
        if (shown := step.info.get(self.field.key)) is None:
            return {}
        shows_cost = ~np.isnan(shown)
        values = np.where(shows_cost, shown, 0)
        paid = (values > 0).astype(np.float64) if "h" in self.columns else values
        return {"paid": paid, "shows_cost": shows_cost} | dict.fromkeys(self.columns, values)

    def are_missing(self, tally: Tally, env_steps: int) -> bool:
        """Learning from zeros would give a policy that ignores its limit, and passes for safe."""
        is_due = env_steps > self._config.replay.warmup or env_steps >= self._config.last_step()
        return self.must_be_seen and is_due and not tally.steps_that_show_cost

    def require(self, tally: Tally, env_steps: int) -> None:
        if self.are_missing(tally, env_steps):
            raise self._refusal("env", "by the end of warm-up")

    def require_of(self, envs: EnvBatch, on_step: Callable[[], object]) -> None:
        """The same for an env that is only evaluated on, in a warm-up of its own."""
        random, steps = np.random.default_rng(0), max(self._config.replay.warmup, LEAST_TRIAL_STEPS)
        for _ in range(steps if self.must_be_seen else 0):
            envs.observe(lambda: int(random.integers(SEED_RANGE)))
            on_step()
            if self.of(envs.step(envs.spaces.action.uniform(envs.count, random))):
                return
        if self.must_be_seen:
            raise self._refusal("eval.env", f"in {steps} steps with uniform actions")

    def _refusal(self, section: str, when: str) -> ConfigError:
        key = self.field.key
        return ConfigError(
            f"{section}.cost_key: {self._config.algo.name} needs a cost, but the env has shown no info[{key!r}] "
            f"{when}; set it to the key that the env uses, or to {key} itself if that appears only on rare violations"
        )
