"""Every message that crosses a socket. Each request has one reply.

sampler → replay    AddRows → Added
gateway → replay    AddRows → Added, and AskReceipts → Receipts
learner → replay    SampleRows or SampleSequences → Sampled
learner → updater   Gradient → Ticket
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, FiniteFloat

from headrace.spaces import Columns, Layout

Id = Annotated[int, Field(ge=0, lt=2**63)]


class BadMessage(ValueError):
    """Truncated, wrongly shaped or meant for another run. The receiver drops it and counts it."""


class AddRows(BaseModel):
    """Arrays: a chunk of steps, in order per env, and the totals of the episodes that end in it.

    A gateway adds each row's `RECEIPTS`, and the `CUTS`: envs whose newest step has turned out to be their last.
    """

    kind: Literal["add_rows"] = "add_rows"
    sender: Annotated[Id, Field(ge=1)]
    """New each time a sampler starts."""
    sequence: Annotated[Id, Field(ge=1)]


class Added(BaseModel):
    kind: Literal["added"] = "added"


class AskReceipts(BaseModel):
    kind: Literal["ask_receipts"] = "ask_receipts"


class Receipts(BaseModel):
    """Arrays: the last `seq` that the shard has stored of each `client`."""

    kind: Literal["receipts"] = "receipts"


class SampleRows(BaseModel):
    """Arrays: `row` and `td_error` of rows sampled earlier, to set their priorities."""

    kind: Literal["sample_rows"] = "sample_rows"
    rows: Id
    n_step: Annotated[int, Field(ge=1, le=1000)]
    seed: Id


class SampleSequences(BaseModel):
    kind: Literal["sample_sequences"] = "sample_sequences"
    rows: Id
    fresh: bool
    """From the queue, which may hold fewer. Otherwise each is any of those that are stored."""
    seed: Id


class Sampled(BaseModel):
    """Arrays: one n-step window, or one padded sequence, per row."""

    kind: Literal["sampled"] = "sampled"
    mass: Annotated[FiniteFloat, Field(ge=0)]
    """The shard's rows or sequences, or the sum of their priorities."""
    least_priority: Annotated[float, Field(ge=0)]


class Ticket(BaseModel):
    """Asks for one gradient. Arrays: `weights`."""

    kind: Literal["ticket"] = "ticket"
    incarnation: Id
    number: Id
    version: Id
    """The updates that the weights have had."""
    groups: tuple[str, ...]
    rows: Annotated[Id, Field(ge=1)]
    progress: Annotated[float, Field(ge=0, le=1)]
    """How far along the schedules are, from 0 to 1."""
    report: bool
    fresh: bool = False
    """The rows are sequences from the queue."""


class Gradient(BaseModel):
    """Answers `ticket`, if any, and asks for the next. Arrays: `gradient`, and samples for histograms."""

    kind: Literal["gradient"] = "gradient"
    learner: Id
    ticket: Ticket | None = None
    steps: Id | None = None
    """In its sequences, if its rows are those. With 0 it found none, and its gradient means nothing."""
    report: dict[str, float] = Field(default_factory=dict)


class Refused(BaseModel):
    """The reply to any request that was dropped, so that its sender does not try for ever."""

    kind: Literal["refused"] = "refused"
    reason: str


Body = Refused | AddRows | Added | AskReceipts | Receipts | SampleRows | SampleSequences | Sampled | Ticket | Gradient
BodyT = TypeVar("BodyT", bound=Body)


@dataclass(frozen=True)
class Message:
    body: Body
    arrays: Columns = field(default_factory=dict)
    agent: int = 0
    """Of a population, whose rows, weights or gradient it holds."""

    def body_as(self, kind: type[BodyT]) -> BodyT:
        if not isinstance(self.body, kind):
            raise BadMessage(f"expected {kind.__name__}, not {type(self.body).__name__}")
        return self.body

    def columns(self, layout: Layout, rows: int | None = None) -> Columns:
        """The arrays that `layout` names, checked against it and for one common length."""
        for name, (dtype, shape) in layout.items():
            array = self.arrays.get(name)
            if array is None or not array.ndim:
                raise BadMessage(f"{name} is missing")
            rows = len(array) if rows is None else rows
            if array.dtype != dtype or array.shape != (rows, *shape):
                raise BadMessage(f"{name} is {array.dtype}{array.shape}, not {dtype}{(rows, *shape)}")
        return {name: self.arrays[name] for name in layout}


EPISODES: Layout = {"episode_return": ("float64", ()), "episode_length": ("int64", ()), "episode_cost": ("float64", ())}
RECEIPTS: Layout = {"client": ("int64", ()), "seq": ("int64", ())}
"""The client is 0 for a row that has none."""
CUTS: Layout = {"cut": ("int32", ())}
SUMMED = ("reward", "cost")
"""The columns of which a window holds every step's value."""
HISTOGRAM_SAMPLES = ("actions", "values")
TD_ERRORS: Layout = {"row": ("int64", ()), "td_error": ("float32", ())}


def chunk_layout(stored: Layout) -> Layout:
    return stored | {
        "next_observation": stored["observation"],
        "env": ("int32", ()),
        "ended": ("bool", ()),
        "discounted_return": ("float64", ()),
        "paid": ("float64", ()),
        "shows_cost": ("bool", ()),
    }


def window_layout(stored: Layout, n_step: int) -> Layout:
    """It has `length` steps. `terminated` and `next_observation` are those of the last."""
    return stored | {
        **{name: ("float32", (n_step,)) for name in SUMMED if name in stored},
        "length": ("int32", ()),
        "next_observation": stored["observation"],
        "row": ("int64", ()),
        "priority": ("float32", ()),
    }


def sequence_layout(stored: Layout, steps: int) -> Layout:
    """Past its `length` a sequence repeats its last step. `terminated` and `next_observation` are that step's."""
    ending: Layout = {"terminated": ("bool", ()), "length": ("int32", ()), "next_observation": stored["observation"]}
    return {name: (dtype, (steps, *shape)) for name, (dtype, shape) in stored.items()} | ending
