"""From the env's settings to a Gymnasium env."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation, TimeLimit, TransformObservation

from headrace.config.schema import EnvSettings
from headrace.config.section import suggestion
from headrace.envs.checks import TRANSPARENT, AnyEnv, checked
from headrace.envs.info import CostInInfo
from headrace.errors import ConfigError
from headrace.imports import describe_error, import_module, import_object

AnyVectorEnv = VectorEnv[Any, Any, Any]


class Recipe(NamedTuple):
    """An env has a plain form, a native vector form, or both. Each takes the env's kwargs."""

    plain: Callable[..., AnyEnv] | None
    native: Callable[..., AnyVectorEnv] | None
    """Also takes `num_envs`."""
    time_limit: int | None = None


def find_recipe(env_id: str) -> Recipe:
    if not env_id:
        raise ConfigError("env: this run's env is outside Headrace; `headrace eval --set eval.env=ID` plays on another")
    module, _, name = env_id.rpartition(":")
    imported = import_module(module, "env") if module else None
    if spec := gym.registry.get(name):
        native = partial(gym.make_vec, spec.id, vectorization_mode="vector_entry_point")
        plain = partial(gym.make, spec.id)
        return Recipe(
            plain if spec.entry_point else None, native if spec.vector_entry_point else None, spec.max_episode_steps
        )
    if not all(part.isidentifier() for part in name.split(".")) or not (imported or "." in name):
        nearest = suggestion(name, gym.registry, otherwise="check its name.")
        raise ConfigError(
            f"env: {name} is not registered; {nearest} Name your own env as module:Class or module:Name-v0"
        )
    make = import_object(env_id, "env")
    if not callable(make):
        raise ConfigError(f"env: {env_id} should be a class or a function that makes an env, not {make!r:.60}")
    with suppress(ValueError):  # a class written in C may have no signature
        if "num_envs" in inspect.signature(make).parameters:
            return Recipe(None, partial(_make_own_vector, make))
    return Recipe(partial(_make_unregistered, make), None)


def make_env(settings: EnvSettings, **more: Any) -> AnyEnv:
    make = find_recipe(settings.id).plain
    assert make
    with _naming_errors(settings.id):
        env = checked(make(**_kwargs(settings) | more))
    if settings.wrappers or settings.frame_stack > 1:  # they may keep an observation whose array the env reuses
        env = TransformObservation(env, copy.deepcopy, None)
    env = _wrapped(env, settings)
    return FrameStackObservation(env, settings.frame_stack) if settings.frame_stack > 1 else env


def make_native_envs(settings: EnvSettings, count: int, **more: Any) -> AnyVectorEnv:
    make = find_recipe(settings.id).native
    assert make
    if settings.frame_stack > 1:
        raise ConfigError(f"env.frame_stack: is not supported for {settings.id}, which has only a vector form")
    with _naming_errors(settings.id):
        envs = make(num_envs=count, **_kwargs(settings) | more)
    if not isinstance(envs, VectorEnv) or envs.num_envs != count:
        raise ConfigError(f"env: {settings.id} takes num_envs, so it should make a VectorEnv of that many envs")
    return _wrapped(CostInInfo(envs), settings)


def time_limit_of(env: AnyEnv) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None


def unstacked(env: AnyEnv) -> tuple[gym.Space[Any], int]:
    """The space of one frame and their number, if each observation is the one before, shifted by a frame."""
    inner = env
    while isinstance(inner, TRANSPARENT):
        inner = inner.env
    if type(inner) is FrameStackObservation and inner.padding_type == "reset" and inner.stack_size > 1:
        return inner.env.observation_space, inner.stack_size
    return env.observation_space, 1


def _make_unregistered(make: Callable[..., Any], max_episode_steps: int | None = None, **kwargs: Any) -> AnyEnv:
    env = make(**kwargs)
    if isinstance(env, VectorEnv):
        raise ConfigError("env: it makes a vector env, so it needs a parameter num_envs")
    if not isinstance(env, gym.Env):
        raise ConfigError(f"env: it should be or make a gymnasium.Env, not {type(env).__module__}.{type(env).__name__}")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise ConfigError(f"env: it needs an attribute {name}, from gymnasium.spaces")
    return TimeLimit(env, max_episode_steps) if max_episode_steps else env


def _make_own_vector(make: Callable[..., Any], **kwargs: Any) -> Any:
    try:
        inspect.signature(make).bind_partial(**{key: kwargs[key] for key in kwargs.keys() & {"max_episode_steps"}})
    except TypeError:
        raise ConfigError(
            "env.max_episode_steps: a vector env must take it as a parameter, and truncate by itself"
        ) from None
    return make(**kwargs)


def _kwargs(settings: EnvSettings) -> dict[str, Any]:
    limit = {"max_episode_steps": settings.max_episode_steps} if settings.max_episode_steps else {}
    return copy.deepcopy(settings.kwargs) | limit


def _wrapped(env: Any, settings: EnvSettings) -> Any:
    """The first wrapper is the innermost."""
    for wrapper in settings.wrappers:
        wrap = import_object(wrapper.id, "env.wrappers")
        with _naming_errors(wrapper.id):
            env = wrap(env, **copy.deepcopy(wrapper.kwargs))
        if not isinstance(env, gym.Env | VectorEnv):
            raise ConfigError(f"env.wrappers: {wrapper.id} should return an env, not {env!r:.60}")
    return env


@contextmanager
def _naming_errors(what: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"env: making {what} failed: {describe_error(error)}") from error
