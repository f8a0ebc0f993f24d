"""The user's own code, named in a config by its import path."""

import importlib
import pkgutil
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace.errors import ConfigError

LIBRARIES = ("<", str(Path(__file__).parent), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def own_place(error: BaseException) -> str | None:
    """The last place in the user's own code that the error passed."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(LIBRARIES)]
    return f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else None


def describe_error(error: BaseException) -> str:
    """For one line."""
    place = own_place(error)
    return f"{type(error).__name__}: {error!s:.400}{f' ({place})' if place else ''}"


def import_module(name: str, key: str) -> ModuleType:
    """The working directory is importable. `key` is the setting to blame."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except Exception as error:
        hint = "; leave out the .py" if name.endswith(".py") else ""
        if not hint and isinstance(error, ModuleNotFoundError) and error.name == name:
            hint = f"; is {name}.py in the working directory?"
        raise ConfigError(f"{key}: importing {name} failed: {describe_error(error)}{hint}") from error


def import_object(path: str, key: str) -> Any:
    """`module:Name`, or `module.Name`."""
    module, _, name = path.rpartition(":" if ":" in path else ".")
    if name == "py":
        raise ConfigError(f"{key}: name the class or function in {path}, as in {module}:MyName")
    if not module:
        raise ConfigError(f"{key}: {path} should be an import path, as in my_module:{path}")
    import_module(module, key)
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except (AttributeError, ValueError):
        raise ConfigError(f"{key}: {module} has no {name}") from None


def path_of(thing: Any) -> str:
    """Of a class or a function, such that another process can import it."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not name:
        raise ValueError(
            "services build their own, so pass its class or a function that makes it, "
            f"with any arguments as keywords, not {thing!r:.60}"
        )
    if module == "__main__":
        main = sys.modules["__main__"]
        script = getattr(main, "__file__", None)
        module = main.__spec__.name if main.__spec__ else script and Path(script).stem
    if not module or "<" in name:
        raise ValueError(
            f"other processes cannot import {name}; define it at the top level of a .py file, not in a notebook, "
            "a lambda or a function"
        )
    return f"{module}:{name}"
