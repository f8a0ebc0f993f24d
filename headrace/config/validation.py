"""Turns what pydantic finds into one line that names the key."""

import reprlib
from typing import Any, TypeVar

from pydantic import ValidationError

from headrace.config.section import Section, UnknownKey
from headrace.errors import ConfigError

SectionT = TypeVar("SectionT", bound=Section)


def validate(section: type[SectionT], settings: Any, *prefix: str) -> SectionT:
    try:
        return section.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        path = [*prefix, *map(str, first["loc"])]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, UnknownKey):
            path.append(cause.key)
        if cause is not None:
            problem = str(cause)
        elif first["type"] == "missing":
            problem = "is required"
        else:
            expected = "should be a section of keys" if first["type"] == "model_type" else first["msg"]
            problem = f"{expected.removeprefix('Input ')}, but is {reprlib.repr(first['input'])}"
        raise ConfigError(f"{'.'.join(path)}: {problem}" if path else problem) from None
