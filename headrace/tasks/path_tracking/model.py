"""A model for `mpg` that is wrong on purpose: one coarse step, a straight road, and a push to the side."""

import math

import torch
from torch import Tensor

from headrace.tasks.path_tracking import vehicle
from headrace.tasks.path_tracking.vehicle import STEP_SECONDS, TARGET_SPEED


def step(observation: Tensor, action: Tensor, bias: float = 0.5, noise: float = 0.01) -> tuple[Tensor, Tensor]:
    """Each step moves the car N(`bias`, `noise`²) metres to the left."""
    speed_error, sideways, yaw_rate, offset, heading, distance, *previews = observation.unbind(dim=1)
    steer, accelerate = action.unbind(dim=1)
    controls = vehicle.MOST_STEERING * steer, vehicle.MOST_ACCELERATION * accelerate
    reward = vehicle.reward(speed_error, yaw_rate, offset, heading, *controls)
    speed, sine, cosine = speed_error + TARGET_SPEED, heading.sin(), heading.cos()
    next_speed, *next_motion = vehicle.bicycle(*controls, STEP_SECONDS)(speed, sideways, yaw_rate)
    offset = offset + STEP_SECONDS * (speed * sine + sideways * cosine) + (bias + noise * torch.randn_like(offset))
    distance = distance + STEP_SECONDS * (speed * cosine - sideways * sine)
    heading = math.pi - (math.pi - heading - STEP_SECONDS * yaw_rate) % math.tau
    columns = next_speed - TARGET_SPEED, *next_motion, offset, heading, distance, *[offset] * len(previews)
    return torch.stack(columns, dim=1), reward
