"""The settings of tabular Q-learning."""

import math
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from headrace.config.algorithms.base import AlgoSettings, Schedule
from headrace.config.algorithms.exploration import EpsilonSettings
from headrace.config.section import Number, Share
from headrace.errors import ConfigError
from headrace.spaces import Spaces
from headrace.spaces.space import name_of
from headrace.system import memory_bytes

ENTRY_BYTES = 8
"""A value and a count."""
COPIES = 16
"""That a run holds at a time: in its services, the store, gradients and snapshots."""
MOST_BYTES = 250_000_000
"""It has to fit one message, and one value of the store."""


class QLearningSettings(AlgoSettings):
    implementation = "headrace.algorithms.q_learning:QLearning"
    discrete_actions = True
    group_names = ("table",)
    takes_indices = True
    ignores = tuple(
        f"algo.{key}" for key in ("hidden", "activation", "layer_norm", "encoder", "clip", "tau", "policy_period")
    )

    name: str = "q-learning"
    exploration: EpsilonSettings = EpsilonSettings()
    lr: Annotated[Share, Field(gt=0)] = 0.2
    """The share of its TD error by which each row moves its entry."""
    lr_schedule: Schedule = "linear"
    lr_floor: Share = 0.005
    initial_value: Number = 0.0
    """Of each entry. Above the true values, it draws the policy to what it has not tried."""

    @model_validator(mode="after")
    def _has_one_rate(self) -> Self:
        if self.groups:
            raise ValueError("groups: the table has no optimizer; set algo.lr")
        return self

    @classmethod
    def usual(cls, discrete: bool) -> dict[str, Any]:
        return {"steps": 100_000, "replay.updates_per_step": 0.25}

    def check_spaces(self, spaces: Spaces) -> None:
        observations = spaces.observations
        for leaf in (leaf for leaf in observations.leaves if not leaf.space.classes):
            raise ConfigError(
                f"algo: q-learning needs Discrete or MultiDiscrete observations, but {name_of(leaf.path)} is neither; "
                "declare it as one if it holds whole numbers, or use dqn"
            )
        entries = math.prod(observations.classes.tolist()) * spaces.action.n
        if (size := entries * ENTRY_BYTES) > (room := min(MOST_BYTES, memory_bytes() // COPIES)):
            raise ConfigError(
                f"algo: q-learning's table would have {Decimal(entries):.3g} entries and take "
                f"{Decimal(size) / 10**9:.3g} GB of memory, but may take {room / 1e9:.3g} GB; use dqn"
            )
