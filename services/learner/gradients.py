"""The gradient of an algorithm's losses on one batch."""

from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from headrace.algorithms.base import Batch, Loss, LossFunction
from headrace.config.schema import LearnerSettings
from headrace.errors import ConfigError
from headrace.imports import describe_error, own_place
from headrace.model import Model
from headrace.networks import InnerLinear
from headrace.services.learner.tracing import TensorFunction, trace

# Multiply-adds below which casting to bfloat16, or waking another thread, costs more than it saves.
BFLOAT16_MIN_WORK = 4_000_000
THREAD_MIN_WORK = 8_000_000
THREAD_MIN_ROWS = 64


def has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class Differentiator:
    """Computes the gradient of some rows' share of the batch's mean loss, into a buffer laid out like the weights."""

    def __init__(self, model: Model, batch_size: int, traced: bool) -> None:
        self.gradient = torch.zeros_like(model.weights[: model.trainable_size])
        self._model = model
        self._batch_size = batch_size
        self._traced = traced
        self._functions: dict[Hashable, tuple[TensorFunction, list[str]]] = {}

    def prepare(self, groups: tuple[str, ...], batch: Batch) -> tuple[TensorFunction, list[str]]:
        """The function for these groups and batches of this form, and the names of what it reports."""
        key = groups, batch["reward"].shape, tuple(batch)  # a schedule may drop a column
        if key not in self._functions:
            report_names: list[str] = []
            columns = tuple(batch)

            def function(*values: Tensor) -> tuple[Tensor, ...]:
                report = self._differentiate(groups, dict(zip(columns, values, strict=True)))
                report_names[:] = report
                return tuple(report.values())

            is_traced = self._traced and self._model.algorithm.can_be_recorded(batch)
            self._functions[key] = trace(function, tuple(batch.values())) if is_traced else function, report_names
        return self._functions[key]

    def __call__(self, groups: tuple[str, ...], batch: Batch) -> dict[str, Tensor]:
        function, report_names = self.prepare(groups, batch)
        values = function(*batch.values())
        return dict(zip(report_names, values, strict=True))

    def _differentiate(self, names: tuple[str, ...], batch: Batch) -> dict[str, Tensor]:
        model = self._model
        raw = [key for key in batch if key.rpartition("/")[2] in ("observation", "next_observation")]
        batch = batch | {key: model.preprocessor.observations(batch[key]) for key in raw}
        row_weights = batch["weight"] / self._batch_size
        report: dict[str, Tensor] = {}
        for loss_function in dict.fromkeys(model.groups[name].loss for name in names):
            assert loss_function is not None
            parameters = {
                name: list(group.network.parameters())
                for name in names
                if (group := model.groups[name]).loss == loss_function
            }
            loss = self._loss(loss_function, batch)
            inputs = [parameter for members in parameters.values() for parameter in members if parameter.requires_grad]
            gradients = iter(torch.autograd.grad(loss.rows, inputs, grad_outputs=row_weights, materialize_grads=True))
            for name, members in parameters.items():
                parts = [next(gradients) if member.requires_grad else torch.zeros_like(member) for member in members]
                torch.cat([part.flatten() for part in parts], out=self.gradient[model.slices[name]])
            report |= {name: value.detach() for name, value in loss.report.items()}
        return report

    def _loss(self, function: LossFunction, batch: Batch) -> Loss:
        """With the mistakes of a user's own algorithm or encoder named."""
        try:
            loss = function(batch)
        except Exception as error:
            if not own_place(error):
                raise
            hint = "; if it branches on a tensor's values, set learner.trace to false" * self._traced
            raise ConfigError(f"algo: {function.__name__} failed: {describe_error(error)}{hint}") from error
        if loss.rows.shape != batch["weight"].shape:
            raise ConfigError(f"algo: {function.__name__} should give one number per row, not {tuple(loss.rows.shape)}")
        return loss


class GradientEngine:
    """Picks the precision and the threads that suit the model and the processor. Threads share the rows."""

    def __init__(self, model: Model, settings: LearnerSettings, batch_size: int, rows: int, cores: int) -> None:
        on_cpu = model.weights.is_cpu
        if on_cpu and settings.precision == "auto" and has_bfloat16():
            for layer in model.modules():
                if isinstance(layer, InnerLinear):
                    layer.in_bfloat16 = batch_size * layer.weight.numel() >= BFLOAT16_MIN_WORK
        worthwhile = min(cores, rows // THREAD_MIN_ROWS, rows * model.trainable_size // THREAD_MIN_WORK)
        threads = (settings.threads or max(1, worthwhile)) if on_cpu else 1
        self.threads = threads * torch.get_num_threads()
        self._workers = [Differentiator(model, batch_size, on_cpu and settings.trace) for _ in range(threads)]
        self._pool = ThreadPoolExecutor(max(1, threads - 1), initializer=partial(torch.set_flush_denormal, True))
        self.gradient = self._workers[0].gradient
        self._slices = model.slices

    def prepare(self, groups: tuple[str, ...], batch: Batch) -> None:
        """For a call to `compute` that is `alone`."""
        self._workers[0].prepare(groups, batch)

    def compute(self, groups: tuple[str, ...], batch: Batch, alone: bool = False) -> list[dict[str, Tensor]]:
        """Fills the slices of `groups` in `gradient`, and returns each thread's report, in the order of the rows."""
        first, *others = workers = self._workers[: 1 if alone else len(batch["weight"])]
        if not others:
            return [first(groups, batch)]
        pieces = [column.tensor_split(len(workers)) for column in batch.values()]
        shares = [dict(zip(batch, share, strict=True)) for share in zip(*pieces, strict=True)]
        for worker, share in zip(workers, shares, strict=True):
            worker.prepare(groups, share)  # tracing is not thread-safe
        pending = [self._pool.submit(worker, groups, share) for worker, share in zip(others, shares[1:], strict=True)]
        reports = [first(groups, shares[0]), *(future.result() for future in pending)]
        for worker in others:
            for name in groups:
                self.gradient[self._slices[name]].add_(worker.gradient[self._slices[name]])
        return reports
