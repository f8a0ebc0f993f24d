"""From the env's settings to a vector env."""

import importlib
import sys
import sysconfig
import traceback
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from headrace.config.schema import EnvSettings
from headrace.config.section import suggestion
from headrace.envs.checks import checked
from headrace.errors import ConfigError
from headrace.spaces import Spaces

AnyVectorEnv = VectorEnv[Any, Any, Any]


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


def make_envs(settings: EnvSettings, count: int) -> AnyVectorEnv:
    """Uses the env's native vector form where it has one, unless a single plain env would do."""
    spec = find_spec(settings.id)
    kwargs: dict[str, Any] = dict(settings.kwargs)
    if settings.max_episode_steps:
        kwargs["max_episode_steps"] = settings.max_episode_steps
    try:
        if spec.vector_entry_point and (count > 1 or not spec.entry_point):
            return gym.make_vec(spec.id, count, vectorization_mode="vector_entry_point", **kwargs)
        # With its own resets, SyncVectorEnv would lose the final observation of an env that reuses its array.
        makers = [lambda: checked(gym.make(spec.id, **kwargs))] * count
        return SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.DISABLED)
    except Exception as error:
        raise ConfigError(f"env: making {settings.id} failed: {_describe(error)}") from error


def spaces_of(envs: AnyVectorEnv) -> Spaces:
    return Spaces.of(envs.single_observation_space, envs.single_action_space)


def probe_spaces(settings: EnvSettings) -> Spaces:
    with closing(make_envs(settings, 1)) as envs:
        return spaces_of(envs)
