"""Every random stream of a run, derived from its seed so that no two are the same."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

SEED_RANGE = 2**31
"""Many simulators take no larger seed."""


def _sequence(seed: int, purpose: str, path: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *path))


def random_stream(seed: int, purpose: str, *path: int) -> np.random.Generator:
    """`path` is the service's index and a counter, so that a restarted service does not repeat itself."""
    return np.random.default_rng(_sequence(seed, purpose, path))


def derived_seed(seed: int, purpose: str, *path: int) -> int:
    """A seed for code that brings its own generator."""
    return int(_sequence(seed, purpose, path).generate_state(1)[0] >> 1)


def seed_global_generators(seed: int) -> None:
    """For envs that draw from `random` or `np.random` instead of their own `np_random`."""
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def preserving_global_generators() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def preserving(generator: np.random.Generator | None) -> Iterator[None]:
    state = generator.bit_generator.state if generator else {}
    try:
        yield
    finally:
        if generator:
            generator.bit_generator.state = state
