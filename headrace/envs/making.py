"""From the env's settings to a vector env."""

import importlib
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from headrace.config.schema import EnvSettings
from headrace.config.section import suggestion
from headrace.errors import ConfigError
from headrace.spaces import Spaces

AnyVectorEnv = VectorEnv[Any, Any, Any]


def find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        if str(Path.cwd()) not in sys.path:
            sys.path.insert(0, str(Path.cwd()))
        try:
            importlib.import_module(module)
        except Exception as error:
            raise ConfigError(f"env: importing {module} failed: {type(error).__name__}: {error}") from error
    if name not in gym.registry:
        own = f"if your own module registers it, write module:{name}"
        raise ConfigError(f"env: {name} is not registered; {suggestion(name, gym.registry, otherwise=own)}")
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
        make_one = partial(gym.make, spec.id, **kwargs)
        return SyncVectorEnv([make_one] * count, copy=False, autoreset_mode=AutoresetMode.DISABLED)
    except Exception as error:
        raise ConfigError(f"env: making {settings.id} failed: {type(error).__name__}: {error}") from error


def spaces_of(envs: AnyVectorEnv) -> Spaces:
    return Spaces.of(envs.single_observation_space, envs.single_action_space)


def probe_spaces(settings: EnvSettings) -> Spaces:
    with closing(make_envs(settings, 1)) as envs:
        return spaces_of(envs)
