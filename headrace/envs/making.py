"""From the env's settings to a Gymnasium env."""

import copy
import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from headrace.config.schema import EnvSettings
from headrace.config.section import suggestion
from headrace.envs.checks import AnyEnv, checked
from headrace.errors import ConfigError


def _describe(error: Exception) -> str:
    """In one line, with the last place in the user's own code that it passed."""
    libraries = ("<", __file__, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        if str(Path.cwd()) not in sys.path:
            sys.path.insert(0, str(Path.cwd()))
        try:
            importlib.import_module(module)
        except Exception as error:
            raise ConfigError(f"env: importing {module} failed: {_describe(error)}") from error
    if name not in gym.registry:
        nearest = suggestion(name, gym.registry, otherwise="check its name.")
        raise ConfigError(
            f"env: {name} is not registered; {nearest} Name your own env with its file, as module:Name-v0"
        )
    return gym.registry[name]


@contextmanager
def _making(settings: EnvSettings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Gives the env's id and kwargs, and names what goes wrong."""
    spec = find_spec(settings.id)
    limit = {"max_episode_steps": settings.max_episode_steps} if settings.max_episode_steps else {}
    try:
        yield spec.id, copy.deepcopy(settings.kwargs) | limit
    except Exception as error:
        raise ConfigError(f"env: making {settings.id} failed: {_describe(error)}") from error


def make_env(settings: EnvSettings) -> AnyEnv:
    with _making(settings) as (name, kwargs):
        return checked(gym.make(name, **kwargs))


def make_native_envs(settings: EnvSettings, count: int) -> VectorEnv[Any, Any, Any]:
    with _making(settings) as (name, kwargs):
        return gym.make_vec(name, count, vectorization_mode="vector_entry_point", **kwargs)
