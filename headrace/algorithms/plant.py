"""The user's model of their env, called in the env's own units."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from headrace.config.section import Plugin
from headrace.errors import ConfigError
from headrace.imports import describe_error, import_object
from headrace.spaces import Spaces
from headrace.spaces.pair import scale_actions


class Plant:
    is_random = False
    can_be_compiled = True
    """`examine_plant` finds out both."""

    def __init__(self, recipe: Plugin, spaces: Spaces, device: torch.device) -> None:
        self.name, self.shape, self._action_shape = recipe.id, spaces.observation.shape, spaces.action.shape
        self._low, self._high = (torch.tensor(bound, dtype=torch.float32, device=device) for bound in spaces.bounds)
        made = import_object(recipe.id, "algo.model")
        try:
            self._function: Any = made(**recipe.kwargs) if inspect.isclass(made) else partial(made, **recipe.kwargs)
        except Exception as error:
            raise self.fault(f"could not be made: {describe_error(error)}") from error
        if isinstance(module := made if isinstance(made, nn.Module) else self._function, nn.Module):
            module.to(device).eval().requires_grad_(False)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """From flat raw observations, and actions from −1 to 1, to the next observations and the raw rewards."""
        following, reward = self.call(state, action)
        return following.reshape(state.shape).to(state.dtype), reward.to(state.dtype)

    def call(self, state: Tensor, action: Tensor) -> Any:
        scaled = scale_actions(action, self._low, self._high).reshape(-1, *self._action_shape)
        # Copies, because the function may write into its arguments.
        return self._function(state.reshape(-1, *self.shape).clone(), scaled.clone())

    def fault(self, problem: str) -> ConfigError:
        return ConfigError(f"algo.model: {self.name} {problem}")
