"""A policy as an ONNX file: preprocessing, the acting network and the action's bounds."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import onnxscript  # noqa: F401  torch's exporter needs it, and would miss it only half way
import torch
from torch import Tensor, nn

from headrace.config.schema import Config
from headrace.errors import ConfigError
from headrace.imports import describe_error
from headrace.model import Model
from headrace.policy import Policy
from headrace.runs.disk import write_atomically
from headrace.spaces import Space
from headrace.spaces.pair import scale_actions
from headrace.spaces.space import name_of

OPSET = 18


class RawPolicy(nn.Module):
    """It takes one batch per leaf of the observation space, in the space's order, and then any memory."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.preprocessor, self.algorithm, self._spaces = model.preprocessor, model.algorithm, model.spaces
        self.low, self.high = (nn.Buffer(torch.tensor(bound)) for bound in model.spaces.bounds)

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if not self.algorithm.memory_size:
            return self._action(self._observation(inputs))
        features, memory = self.algorithm.recall(self._observation(inputs[:-1]), inputs[-1])
        return self._action(features), memory

    def _observation(self, leaves: tuple[Tensor, ...]) -> Tensor:
        spaces, columns = self._spaces, []
        given = {path: leaf for (path, _), leaf in zip(spaces.observation.leaves(), leaves, strict=True)}
        for path, space, _ in spaces.observations.leaves:
            values = given[path].reshape(-1, space.size)
            columns.append((values - torch.tensor(space.starts or space.start) if space.classes else values).float())
        return self.preprocessor.observations(torch.cat(columns, dim=1))

    def _action(self, observation: Tensor) -> Tensor:
        spaces, action = self._spaces, self.algorithm.greedy(observation)
        if spaces.action.discrete:
            return action + spaces.action.start
        scaled = scale_actions(action.double(), self.low, self.high)
        return scaled.to(getattr(torch, spaces.action.dtype)).reshape(-1, *spaces.action.shape)


def _input_type(space: Space) -> torch.dtype:
    return torch.int64 if space.classes else torch.uint8 if space.dtype == "uint8" else torch.float32


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter writes hundreds of lines about a network that it cannot take."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = describe_error(error.__cause__ or error)
        raise ConfigError(f"ONNX cannot hold this network, as when it branches on a tensor's values: {cause}") from None
    finally:
        logging.disable(logging.NOTSET)


def write_onnx(policy: Policy, config: Config, path: Path) -> None:
    spaces = policy.model.spaces
    leaves, outputs = spaces.observation.leaves(), ["action"]
    inputs = {name_of(place): torch.zeros(2, *space.shape, dtype=_input_type(space)) for place, space in leaves}
    if size := policy.model.algorithm.memory_size:
        inputs["memory"], outputs = torch.zeros(2, size), ["action", "next_memory"]
    for parameter in policy.model.parameters():
        parameter.data = parameter.data.clone()  # they are views of one buffer, which holds the critics too
    with _quietly():
        program = torch.onnx.export(
            RawPolicy(policy.model).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes={"inputs": tuple({0: "batch"} for _ in inputs)},
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold this machine's paths
    program.model.metadata_props.update(
        env=config.env_name,
        algo=config.algo.name,
        env_steps=str(policy.env_steps),
        input_names=json.dumps(list(inputs)),
        output_names=json.dumps(outputs),
        observation_space=spaces.observation.model_dump_json(exclude_defaults=True),
        action_space=spaces.action.model_dump_json(exclude_defaults=True),
    )
    try:
        write_atomically(path, program.model_proto.SerializeToString())
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
