"""The settings of Mixed Policy Gradient."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headrace.config.algorithms.standard import Td3Settings
from headrace.config.section import AnyPlugin, NonNegative, Positive, PositiveCount, Share
from headrace.errors import ConfigError
from headrace.spaces import Spaces


class MpgSettings(Td3Settings):
    suits_a_gateway = False
    implementation = "headrace.algorithms.mpg:Mpg"
    divergence_advice = "shorten algo.horizon, or keep the values in algo.model bounded"

    name: str = "mpg"
    model: AnyPlugin | None = None
    """[Your equations](models.md), as an import path or `{id: ..., kwargs: ...}`."""
    horizon: Annotated[PositiveCount, Field(le=200)] = 25
    """Steps in a rollout of the model."""
    gradient: Literal["mixed", "model", "data"] = "mixed"
    """The last two are the baselines: the rollout alone, and the critic alone."""
    mix_updates: PositiveCount = 9000
    """T: the weight passes from the model to the data over this many updates, and is even at half of them."""
    mix_rate: Annotated[Share, Field(gt=0, le=0.5)] = 0.1
    """η: the higher, the more sudden that is."""
    all_actions: bool | None = None
    """Whether every action of a rollout trains the policy, and not only the first. By default only with `gradient:
    model`."""
    gamma: Share = 0.98
    clip: Positive | None = 3.0
    target_noise: NonNegative = 0.0

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if self.model is None and self.gradient != "data":
            raise ValueError("mpg needs algo.model, the import path of a torch function; see docs/models.md")
        return self

    def check_spaces(self, spaces: Spaces) -> None:
        if spaces.observation.type != "box" or spaces.observations.pixels:
            raise ConfigError("algo: mpg needs a Box of numbers as its observation, for a model to differentiate")
