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
    """It takes one batch per leaf of the observation space, in the space's order."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.preprocessor, self.algorithm, self._spaces = model.preprocessor, model.algorithm, model.spaces
        self.low, self.high = (nn.Buffer(torch.tensor(bound)) for bound in model.spaces.bounds)

    def forward(self, *leaves: Tensor) -> Tensor:
        spaces, columns = self._spaces, []
        given = {path: leaf for (path, _), leaf in zip(spaces.observation.leaves(), leaves, strict=True)}
        for path, space, _ in spaces.observations.leaves:
            values = given[path].reshape(-1, space.size)
            columns.append((values - torch.tensor(space.starts or space.start) if space.classes else values).float())
        action = self.algorithm.greedy(self.preprocessor.observations(torch.cat(columns, dim=1)))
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
    leaves = {name_of(place): space for place, space in spaces.observation.leaves()}
    for parameter in policy.model.parameters():
        parameter.data = parameter.data.clone()  # they are views of one buffer, which holds the critics too
    with _quietly():
        program = torch.onnx.export(
            RawPolicy(policy.model).eval(),
            tuple(torch.zeros(2, *space.shape, dtype=_input_type(space)) for space in leaves.values()),
            input_names=list(leaves),
            output_names=["action"],
            dynamic_shapes={"leaves": tuple({0: "batch"} for _ in leaves)},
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
        input_names=json.dumps(list(leaves)),
        output_names=json.dumps(["action"]),
        observation_space=spaces.observation.model_dump_json(exclude_defaults=True),
        action_space=spaces.action.model_dump_json(exclude_defaults=True),
    )
    try:
        write_atomically(path, program.model_proto.SerializeToString())
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
