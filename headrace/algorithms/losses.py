"""Pieces that several algorithms share."""

from torch import Tensor

from headrace.algorithms.base import Loss


def critic_regression(q: Tensor, target: Tensor) -> Loss:
    """Half the squared error of each critic (a column of `q`) against one target per row."""
    errors = q - target.unsqueeze(1)
    rows = 0.5 * (errors * errors).sum(dim=1)
    return Loss(rows, {"critic_loss": rows, "value": q, "td_error": errors})
