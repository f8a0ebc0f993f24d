"""What the steps of a window add up to."""

import torch
from torch import Tensor, nn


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


def backward_sum(terms: Tensor, factors: Tensor) -> Tensor:
    """xₜ = termₜ + factorₜ·xₜ₊₁ along each row, with 0 after its end. Each pass doubles the steps that it spans."""
    span = 1
    while span < terms.shape[1]:
        terms = terms + factors * nn.functional.pad(terms[:, span:], (0, span))
        factors = factors * nn.functional.pad(factors[:, span:], (0, span))
        span *= 2
    return terms
