"""Steps an env with random actions, and finds what would spoil training."""

import operator
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv
from pydantic import BaseModel

from headrace.config.schema import EnvSettings
from headrace.envs.drivers import Driver, make_driver
from headrace.errors import ConfigError
from headrace.seeds import seed_global_generators
from headrace.spaces import Array, BadValue, Spaces, WrongForm
from headrace.spaces.space import name_of

LARGE_OBSERVATION, LARGE_REWARD, WIDE_RANGE = 100, 1000, 10_000
THOROUGH_SECONDS = 5.0
STEPS_TO_COMPARE = 5
STEPS_TO_JUDGE_SMALL_VALUES = 200


class Finding(BaseModel):
    text: str
    is_error: bool = False
    cured_by: str | None = None
    """The key under `preprocess` that makes it harmless."""


class Examination(BaseModel):
    spaces: Spaces
    summary: str = ""
    steps_per_second: float = 0.0
    findings: list[Finding] = []
    info_keys: list[str] = []


@dataclass
class Evidence:
    lowest: Array
    highest: Array
    """Of each number in an observation."""
    steps: int = 0
    seconds: float = 0.0
    largest_reward: float = 0.0
    endings: list[tuple[int, bool]] = field(default_factory=list)
    """Each episode's length, and whether it terminated."""
    info_keys: set[str] = field(default_factory=set)
    error: Exception | None = None


def examine(settings: EnvSettings, thorough: bool, on_made: Callable[[Spaces], object] = id) -> Examination:
    """The quick form leaves an env's failures to the services, which tell a passing one from a lasting one."""
    with closing(make_driver(settings, 1)) as driver:
        on_made(driver.spaces)
        evidence = gather(
            driver, *((5000, THOROUGH_SECONDS) if thorough else (20 if driver.time_limit else 1000, 0.25))
        )
        findings = [
            *_bounds(driver, evidence),
            *_wrapping(driver),
            *_scales(driver, evidence),
            *_episodes(driver, evidence, thorough),
        ]
        if thorough and evidence.error:
            findings.append(_failure(evidence.error, evidence.steps))
        elif thorough and not any(finding.is_error for finding in findings) and not _repeats(driver):
            advice = "call super().reset(seed=seed) in reset, and draw random numbers from self.np_random"
            findings.append(
                Finding(text=f"the same seed gives different episodes, so runs cannot be repeated; {advice}")
            )
    summary = f"{evidence.steps} steps and {len(evidence.endings)} whole episodes with random actions"
    speed = evidence.steps / max(evidence.seconds, 1e-9)
    return Examination(
        spaces=driver.spaces,
        summary=summary,
        steps_per_second=speed,
        findings=findings,
        info_keys=sorted(evidence.info_keys),
    )


def _play(driver: Driver, seed: int) -> Iterator[tuple[Array, Any]]:
    """Each observation, with the outcome that brought it unless a reset did."""
    random, spaces = np.random.default_rng(seed), driver.spaces
    seed_global_generators(seed)
    yield driver.reset(seed), None
    while True:
        outcome = driver.step(spaces.to_env(spaces.action.uniform(1, random)))
        yield outcome.next_observation, outcome
        if driver.needs_reset:
            yield driver.reset(int(random.integers(2**31))), None


def gather(driver: Driver, most_steps: int, most_seconds: float) -> Evidence:
    observations, started, length = driver.spaces.observations, time.perf_counter(), 0
    evidence = Evidence(np.full(observations.numbers, np.inf), np.full(observations.numbers, -np.inf))
    try:
        resumed = started
        for observation, outcome in _play(driver, seed=0):
            evidence.seconds += time.perf_counter() - resumed
            numbers = observations.floats(observation)[0, : observations.numbers]
            evidence.lowest, evidence.highest = (
                np.minimum(evidence.lowest, numbers),
                np.maximum(evidence.highest, numbers),
            )
            if outcome and np.all(outcome.real):
                evidence.steps, length = evidence.steps + 1, length + 1
                evidence.info_keys.update(map(str, driver.info))
                evidence.largest_reward = max(evidence.largest_reward, float(np.abs(outcome.reward).max()))
                if np.all(outcome.ended):
                    evidence.endings.append((length, bool(np.all(outcome.terminated))))
                    length = 0
            resumed = time.perf_counter()
            if evidence.steps >= most_steps or (evidence.steps and resumed - started > most_seconds):
                break
    except (ConfigError, WrongForm) as error:
        raise (error if isinstance(error, ConfigError) else ConfigError(f"env: {error}")) from None
    except Exception as error:
        evidence.error = error
    return evidence


def _failure(error: Exception, steps: int) -> Finding:
    cause = str(error) if isinstance(error, BadValue) else f"it raised:\n{''.join(traceback.format_exception(error))}"
    return Finding(text=f"after {steps} steps, {cause.rstrip()}", is_error=True)


def _repeats(driver: Driver) -> bool:
    def start() -> list[bytes]:
        steps = zip(range(STEPS_TO_COMPARE), _play(driver, seed=0), strict=False)
        return [
            observation.tobytes() + repr(outcome and outcome.reward).encode() for _, (observation, outcome) in steps
        ]

    try:
        return start() == start()
    except Exception:  # it fails now and then, which the services bear
        return True


def _element(driver: Driver, column: int) -> str:
    leaf = next(leaf for leaf in driver.spaces.observations.leaves if column < leaf.values.stop)
    index = np.unravel_index(column - leaf.values.start, leaf.space.shape)
    return name_of(leaf.path) + "".join(f"[{position}]" for position in index)


def _bounds(driver: Driver, evidence: Evidence) -> Iterator[Finding]:
    observations = driver.spaces.observations
    for leaf in observations.leaves:
        space = reduce(operator.getitem, leaf.path, driver.observation_space)
        if isinstance(space, Box) and leaf not in observations.images:
            low, high = (bound.ravel().clip(-3e38, 3e38).astype(np.float32) for bound in (space.low, space.high))
            lowest, highest = evidence.lowest[leaf.values], evidence.highest[leaf.values]
            for index in np.flatnonzero((lowest < low) | (highest > high))[:1]:
                seen = lowest[index] if lowest[index] < low[index] else highest[index]
                yield Finding(
                    text=f"{_element(driver, leaf.values.start + index)} was {seen:.6g}, outside its space's "
                    f"[{space.low.flat[index]:.6g}, {space.high.flat[index]:.6g}]; one of the two is wrong"
                )
            if len(space.shape) == 3 and space.dtype != np.uint8 and sorted(space.shape)[1] >= 16:
                yield Finding(text=f"{name_of(leaf.path)} looks like an image, but only a Box of uint8 gets a CNN")


def _wrapping(driver: Driver) -> Iterator[Finding]:
    env = driver.env
    if isinstance(env, VectorEnv) and "autoreset_mode" not in env.metadata:
        yield Finding(text='set metadata["autoreset_mode"]; without it, the env is taken to reset on the next step')
    while env is not env.unwrapped:
        if kind := {"NormalizeObservation": "observation", "NormalizeReward": "reward"}.get(type(env).__name__):
            yield Finding(
                text=f"env: the statistics of {type(env).__name__} would differ in each process, and not be saved; "
                f"set preprocess.{kind} to normalize instead",
                is_error=kind == "observation",  # the saved policy could not be used
            )
        env = env.env
    observations = driver.spaces.observations
    if observations.space.parts and any(leaf.space.frames > 1 for leaf in observations.images):
        yield Finding(text="replay stores the stacks of a Dict or a Tuple whole, so each of their images several times")


def _scales(driver: Driver, evidence: Evidence) -> Iterator[Finding]:
    sizes = np.maximum(np.abs(evidence.lowest), np.abs(evidence.highest))
    if evidence.steps and sizes.any():
        largest, smallest = int(sizes.argmax()), int(np.where(sizes > 1e-12, sizes, np.inf).argmin())
        is_wide = evidence.steps >= STEPS_TO_JUDGE_SMALL_VALUES and sizes[largest] > WIDE_RANGE * sizes[smallest]
        if is_wide or sizes[largest] > LARGE_OBSERVATION:
            other = f", and {_element(driver, smallest)} only {sizes[smallest]:.3g}" if is_wide else ""
            text = f"{_element(driver, largest)} reaches {sizes[largest]:.3g}{other}; networks learn best near 1"
            yield Finding(text=f"{text}, so set preprocess.observation to normalize", cured_by="observation")
    if evidence.largest_reward > LARGE_REWARD:
        text = f"rewards reach {evidence.largest_reward:.3g}, a scale that slows learning"
        yield Finding(text=f"{text}, so set preprocess.reward to normalize", cured_by="reward")


def _episodes(driver: Driver, evidence: Evidence, thorough: bool) -> Iterator[Finding]:
    endings = evidence.endings
    if not driver.time_limit and not evidence.error and all(terminated and thorough for _, terminated in endings):
        seen = f"no episode {'was truncated' if endings else 'ended'} in {evidence.steps} steps"
        yield Finding(
            text=f"the env has no time limit, and {seen}; if one can go on for ever, set env.max_episode_steps"
        )
    if thorough and len(endings) >= 3 and len(set(endings)) == 1 and endings[0][1] and endings[0][0] > 1:
        yield Finding(
            text=f"every episode terminated after {endings[0][0]} steps. If that is a time limit, return it as "
            "truncated: terminated says that nothing could have followed"
        )
