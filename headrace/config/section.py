"""The base of every settings class, and the kinds of number that they share."""

import difflib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import to_jsonable_python

from headrace.imports import path_of


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Count = Annotated[int, Field(ge=0, lt=2**62), BeforeValidator(_number)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**62), BeforeValidator(_number)]
Number = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Port = Annotated[Count, Field(le=65535)]
Share = Annotated[Number, Field(ge=0, le=1)]


USUAL_NAMES = {
    "learning_rate": "lr",
    "net_arch": "hidden",
    "buffer_size": "capacity",
    "learning_starts": "warmup",
    "total_timesteps": "steps",
    "activation_fn": "activation",
    "features_extractor_class": "encoder",
    "n_envs": "envs",
    "n_stack": "frame_stack",
    "epsilon": "exploration",
    "a2c": "a3c",
}
"""What other libraries call our keys."""
MISPLACED = {"learning_rate": "algo.lr", "max_episode_steps": "env.max_episode_steps", "gamma": "algo.gamma"}
MISPLACED |= {"cost_limit": "algo.cost_limit"}


def as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def one_cost(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        raise ValueError("several costs are not supported; have the env weigh them into one")
    return value


def suggestion(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about an unknown name: the nearest known one, else `otherwise`, else all of them."""
    names = {name.lower(): name for name in known}
    if USUAL_NAMES.get(word) in names:
        return f"did you mean {USUAL_NAMES[word]}?"
    if "algo" in names and word in MISPLACED:
        return f"did you mean {MISPLACED[word]}?"
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {names[nearest[0]]}?"
    return otherwise or (f"choose from {', '.join(names.values())}" if names else "this section takes none")


class UnknownKey(ValueError):
    def __init__(self, key: str, known: Iterable[str]) -> None:
        super().__init__(f"unknown key; {suggestion(key, known)}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if data is None:  # a heading whose lines are all commented out
            return {}
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise UnknownKey(str(key), cls.model_fields)
            return {key: value.lower() if cls._is_choice(key, value) else value for key, value in data.items()}
        return data

    @classmethod
    def _is_choice(cls, key: str, value: Any) -> bool:
        return isinstance(value, str) and get_origin(cls.model_fields[key].annotation) is Literal


def _plain_data(value: Any) -> Any:
    """It is saved with the run and read by other processes, so a tuple or an array becomes a list."""
    _check_keys(value)
    return to_jsonable_python({} if value is None else value, fallback=_as_list)


def _check_keys(value: Any) -> None:
    if isinstance(value, Mapping):
        for key in (key for key in value if not isinstance(key, str)):
            raise ValueError(f"the key {key!r} would arrive as text; use a list, or text as keys")
    for inner in value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ():
        _check_keys(inner)


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"should be plain data, such as numbers, text and lists, not {value!r:.60}")
    return value.tolist()


Kwargs = Annotated[dict[str, Any], BeforeValidator(_plain_data)]


def as_recipe(value: Any) -> Any:
    """`id` and `kwargs`, from just an id, or from a class, function or `functools.partial` given in Python."""
    if isinstance(value, partial) and not value.args:
        return {"id": path_of(value.func), "kwargs": value.keywords}
    if isinstance(value, Mapping):
        return value if isinstance(value.get("id", ""), str) else {**value, "id": path_of(value["id"])}
    is_data = isinstance(value, str | int | float | list | BaseModel | None)
    return {"id": value} if isinstance(value, str) else value if is_data else {"id": path_of(value)}


class Plugin(Section):
    """A class or function of the user's."""

    id: Annotated[str, Field(min_length=1)]
    kwargs: Kwargs = {}


AnyPlugin = Annotated[Plugin, BeforeValidator(as_recipe)]
