"""The settings of ACER and A3C, which learn from sequences that the latest policies have played."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from headrace.config.algorithms.base import Activation, AlgoSettings, Hidden, Schedule
from headrace.config.algorithms.exploration import NoExplorationSettings
from headrace.config.section import NonNegative, Positive, PositiveCount, Share
from headrace.spaces import Layout, Spaces

LONGEST_SEQUENCE = 100_000


def _steps_or_episode(value: Any) -> Any:
    if isinstance(value, str) and value.isalpha():
        if value.lower() != "episode":
            raise ValueError(f"should be a number of steps, or episode, not {value}")
        return LONGEST_SEQUENCE
    return value


SequenceLength = Annotated[PositiveCount, Field(le=LONGEST_SEQUENCE), BeforeValidator(_steps_or_episode)]


class SequenceSettings(AlgoSettings):
    learns_from_sequences = learns_from_queue = True
    group_names = ("policy", "critic")

    exploration: NoExplorationSettings = NoExplorationSettings()
    hidden: Hidden = [64, 64]
    activation: Activation = "tanh"
    batch_size: PositiveCount = 16
    """Sequences per update."""
    n_step: SequenceLength = 16
    """The most steps in a sequence. `episode` makes each a whole episode."""
    lr_schedule: Schedule = "linear"
    entropy_weight: NonNegative = 0.01
    """Of the entropy bonus."""


class A3cSettings(SequenceSettings):
    implementation = "headrace.algorithms.a3c:A3c"
    discrete_actions = None
    ignores = ("replay.updates_per_step", "replay.prioritized", "replay.warmup", "algo.tau")

    name: str = "a3c"
    lr: Positive = 3e-3
    clip: Positive | None = 1.0
    v_trace: bool = True
    """Correct for the updates made since a sequence was played. `false` takes plain n-step returns."""
    trace_decay: Share = 1.0
    """λ, as in TD(λ): below 1, returns lean more on the critic."""
    deviation: Positive = 0.5
    """Of continuous actions at the start, where each spans [−1, 1]. It is learned."""

    @classmethod
    def usual(cls, discrete: bool) -> dict[str, Any]:
        usual: dict[str, Any] = {
            "sampler.envs": 16,
            "sampler.chunk": 256,
            "sampler.weights_every": 256,
            "preprocess.reward": "normalize",
        }
        usual |= {"replay.capacity": 100_000, "replay.warmup": 0, "eval.every": 10_000, "log.every": 5000}
        if not discrete:
            return usual | {"algo.gamma": 0.9, "algo.trace_decay": 0.9, "algo.entropy_weight": 0}
        usual |= {"algo.gamma": 0.98, "algo.n_step": 32, "algo.batch_size": 8, "algo.entropy_weight": 0.003}
        return usual | {"algo.lr": 2e-3, "algo.groups.critic.lr": 1e-2}

    def extra_columns(self, spaces: Spaces) -> Layout:
        return {"log_behaviour": ("float32", ())}


class AcerSettings(SequenceSettings):
    implementation = "headrace.algorithms.acer:Acer"
    discrete_actions = True
    ignores = ("replay.updates_per_step", "replay.prioritized")

    name: str = "acer"
    clip: Positive | None = 40.0
    tau: Annotated[Share, Field(gt=0)] = 0.01
    """How far the average policy moves each time."""
    replay_ratio: Annotated[NonNegative, Field(le=1000)] = 4.0
    """Each fresh batch is followed by a Poisson number of replayed ones with this mean, once warm-up is over."""
    truncation: Positive = 10.0
    """c: importance weights are cut at it, and the rest is made up from Q."""
    trust_region: Positive | None = 1.0
    """δ, or `null` for none."""

    @classmethod
    def usual(cls, discrete: bool) -> dict[str, Any]:
        usual: dict[str, Any] = {
            "sampler.envs": 8,
            "sampler.chunk": 128,
            "sampler.weights_every": 128,
            "preprocess.reward": "normalize",
        }
        return usual | {"replay.capacity": 50_000}

    def extra_columns(self, spaces: Spaces) -> Layout:
        return {"behaviour": ("float32", (spaces.action.n,))}
