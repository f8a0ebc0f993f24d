"""Numbers from the `info` of a step, however the env gives them."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.vector import VectorWrapper

from headrace.errors import ConfigError
from headrace.spaces import Array, Columns
from headrace.spaces.arrays import LARGEST_VALUE

SIXTH_VALUE = "cost"
"""The key under which it goes into `info`."""


class WrongInfo(ConfigError):
    """What a key holds is of no use, and will not be on a later step either."""


class Field(NamedTuple):
    key: str
    setting: str | None
    """That needs it. If none does, what cannot be read is passed over."""
    kind: Literal["cost", "h", "other"] = "other"


def with_cost_in_info(result: Any) -> Any:
    """Safety-Gymnasium's step has six values, with the cost third. It may also come last."""
    if not isinstance(result, (tuple, list)) or len(result) != 6:
        return result
    values = list(result)
    cost = values.pop(2 if isinstance(values[-1], dict) else 5)
    *five, info = values
    return (*five, info | {SIXTH_VALUE: cost}) if isinstance(info, dict) else result


class CostInInfo(VectorWrapper):
    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        *_, info = five = with_cost_in_info(result)
        if five is not result:  # it is of this very step in every env, whatever the autoreset mode
            info.pop(f"_{SIXTH_VALUE}", None)
            if isinstance(final := info.get("final_info"), dict):
                final.pop(SIXTH_VALUE, None)
        return five


def read_info(fields: Sequence[Field], info: dict[str, Any]) -> dict[str, float]:
    readings = {}
    for field in fields:
        if field.key in info and (number := _number(field, info[field.key])) is not None:
            readings[field.key] = number
    return readings


def read_vector_info(fields: Sequence[Field], info: dict[str, Any], real: Array, ended: Array) -> Columns:
    """Where an env resets within its last step, what is in `final_info` comes first: the rest may be the reset's."""
    readings = {}
    for field in fields:
        if isinstance(info, dict) and field.key not in info and "final_info" not in info:
            continue
        try:
            final = _column(field, info.get("final_info"), real & ended)
            values = np.where(np.isnan(final), _column(field, info, real & np.isnan(final)), final)
        except WrongInfo:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            _refuse(field, f"cannot be read from this vector env ({error})")
        else:
            if not np.isnan(values).all():
                readings[field.key] = values
    return readings


def _column(field: Field, info: Any, wanted: Array) -> Array:
    values = np.full(len(wanted), np.nan)
    if info is None or not wanted.any():
        return values
    if not isinstance(info, dict):  # one dict per env
        for env in np.flatnonzero(wanted):
            values[env] = read_info([field], info[env] or {}).get(field.key, np.nan)
    elif field.key in info:
        given, shown = np.asarray(info[field.key]), wanted & np.asarray(info.get(f"_{field.key}", True), dtype=bool)
        if given.shape[:1] != wanted.shape:
            _refuse(field, f"should have one number per env, not {info[field.key]!r:.60}{_hint(field)}")
        elif given.ndim == 1 and given.dtype.kind in "biuf" and (np.abs(given[shown]) <= LARGEST_VALUE).all():
            values[shown] = given[shown]
        else:
            values[shown] = [_number(field, value) for value in given[shown]]
    return values


def _number(field: Field, value: Any) -> float | None:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if isinstance(value, numbers.Real):
        if abs(number := float(value)) <= LARGEST_VALUE:
            return number
        if field.kind == "h" and not math.isnan(number):  # as when no obstacle is in sight
            return math.copysign(1, number)
        if field.kind != "other":  # to drop its episode, as for other bad values, would hide the worst ones
            _refuse(field, f"should be finite, but is {number}")
    elif value is not None:
        _refuse(field, f"should be one number per step, not {value!r:.60}{_hint(field)}")
    return None


def _hint(field: Field) -> str:
    return "" if field.kind == "other" else "; several costs are not supported"


def _refuse(field: Field, problem: str) -> None:
    if field.setting:
        raise WrongInfo(f"{field.setting}: info[{field.key!r}] {problem}")
