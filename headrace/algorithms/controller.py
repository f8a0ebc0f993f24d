"""A PID controller on the measured cost of training episodes (after Stooke et al. 2020, arXiv 2007.03964)."""

import torch
from torch import nn

from headrace.config.algorithms.constrained import ControllerSettings
from headrace.tally import Tally

SHRINK, GROW, LEAST_SHARE = 0.5, 1.2, 0.02
PLAIN_EVIDENCE = 3
"""So many crashes make a round, however few episodes they came in."""


class Controller(nn.Module):
    """Its `output` is a logarithm and its error is relative, so it needs no tuning to the scale of costs or rewards.

    Its state is in untrained parameters, which travel and are saved with the weights.
    """

    def __init__(self, settings: ControllerSettings, limit: float, start: float, bounds: tuple[float, float]) -> None:
        super().__init__()
        self._settings, self._aim, self._bounds = settings, limit * (1 - settings.margin), bounds
        self.output, self.integral, self.share = _state(start), _state(start), _state(1)
        self.error, self.overshoots = _state(0), _state(0)
        self.steps_per_cost = _state(0)
        """1 ÷ what a step may cost."""

    def follow(self, recent: Tally, total: Tally, updates: int) -> bool:
        """Makes a round, once the policy has had time to answer the last and there are enough episodes to judge by."""
        settings = self._settings
        step_cost = (
            total.squared_cost / total.absolute_cost if total.absolute_cost else 0.0
        )  # of a typical step that has any
        unit = self._aim or step_cost or 1.0
        if updates < settings.period or not recent.episodes:
            return False
        variance = step_cost / (recent.episodes * unit)  # of the error, if costs came at random
        if variance > settings.clip and recent.episode_cost < PLAIN_EVIDENCE * step_cost:
            return False  # a single crash would be clipped, and so count for less than it is
        error, last = (
            _clip((recent.episode_cost / recent.episodes - self._aim) / unit, -1, settings.clip),
            float(self.error),
        )
        gain = settings.ki * self._next_share(error * last < 0, variance)
        integral = _clip(float(self.integral) + gain * error, *self._bounds)
        output = integral + gain * (settings.kp * error + settings.kd * max(0, error - last))
        self.output.fill_(_clip(output, *self._bounds))
        self.integral.fill_(integral)
        self.error.fill_(error)
        self.steps_per_cost.fill_(recent.length / recent.episodes / unit)
        return True

    def _next_share(self, overshot: bool, variance: float) -> float:
        """How strongly the cost answers differs a hundredfold between tasks, so the gain shrinks on each overshoot."""
        self.overshoots.add_(overshot)
        # Where costs are rare, most overshoots are chance. There it shrinks no faster than in a running mean.
        least = max(LEAST_SHARE, min(1, variance) / (1 + float(self.overshoots) / 2))
        return float(self.share.mul_(SHRINK if overshot else GROW).clamp_(least, 1))


def _state(value: float) -> nn.Parameter:
    return nn.Parameter(torch.tensor([float(value)]), requires_grad=False)


def _clip(value: float, low: float, high: float) -> float:
    return min(high, max(low, value))
