"""Pieces that several algorithms share."""

import torch
from torch import Tensor

from headrace.algorithms.base import Loss


def n_step_return(rewards: Tensor, length: Tensor, terminated: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The discounted sum of the first `length` rewards of each row, and the discount on the value after them.

    Only a termination zeroes that discount: a time limit or the end of the stored steps is bootstrapped through.
    """
    offsets = torch.arange(rewards.shape[1], device=rewards.device)
    inside = offsets < length.unsqueeze(1)
    return (rewards * inside * gamma**offsets).sum(dim=1), gamma**length * ~terminated


def critic_regression(q: Tensor, target: Tensor) -> Loss:
    """Half the squared error of each critic (a column of `q`) against one target per row."""
    errors = q - target.unsqueeze(1)
    rows = 0.5 * (errors * errors).sum(dim=1)
    return Loss(rows, {"critic_loss": rows, "value": q, "td_error": errors})
