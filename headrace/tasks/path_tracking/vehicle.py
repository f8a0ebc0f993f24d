"""The equations that the env and its model share. They take numbers, arrays or tensors, in SI units."""

from collections.abc import Callable
from typing import Any

FRONT_STIFFNESS, REAR_STIFFNESS = -128915.5, -85943.6
FRONT_ARM, REAR_ARM = 1.06, 1.85
MASS, INERTIA = 1412.0, 1536.7
MOST_STEERING, MOST_ACCELERATION = 0.41888, 3.0
TARGET_SPEED, SPEED_RANGE = 20.0, (1.0, 35.0)
STEP_SECONDS = 0.1


def bicycle(steering: Any, acceleration: Any, seconds: float) -> Callable[[Any, Any, Any], tuple[Any, Any, Any]]:
    """A step of (speed, sideways speed, yaw rate) under these controls. It is stable for any length of step."""
    coupling = seconds * (FRONT_ARM * FRONT_STIFFNESS - REAR_ARM * REAR_STIFFNESS)
    sideways_grip = seconds * (FRONT_STIFFNESS + REAR_STIFFNESS) / MASS
    yaw_grip = seconds * (FRONT_ARM**2 * FRONT_STIFFNESS + REAR_ARM**2 * REAR_STIFFNESS) / INERTIA
    push = steering * (seconds * FRONT_STIFFNESS / MASS)
    twist = steering * (seconds * FRONT_ARM * FRONT_STIFFNESS / INERTIA)

    def advance(speed: Any, sideways: Any, yaw_rate: Any) -> tuple[Any, Any, Any]:
        turn = seconds * yaw_rate
        return (
            (speed + seconds * acceleration + sideways * turn).clip(*SPEED_RANGE),
            (speed * (sideways - push - speed * turn) + coupling / MASS * yaw_rate) / (speed - sideways_grip),
            (speed * (yaw_rate - twist) + coupling / INERTIA * sideways) / (speed - yaw_grip),
        )

    return advance


def reward(speed_error: Any, yaw_rate: Any, offset: Any, heading: Any, steering: Any, acceleration: Any) -> Any:
    """Of the state before a step."""
    errors = 0.01 * speed_error**2 + 0.04 * offset**2 + 0.1 * heading**2 + 0.02 * yaw_rate**2
    return -(errors + 5 * steering**2 + 0.05 * acceleration**2)
