"""What the steps of a window add up to."""

import torch
from torch import Tensor


def n_step_return(rewards: Tensor, length: Tensor, terminated: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The discounted sum of the first `length` rewards of each row, and the discount on the value after them.

    Only a termination zeroes that discount: a time limit or the end of the stored steps is bootstrapped through.
    """
    offsets = torch.arange(rewards.shape[1], device=rewards.device)
    inside = offsets < length.unsqueeze(1)
    return (rewards * inside * gamma**offsets).sum(dim=1), gamma**length * ~terminated


def even_value(total: float, length: float, terminating: float, gamma: float) -> float:
    """The value at the start of episodes that pay `total` evenly. Those not `terminating` are bootstrapped through."""
    tail = gamma**length
    return total / length / (1 - gamma) * (1 - tail) / (1 - (1 - terminating) * tail)
