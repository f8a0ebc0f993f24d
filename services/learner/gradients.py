"""The gradient of an algorithm's losses on one batch."""

import logging
from collections.abc import Hashable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from headrace.algorithms.base import Batch, Loss, LossFunction
from headrace.compiler import Program, Sweep, Unsupported, compile_function, run_together
from headrace.compiler.machine import HAS_BFLOAT16
from headrace.config.schema import LearnerSettings
from headrace.errors import ConfigError
from headrace.imports import describe_error, own_place
from headrace.model import Model
from headrace.networks import InnerLinear

log = logging.getLogger(__name__)

# Multiply-adds below which casting to bfloat16, or another thread, costs more than it saves.
BFLOAT16_MIN_WORK = 1_000_000
THREAD_MIN_WORK = 8_000_000
THREAD_MIN_ROWS = 16
WORK_PER_PIXEL = 256

Report = dict[str, Tensor]


def differentiate(model: Model, groups: tuple[str, ...], batch: Batch, batch_size: int) -> tuple[list[Tensor], Report]:
    """The gradient of these rows' share of a batch's mean loss, for each parameter of each group in turn."""
    raw = [key for key in batch if key.rpartition("/")[2] in ("observation", "next_observation")]
    batch = batch | {key: model.preprocessor.observations(batch[key]) for key in raw}
    gradients: dict[Tensor, Tensor] = {}
    report: Report = {}
    for function in dict.fromkeys(model.groups[name].loss for name in groups):
        assert function is not None
        parameters = _parameters(model, tuple(name for name in groups if model.groups[name].loss == function))
        loss, trained = _loss(function, batch), [parameter for parameter in parameters if parameter.requires_grad]
        share = (loss.rows * (batch["weight"] / batch_size)).sum()
        gradients.update(zip(trained, torch.autograd.grad(share, trained, materialize_grads=True), strict=True))
        report |= {name: value.detach() for name, value in loss.report.items()}
    return [
        gradients[each] if each in gradients else torch.zeros_like(each) for each in _parameters(model, groups)
    ], report


def _parameters(model: Model, groups: tuple[str, ...]) -> list[Tensor]:
    return [parameter for name in groups for parameter in model.groups[name].network.parameters()]


def _loss(function: LossFunction, batch: Batch) -> Loss:
    """With the mistakes of a user's own algorithm or encoder named."""
    try:
        loss = function(batch)
    except Exception as error:
        if not own_place(error):
            raise
        raise ConfigError(f"algo: {function.__name__} failed: {describe_error(error)}") from error
    if loss.rows.shape != batch["weight"].shape:
        raise ConfigError(f"algo: {function.__name__} should give one number per row, not {tuple(loss.rows.shape)}")
    return loss


class Compiled(NamedTuple):
    """With an entry for each thread."""

    shares: list[Program]
    reports: list[Report]


class GradientEngine:
    """Picks the precision and the threads that suit the model and the processor. Threads share the rows."""

    def __init__(self, model: Model, settings: LearnerSettings, batch_size: int, rows: int, cores: int) -> None:
        self._model, self._batch_size, self._compiles = model, batch_size, model.weights.is_cpu and settings.trace
        if self._compiles and settings.precision == "auto" and HAS_BFLOAT16:
            for layer in model.modules():
                if isinstance(layer, InnerLinear):
                    layer.in_bfloat16 = batch_size * layer.weight.numel() >= BFLOAT16_MIN_WORK
        work = rows * (model.trainable_size + WORK_PER_PIXEL * model.spaces.observations.pixels)
        worthwhile = min(cores, rows // THREAD_MIN_ROWS, work // THREAD_MIN_WORK)
        self.threads = (settings.threads or max(1, worthwhile)) if self._compiles else 1
        self._gradients = [torch.zeros_like(model.weights[: model.trainable_size]) for _ in range(self.threads)]
        self.gradient = self._gradients[0]
        self._compiled: dict[Hashable, Compiled | None] = {}
        self._sums: dict[tuple[str, int], Sweep] = {}

    def prepare(self, groups: tuple[str, ...], batch: Batch, alone: bool = False) -> Compiled | None:
        """For these groups and batches of this form. None where they run as they are written."""
        key = groups, batch["reward"].shape, tuple(batch), alone  # a schedule may drop a column
        if key not in self._compiled:
            self._compiled[key] = None
            try:
                if self._compiles and self._model.algorithm.can_be_compiled(batch):
                    self._compiled[key] = self._compile(groups, batch, 1 if alone else self.threads)
            except Unsupported as error:
                log.info("the loss of %s is not compiled, and so is slower: %s", " and ".join(groups), error)
        return self._compiled[key]

    def compute(self, groups: tuple[str, ...], batch: Batch, alone: bool = False) -> list[Report]:
        """Fills the slices of `groups` in `gradient`, and returns each thread's report, in the order of the rows.

        The next call overwrites both.
        """
        if not (compiled := self.prepare(groups, batch, alone)):
            gradients, report = differentiate(self._model, groups, batch, self._batch_size)
            torch._foreach_copy_(self._places(self.gradient, groups), gradients)
            return [report]
        for share in compiled.shares:
            share.bind(batch.values())
        run_together(compiled.shares)
        for name in groups if len(compiled.shares) > 1 else ():
            self._sum(name, len(compiled.shares))()
        return compiled.reports

    def _compile(self, groups: tuple[str, ...], batch: Batch, threads: int) -> Compiled:
        threads, compiled = min(threads, len(batch["weight"])), Compiled([], [])
        for thread, gradient in enumerate(self._gradients[:threads]):
            names: list[str] = []

            def share(*columns: Tensor, thread: int = thread, names: list[str] = names) -> tuple[Tensor, ...]:
                rows = {name: each.tensor_split(threads)[thread] for name, each in zip(batch, columns, strict=True)}
                gradients, report = differentiate(self._model, groups, rows, self._batch_size)
                names += report
                return *gradients, *report.values()

            places = self._places(gradient, groups)
            compiled.shares.append(program := compile_function(share, list(batch.values()), into=places))
            compiled.reports.append(dict(zip(names, program.results[len(places) :], strict=True)))
        return compiled

    def _sum(self, group: str, threads: int) -> Sweep:
        """Of the threads' gradients, into the first."""
        if (group, threads) not in self._sums:
            parts = [gradient[self._model.slices[group]] for gradient in self._gradients[:threads]]
            self._sums[group, threads] = Sweep(lambda *parts: (reduce(torch.add, parts),), parts, changed=1)
        return self._sums[group, threads]

    def _places(self, gradient: Tensor, groups: tuple[str, ...]) -> list[Tensor]:
        """Each parameter's, in a buffer that is laid out like the weights."""
        return [gradient.as_strided(p.shape, p.stride(), p.storage_offset()) for p in _parameters(self._model, groups)]
