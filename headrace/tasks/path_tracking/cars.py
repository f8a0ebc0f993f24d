"""Cars on the road. Each quantity is a number for one car, or an array for many."""

import math
from typing import Any

import numpy as np

from headrace.spaces import Array
from headrace.tasks.path_tracking import vehicle
from headrace.tasks.path_tracking.vehicle import STEP_SECONDS, TARGET_SPEED

ROAD_LENGTH = 1200.0
AMPLITUDES, WAVE_NUMBERS = np.array([7.5, 2.5, -5.0]), math.tau / np.array([200, 300, 400])
SUBSTEPS = 20
PREVIEW_SECONDS = 0.2
MOST_OFFSET, MOST_HEADING, LEAST_SPEED = 3.0, math.pi / 4, 2.0


def road(x: Any) -> Any:
    return np.sin(np.multiply.outer(x, WAVE_NUMBERS)) @ AMPLITUDES


def road_heading(x: Any) -> Any:
    return np.arctan(np.cos(np.multiply.outer(x, WAVE_NUMBERS)) @ (AMPLITUDES * WAVE_NUMBERS))


def starts(random: np.random.Generator, count: int | None) -> Array:
    """A state is (speed, sideways speed, yaw rate, offset, heading, x). Offset and heading are from the road's."""
    speed, x = random.uniform(15, 25, count), random.uniform(0, 600, count)
    slip, yaw_rate, offset, heading = (random.normal(0, spread, count) for spread in (0.15, 0.3, 1, math.pi / 9))
    return np.array([speed, speed * np.tan(slip), yaw_rate, offset, heading, x])


def drive(state: Array, action: Array) -> tuple[Array, Any]:
    """The next state, and the reward."""
    speed, sideways, yaw_rate, offset, heading, x = state
    steer, accelerate = np.clip(action, -1, 1).astype(np.float64).T
    controls, seconds = (vehicle.MOST_STEERING * steer, vehicle.MOST_ACCELERATION * accelerate), STEP_SECONDS / SUBSTEPS
    reward = vehicle.reward(speed - TARGET_SPEED, yaw_rate, offset, heading, *controls)
    advance, motions = vehicle.bicycle(*controls, seconds), [(speed, sideways, yaw_rate)]
    for _ in range(SUBSTEPS):
        motions.append(advance(*motions[-1]))
    # The pose does not act back on the motion, so all its substeps are taken at once.
    speeds, slides, yaw_rates = np.array(motions[:-1]).swapaxes(0, 1)
    yaws = heading + road_heading(x) + seconds * yaw_rates.cumsum(axis=0)
    before = yaws - seconds * yaw_rates
    sines, cosines = np.sin(before), np.cos(before)
    y = offset + road(x) + seconds * (speeds * sines + slides * cosines).sum(axis=0)
    x = ROAD_LENGTH - (-x - seconds * (speeds * cosines - slides * sines).sum(axis=0)) % ROAD_LENGTH
    heading = math.pi - (math.pi - yaws[-1] + road_heading(x)) % math.tau
    return np.array([*motions[-1], y - road(x), heading, x]), reward


def observe(state: Array, previews: int) -> Array:
    speed, _, _, offset, _, x = state
    ahead = [offset + road(x) - road(x + PREVIEW_SECONDS * k * speed) for k in range(1, previews + 1)]
    return np.array([speed - TARGET_SPEED, *state[1:], *ahead], dtype=np.float32).T


def is_off_road(state: Array) -> Any:
    speed, _, _, offset, heading, _ = state
    return (np.abs(offset) > MOST_OFFSET) | (np.abs(heading) > MOST_HEADING) | (speed < LEAST_SPEED)


def describe(state: Array, lane: float | None) -> dict[str, Any]:
    speed, _, _, offset, heading, _ = state
    info = {"lateral_error": abs(offset), "heading_error": abs(heading), "speed_error": abs(speed - TARGET_SPEED)}
    return info if lane is None else info | {"cost": 1.0 * (abs(offset) > lane)}
