"""A model of Pendulum-v1 for `mpg`. The real mass is 1."""

import torch
from torch import Tensor


def step(observation: Tensor, action: Tensor, mass: float = 1.0) -> tuple[Tensor, Tensor]:
    cosine, sine, speed = observation.unbind(dim=1)
    angle, torque = torch.atan2(sine, cosine), action[:, 0]
    reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    speed = (speed + 0.05 * (15 * sine + 3 * torque / mass)).clamp(-8, 8)
    angle = angle + 0.05 * speed
    return torch.stack([angle.cos(), angle.sin(), speed], dim=1), reward
