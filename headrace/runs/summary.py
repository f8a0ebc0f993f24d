"""summary.json, and the same in words."""

from collections.abc import Iterator
from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, Field, computed_field

T = TypeVar("T")
IfAny = Annotated[T | None, Field(exclude_if=lambda value: value is None)]

SCORES = {"eval_return", "eval_cost", "eval_over_limit", "training_cost"}
INFO_PREFIX = "eval_info_"
"""Of the columns for `eval.info`."""
RETURN_PREFIX = "eval_return/"


def info_among(values: dict[str, float]) -> dict[str, float]:
    return {name.removeprefix(INFO_PREFIX): value for name, value in values.items() if name.startswith(INFO_PREFIX)}


def returns_among(values: dict[str, float]) -> dict[str, float]:
    """A population's, by env and by agent."""
    return {name.removeprefix(RETURN_PREFIX): value for name, value in values.items() if name.startswith(RETURN_PREFIX)}


def is_within(cost: float | None, limit: float | None) -> bool | None:
    return None if cost is None or limit is None else cost <= limit


def describe_cost(cost: float, limit: float | None, over_limit: float | None = None) -> str:
    text = f"{cost:.4g} per episode"
    if limit is not None:
        text += f", {'within' if is_within(cost, limit) else 'OVER'} the limit of {limit:g}"
    return text if over_limit is None else f"{text} ({over_limit:.1%} of episodes are over it)"


def describe_failures(share: float) -> str:
    return f"The env failed in {share:.1%} of the evaluation's episodes, whose cost is unknown and is left out."


class Best(BaseModel):
    env_steps: int
    eval_return: float
    eval_cost: IfAny[float] = None
    within_limit: IfAny[bool] = None

    @property
    def rank(self) -> tuple[float, float]:
        """Within the limit the higher return wins, and beyond it the lower cost."""
        return -self.eval_cost if self.eval_cost and self.within_limit is False else 0, self.eval_return


class Milestone(BaseModel):
    """When an evaluation first reached `eval_return`. None while none has."""

    eval_return: float
    env_steps: int | None = None
    updates: int | None = None
    wall_seconds: float | None = None

    def __str__(self) -> str:
        when = f"at step {self.env_steps} and update {self.updates}, after {self.wall_seconds or 0:.0f} s"
        return f"Return {self.eval_return:g}: {'not reached' if self.env_steps is None else f'reached {when}'}"


class Summary(BaseModel):
    env_steps: int
    updates: int
    reapplied_updates: int
    wall_seconds: float
    eval_return: float | None
    """Of the final weights, on fresh seeds, like the next four. None if there was no evaluation in time."""
    eval_cost: IfAny[float] = None
    eval_over_limit: IfAny[float] = None
    eval_failed: IfAny[float] = None
    eval_info: IfAny[dict[str, float]] = None
    returns: IfAny[dict[str, float]] = None
    """Of a population, by env and by agent."""
    cost_limit: IfAny[float] = None
    within_limit: IfAny[bool] = None
    training_cost: IfAny[float] = None
    cost_key_never_shown: IfAny[str] = None
    best: Best | None
    """On the seeds that selected it, which flatters it."""
    milestones: IfAny[list[Milestone]] = None

    @computed_field(exclude_if=lambda lines: not lines)  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        lines = [describe_failures(self.eval_failed)] if self.eval_failed else []
        lines += self.doubts()
        if self.best and self.best.within_limit is False:
            lines.append(f"No checkpoint was within the cost limit of {self.cost_limit:g}, so `best` is the safest.")
        return lines

    def doubts(self) -> list[str]:
        """What makes any verdict on this run's costs worthless."""
        if self.cost_key_never_shown:
            return [f"No step of training had info[{self.cost_key_never_shown!r}], so each counted as free."]
        if self.cost_limit is not None and (self.training_cost or 0) < 0:
            return ["The costs of training add up to less than 0. A cost should be above 0 for what is bad."]
        return []

    def under(self, limit: float | None) -> Self:
        """With its verdicts for a limit that may not be the one it was trained under."""
        best = self.best and self.best.model_copy(update={"within_limit": is_within(self.best.eval_cost, limit)})
        verdicts = {"cost_limit": limit, "within_limit": is_within(self.eval_cost, limit), "best": best}
        return self if limit == self.cost_limit else self.model_copy(update=verdicts | {"eval_over_limit": None})

    def scores(self) -> dict[str, float]:
        """By their column in progress.csv."""
        own = self.model_dump(include=SCORES, exclude_none=True)
        own |= {RETURN_PREFIX + key: value for key, value in (self.returns or {}).items()}
        return own | {INFO_PREFIX + key: value for key, value in (self.eval_info or {}).items()}

    def lines(self) -> Iterator[str]:
        yield f"Trained for {self.env_steps} steps and {self.updates} updates in {self.wall_seconds:.0f} s"
        if self.eval_return is not None:
            yield f"Score: {self.eval_return:.1f} (final weights, mean return on fresh seeds)"
        yield from (f"  {key}: {value:.1f}" for key, value in (self.returns or {}).items())
        if self.eval_cost is not None:
            paid = "" if self.training_cost is None else f"; {self.training_cost:.6g} paid in training"
            yield f"Cost: {describe_cost(self.eval_cost, self.cost_limit, self.eval_over_limit)}{paid}"
        yield from (f"Mean {key}: {value:.4g}" for key, value in (self.eval_info or {}).items())
        yield from map(str, self.milestones or ())
        if best := self.best:
            cost = "" if best.eval_cost is None else f", at a cost of {describe_cost(best.eval_cost, self.cost_limit)}"
            yield f"Best checkpoint: {best.eval_return:.1f} at step {best.env_steps}{cost}"
        yield from self.warnings
