"""What algorithms that learn from padded sequences share."""

import torch
from torch import Tensor, nn

from headrace.algorithms.base import Algorithm, Batch


class SequenceAlgorithm(Algorithm):
    """A row of its batches is a sequence, and its loss is the sum over the steps. The updater divides by those.
    Its reports have a value per step.

    `observation`, `action`, `reward` and `discount` have an axis of steps. `valid` is 0 on the padding, and `goes_on`
    from the last step on. `next_observation` is what that step led to.
    """

    def prepare(self, windows: Batch) -> Batch:
        batch = dict(windows)
        length, terminated = batch.pop("length").unsqueeze(1), batch.pop("terminated").unsqueeze(1)
        steps = torch.arange(batch["reward"].shape[1], device=length.device)
        valid, goes_on = steps < length, steps < length - 1
        discount = self._gamma * (goes_on | (valid & ~terminated))
        reward = self.preprocessor.rewards(batch["reward"]) * valid
        return batch | {"reward": reward, "discount": discount, "valid": valid.float(), "goes_on": goes_on.float()}


def along(network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    """Its outputs at each step, and after each sequence's last."""
    rows, steps = batch["reward"].shape
    outputs = network(torch.cat([batch["observation"].flatten(0, 1), batch["next_observation"]]))
    return outputs[:-rows].unflatten(0, (rows, steps)), outputs[-rows:]


def following(values: Tensor, final: Tensor, goes_on: Tensor) -> Tensor:
    """At each step the next one's value, and at the last the `final` one."""
    return torch.where(goes_on > 0, values.roll(-1, dims=1), final.unsqueeze(1))
