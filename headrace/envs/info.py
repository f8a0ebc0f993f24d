"""Numbers from the `info` of a step, however the env gives them."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorWrapper

from headrace.errors import ConfigError
from headrace.spaces import Array, BadValue, Columns
from headrace.spaces.arrays import LARGEST_VALUE

SIXTH_VALUE = "cost"
"""The key under which it goes into `info`."""


class WrongInfo(ConfigError):
    """What a key holds is of no use, and will not be on a later step either."""


class Field(NamedTuple):
    key: str
    setting: str | None
    """That needs it. If none does, a value that is no number is passed over."""
    hint: str = ""


def with_cost_in_info(result: Any) -> Any:
    """Safety-Gymnasium's step has six values, with the cost third. It may also come last."""
    if not isinstance(result, tuple | list) or len(result) != 6:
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
            info["final_info"] = info.get("final_info", info) | {SIXTH_VALUE: info[SIXTH_VALUE]}
            info["final_info"].pop(f"_{SIXTH_VALUE}", None)
        return five


def read_info(fields: Sequence[Field], info: dict[str, Any]) -> dict[str, float]:
    shown = {field.key: _number(field, info[field.key]) for field in fields if field.key in info}
    return {key: value for key, value in shown.items() if value is not None}


def read_vector_info(fields: Sequence[Field], info: dict[str, Any], real: Array, ended: Array) -> Columns:
    """Where an env resets within its last step, that step's info is in `final_info`, and the rest is the reset's."""
    readings = {}
    for field in fields:
        values = _column(field, info, real & ~ended if "final_info" in info else real)
        if "final_info" in info:
            values = np.where(ended, _column(field, info["final_info"], real & ended), values)
        if not np.isnan(values).all():
            readings[field.key] = values
    return readings


def _column(field: Field, info: Any, wanted: Array) -> Array:
    values = np.full(len(wanted), np.nan)
    if not isinstance(info, dict):  # one dict per env
        for env in np.flatnonzero(wanted):
            values[env] = read_info([field], info[env] or {}).get(field.key, np.nan)
    elif field.key in info:
        given, shown = np.asarray(info[field.key]), wanted & info.get(f"_{field.key}", True)
        if given.ndim == 0 or len(given) != len(wanted):
            _refuse(field, info[field.key])
        elif given.ndim == 1 and given.dtype.kind in "biuf" and (np.abs(given[shown]) <= LARGEST_VALUE).all():
            values[shown] = given[shown]
        else:
            values[shown] = [_number(field, value) for value in given[shown]]
    return values


def _number(field: Field, value: Any) -> float | None:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if hasattr(value, "item") and np.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if not isinstance(value, numbers.Real):
        return None if value is None else _refuse(field, value)
    if abs(float(value)) <= LARGEST_VALUE:
        return float(value)
    if field.setting:
        raise BadValue(f"info[{field.key!r}] is NaN or infinite: {value}")
    return None


def _refuse(field: Field, value: Any) -> float | None:
    if field.setting:
        raise WrongInfo(
            f"{field.setting}: info[{field.key!r}] should be one number per step, not {value!r:.60}{field.hint}"
        )
    return None
