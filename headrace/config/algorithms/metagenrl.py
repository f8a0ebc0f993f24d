"""The settings of MetaGenRL and its baselines."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from headrace.config.algorithms.base import GroupSettings, Hidden
from headrace.config.algorithms.standard import Td3Settings
from headrace.config.section import Count, NonNegative, Positive, PositiveCount, Share
from headrace.spaces import Layout, Spaces


class MetaGenRlSettings(Td3Settings):
    implementation = "headrace.algorithms.metagenrl.agent:MetaGenRl"
    group_names: ClassVar[tuple[str, ...]] = ("policy", "critic", "objective")
    group_defaults = {"policy": GroupSettings(clip=1), "objective": GroupSettings(clip=1)}
    learns_from_sequences = True
    needs_whole_batches = True
    suits_a_gateway = False
    portable_group = "objective"
    ignores = ("replay.prioritized", "learner.threads")

    name: str = "metagenrl"
    hidden: Hidden = [350, 350]
    layer_norm: bool = True
    batch_size: PositiveCount = 100
    """Windows per batch."""
    n_step: Annotated[PositiveCount, Field(le=200)] = 20
    """The most steps in a window. The critics' targets have one step."""
    saturation_penalty: NonNegative = 0.0
    objective: Literal["meta", "frozen", "reinforce", "off"] = "meta"
    """What the policy descends: the objective network as it is meta-trained, or held still (the default with
    `objective_from`); off-policy REINFORCE; or the critic, as in TD3."""
    objective_from: str | None = None
    """A run or an `objective.safetensors` that a new run takes its objective from."""
    private_objectives: bool = False
    """Each agent of a population meta-trains an objective of its own."""
    anneal_updates: Count = 10_000
    """Over which the policy's gradient passes from the critic's to the objective's, under `meta`."""
    inner_steps: Annotated[PositiveCount, Field(le=16)] = 1
    """K: the trial steps that the meta-gradient goes through, each on a batch of its own."""
    inner_lr: Positive = 1e-3
    """Their rate. A plain step takes the sum over a batch's steps, so raise it for a smaller batch."""
    inner_optimizer: Literal["plain", "adam"] = "plain"
    """`adam` starts from a copy of the policy's moments."""
    lr_warmup: Count = 0
    """Updates over which the policy's rate rises, as (25^(t/this) − 1)/24."""
    reset_chance: Share = 0.0
    """Per update, that an agent's policy, critics and their optimizers start afresh. Its replay stays."""
    trace_decay: Share = 0.97
    """λ of REINFORCE's advantages."""
    memory: Annotated[Count, Field(le=4096)] = 0
    """The units of an LSTM before the policy's layers, whose state lasts an episode; 0 for none."""

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if source := data.get("objective_from"):
            data = {"objective": "frozen"} | data | {"objective_from": str(source)}
            if data["objective"] in (False, "off", "reinforce"):
                raise ValueError("objective_from has no effect unless algo.objective is frozen or meta")
        return data | {"objective": "off"} if data.get("objective") is False else data  # YAML reads off as false

    @classmethod
    def usual(cls, discrete: bool) -> dict[str, Any]:
        return {"learner.precision": "float32"}  # bfloat16 would round away a third of V' − V

    @property
    def portable_source(self) -> str | None:
        return self.objective_from

    @property
    def shared_group(self) -> str | None:
        return None if self.private_objectives else "objective"

    def extra_columns(self, spaces: Spaces) -> Layout:
        return {"memory": ("float32", (2 * self.memory,))} if self.memory else {}
