"""Names the usual mistakes in what an env returns, which would otherwise surface deep inside Gymnasium."""

import numbers
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from headrace.envs.info import with_cost_in_info
from headrace.errors import ConfigError

AnyEnv = gym.Env[Any, Any]
ADDED_BY_MAKE = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


def checked(env: AnyEnv) -> AnyEnv:
    """Puts the check under the wrappers that `gym.make` adds, since they unpack what the env returns."""
    if isinstance(env, ADDED_BY_MAKE):
        env.env = checked(env.env)
        return env
    return _FirstResults(env)


class _FirstResults(gym.Wrapper[Any, Any, Any, Any]):
    _reset_checked = _step_checked = False

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        if not self._reset_checked:
            self._reset_checked = True
            self._check("reset", result, ("observation", "info"))
        return result

    def step(self, action: Any) -> Any:
        result = with_cost_in_info(self.env.step(action))
        if not self._step_checked:
            self._step_checked = True
            self._check("step", result, ("observation", "reward", "terminated", "truncated", "info"))
            reward = np.asarray(result[1])
            if reward.ndim or not isinstance(reward.item(), numbers.Real):
                raise ConfigError(f"env: step must return one number as its reward, not {result[1]!r}")
        return result

    def _check(self, method: str, result: Any, fields: tuple[str, ...]) -> None:
        if not isinstance(result, tuple | list) or len(result) != len(fields) or not isinstance(result[-1], dict):
            raise ConfigError(f"env: {method} must return ({', '.join(fields)}), where info is a dict")


TRANSPARENT = (*ADDED_BY_MAKE, _FirstResults)
"""Wrappers that leave observations as they are."""
