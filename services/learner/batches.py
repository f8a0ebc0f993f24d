"""From raw windows to the batches that losses take. The work is done per block, off the path of each update."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from headrace.algorithms.base import Batch
from headrace.config.schema import Config
from headrace.model import Model
from headrace.services.learner.prefetch import Prefetcher
from headrace.spaces import Columns
from headrace.wire.links import Link
from headrace.wire.messages import Ticket


class Batches:
    def __init__(self, config: Config, model: Model, shards: Sequence[Link], random: np.random.Generator) -> None:
        self._config, self._model, self._random = config, model, random
        self.prefetcher = Prefetcher(config, config.layout(model.spaces), shards, random)
        self._taken = slice(0, 0)
        self._size = 0
        self._ready: Iterator[Batch] = iter(())

    def take(self, ticket: Ticket) -> tuple[Batch, None]:
        start, rows = self._taken.stop, ticket.rows
        if is_new := start + rows > self._size:
            self._raw = self.prefetcher.next_block()
            self._block = self._prepare(self._raw, ticket.progress)
            start, self._size = 0, len(self._raw["row"])
        if is_new or rows != self._taken.stop - self._taken.start:  # all at once takes half the time of one by one
            pieces = zip(*(column[start:].split(rows) for column in self._block.values()), strict=True)
            self._ready = (dict(zip(self._block, piece, strict=True)) for piece in pieces)
        self._taken = slice(start, start + rows)
        return next(self._ready), None

    def in_hand(self) -> Batch:
        """The raw windows that the last batch came from."""
        return as_tensors(self._config, self._model, self._raw)

    def prioritize(self, td_errors: Tensor) -> None:
        """Takes the errors of the last batch, with one column per critic."""
        self._raw["td_error"][self._taken] = td_errors.reshape(len(td_errors), -1).abs().mean(dim=1).cpu().numpy()

    def _prepare(self, raw: Columns, progress: float) -> Batch:
        model, replay = self._model, self._config.replay
        beta = replay.beta + (1 - replay.beta) * progress * replay.anneal_beta
        noise_shape = len(raw["row"]), model.spaces.action.width
        more: Columns = {"weight": raw["relative_priority"] ** beta}
        for name in model.algorithm.noise_columns:
            more[name] = self._random.standard_normal(noise_shape, dtype=np.float32)
        return model.algorithm.prepare(as_tensors(self._config, model, raw, more))


def as_tensors(config: Config, model: Model, windows: Columns, more: Columns | None = None) -> Batch:
    arrays = {name: windows[name] for name in (*config.layout(model.spaces), "next_observation", "length")}
    for name in ("observation", "next_observation"):
        arrays[name] = model.spaces.observations.values(windows[name])
    tensors = {
        name: torch.from_numpy(array).to(model.weights.device) for name, array in (arrays | (more or {})).items()
    }
    return tensors | {"action": tensors["action"].long()} if model.spaces.action.discrete else tensors
