"""The base of every settings class, and the kinds of number that they share."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Count = Annotated[int, Field(ge=0, lt=2**62), BeforeValidator(_number)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**62), BeforeValidator(_number)]
Number = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]


USUAL_NAMES = {
    "learning_rate": "lr",
    "net_arch": "hidden",
    "buffer_size": "capacity",
    "learning_starts": "warmup",
    "total_timesteps": "steps",
}
"""What other libraries call our keys."""


def suggestion(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about an unknown name: the nearest known one, else `otherwise`, else all of them."""
    names = {name.lower(): name for name in known}
    if USUAL_NAMES.get(word) in names:
        return f"did you mean {USUAL_NAMES[word]}?"
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {names[nearest[0]]}?"
    return otherwise or f"choose from {', '.join(names.values())}"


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
        return data
