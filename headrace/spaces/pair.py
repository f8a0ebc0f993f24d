"""An env's observation and action spaces together."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces as gym_spaces
from pydantic import BaseModel

from headrace.spaces.arrays import Array, Layout
from headrace.spaces.observations import Observations
from headrace.spaces.space import Space


class Spaces(BaseModel, frozen=True):
    """Inside Headrace observations are flat, continuous actions span [−1, 1] and discrete values count from 0."""

    observation: Space
    action: Space

    @classmethod
    def of(cls, observation: gym_spaces.Space[Any], action: gym_spaces.Space[Any], frames: int = 1) -> Self:
        """With `frames` above 1, `observation` is the space of one frame."""
        described = Space.of_observations(observation)
        return cls(observation=described.stacked(frames) if frames > 1 else described, action=Space.of_actions(action))

    def __eq__(self, other: object) -> bool:
        """pydantic's would compare what is cached too."""
        return isinstance(other, Spaces) and (self.observation, self.action) == (other.observation, other.action)

    def matches(self, other: "Spaces") -> bool:
        return self.observation.matches(other.observation) and self.action.matches(other.action)

    @cached_property
    def observations(self) -> Observations:
        return Observations(self.observation)

    @cached_property
    def layout(self) -> Layout:
        """The columns of a step, for every algorithm."""
        action = self.action
        return {
            "observation": (self.observations.dtype, self.observations.shape),
            "action": ("int32", ()) if action.discrete else ("float32", (action.width,)),
            "reward": ("float32", ()),
            "terminated": ("bool", ()),
        }

    @cached_property
    def stored_layout(self) -> Layout:
        """As replay keeps them: of a stacked Box only the newest frame, and whether it is its episode's `first`."""
        if (frames := self.observation.frames) == 1:
            return self.layout
        frame = self.observations.dtype, (self.observation.size // frames,)
        return self.layout | {"observation": frame, "first": ("bool", ())}

    def newest_frame(self, observations: Array) -> Array:
        frames = self.observation.frames
        return observations if frames == 1 else observations[:, -(self.observation.size // frames) :]

    def to_env(self, actions: Array) -> Array:
        """A batch of actions as the env takes them."""
        space = self.action
        if space.discrete:
            return np.add(actions, space.start, dtype=np.int64)
        low, high = self.bounds
        return scale_actions(actions.astype(np.float64), low, high).astype(space.dtype).reshape(-1, *space.shape)

    def from_env(self, actions: Array) -> Array:
        """The reverse, for flat continuous actions. One whose bounds are equal has the value 0 there."""
        low, high = self.bounds
        return (2 * actions - low - high) / np.where(high > low, high - low, 1)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return np.array(self.action.low), np.array(self.action.high)


def scale_actions(actions: Any, low: Any, high: Any) -> Any:
    """From [−1, 1] to the env's bounds, for arrays or tensors."""
    return (low + (actions + 1) / 2 * (high - low)).clip(max=high)
