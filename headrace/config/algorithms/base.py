"""The settings that all algorithms have, and what services without torch need to know of one."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from headrace.config.algorithms.exploration import ExplorationSettings
from headrace.config.section import AnyPlugin, NonNegative, Positive, PositiveCount, Section, Share, suggestion
from headrace.spaces import Layout, Spaces

Schedule = Literal["constant", "linear"]
Activation = Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh"]
Hidden = Annotated[list[PositiveCount], Field(max_length=64)]
CostColumn = Literal["cost", "h"] | None


class GroupSettings(Section):
    """Overrides for one parameter group. What is left out comes from the algorithm's settings."""

    lr: Positive | None = None
    lr_schedule: Schedule | None = None
    clip: Positive | None = None
    weight_decay: NonNegative | None = None


class AlgoSettings(Section):
    """`algo: sac` is short for its `name`; see [algorithms.md](algorithms.md)."""

    implementation: ClassVar[str]
    discrete_actions: ClassVar[bool | None]
    """None if it takes both kinds."""
    group_names: ClassVar[tuple[str, ...]]
    group_defaults: ClassVar[dict[str, GroupSettings]] = {}
    """For groups whose rate or clip does not follow the algorithm's."""
    learns_from_sequences: ClassVar[bool] = False
    """The rows of its batches are sequences of up to `n_step` steps."""
    learns_from_queue: ClassVar[bool] = False
    """Each of those is used once while it is fresh."""
    needs_whole_batches: ClassVar[bool] = False
    """A row's loss depends on the other rows, so neither learners nor threads can share them."""
    portable_group: ClassVar[str | None] = None
    """One that fits any spaces, and so is also saved as a file of its own."""
    takes_indices: ClassVar[bool] = False
    """It gets each class of an observation as one number, and not one-hot."""
    suits_a_gateway: ClassVar[bool] = True
    ignores: ClassVar[tuple[str, ...]] = ()
    """Keys of any section that have no effect on it."""
    divergence_advice: ClassVar[str] = "scale the observations and rewards with preprocess"
    cost_column: ClassVar[CostColumn] = None
    """What it reads from the env's `info`, and stores with each step."""

    name: str
    """Or the import path of [your own](own-env.md#your-own-algorithm). By default `sac` or `dqn`, to suit the
    actions."""
    hidden: Hidden = [256, 256]
    """Widths of the hidden layers."""
    activation: Activation = "relu"
    """After each hidden layer."""
    layer_norm: bool = False
    """LayerNorm before each activation."""
    encoder: AnyPlugin | None = None
    """[Your own](own-env.md#your-own-encoder), as an import path or `{id: ..., kwargs: ...}`."""
    batch_size: PositiveCount = 256
    """Rows per update, however many learners share them."""
    gamma: Share = 0.99
    """The discount."""
    n_step: Annotated[PositiveCount, Field(le=1000)] = 1
    """Rewards per target."""
    lr: Positive = 1e-3
    """Adam's rate."""
    lr_schedule: Schedule = "constant"
    """`linear` falls to `lr_floor` × the rate over `schedule_steps`."""
    lr_floor: Share = 0.1
    """That share."""
    clip: Positive | None = None
    """The largest gradient norm, per group."""
    tau: Annotated[Share, Field(gt=0)] = 0.005
    """How far a target network moves each time."""
    policy_period: PositiveCount = 1
    """The policy trains on every this many updates. TD3's and DDPG's targets move then."""
    groups: dict[str, GroupSettings] = {}
    """`lr`, `lr_schedule`, `clip` and AdamW's `weight_decay` for one parameter group, as in
    `{critic: {lr: 3e-3}}`."""
    exploration: ExplorationSettings

    @property
    def import_path(self) -> str:
        """Of the `Algorithm` class."""
        return self.name if ":" in self.name else self.implementation

    @property
    def limit(self) -> float | None:
        """On the mean of an episode's total cost."""
        return getattr(self, "cost_limit", None)

    @property
    def portable_source(self) -> str | None:
        """A run or a file that a new run takes its `portable_group` from."""
        return None

    @property
    def shared_group(self) -> str | None:
        """That the agents of a population train together."""
        return None

    @classmethod
    def usual(cls, discrete: bool) -> dict[str, Any]:
        """Defaults of its own for keys of any section, for this kind of action."""
        return {}

    def check_spaces(self, spaces: Spaces) -> None:
        """Refuses what else it cannot take, beyond the wrong kind of action."""

    def extra_columns(self, spaces: Spaces) -> Layout:
        """What it stores of a step, beyond what every algorithm does."""
        return {self.cost_column: ("float32", ())} if self.cost_column else {}

    def of_group(self, name: str) -> GroupSettings:
        """With nothing left out, but for a `clip` or a `weight_decay` that it has none of."""
        shared = GroupSettings(lr=self.lr, lr_schedule=self.lr_schedule, clip=self.clip)
        layers = shared, self.group_defaults.get(name), self.groups.get(name)
        return GroupSettings(**{key: value for layer in layers for key, value in layer or () if value is not None})

    @model_validator(mode="after")
    def _known_groups_only(self) -> Self:
        for name in self.groups.keys() - self.group_names:
            raise ValueError(f"groups.{name} is no group of {self.name}; {suggestion(name, self.group_names)}")
        return self
