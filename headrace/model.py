"""An algorithm and its preprocessing, with all their parameters in one flat buffer."""

import numpy as np
import torch
from torch import Tensor, nn

from headrace.algorithms.base import Algorithm
from headrace.choosing import Chooser
from headrace.config.algorithms import ALGORITHMS
from headrace.config.schema import Config
from headrace.errors import ConfigError
from headrace.imports import import_object
from headrace.preprocessing import Preprocessor
from headrace.seeds import derived_seed, preserving_global_generators, seed_global_generators
from headrace.spaces import Array, Columns, Spaces

CPU = torch.device("cpu")


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(f"device: torch finds {torch.cuda.device_count()} GPUs, so {setting} cannot be used")
    return device


class Model(nn.Module):
    """Every parameter is a view of `weights`, so a set of weights is one frame and a group is one slice.

    The order is preprocessing, the acting group, the other groups, then targets: samplers need only a prefix.
    """

    def __init__(self, config: Config, spaces: Spaces, device: torch.device = CPU) -> None:
        super().__init__()
        self.spaces = spaces
        self.preprocessor = Preprocessor(config.preprocess, spaces.observations, not config.algo.takes_indices)
        with torch.random.fork_rng(devices=[]), preserving_global_generators():
            seed_global_generators(derived_seed(config.seed, "weights"))  # for a user's own networks
            torch.default_generator.manual_seed(derived_seed(config.seed, "weights"))
            self.algorithm: Algorithm = import_object(config.algo.import_path, "algo")(config.algo, spaces)
        self.algorithm.preprocessor = self.preprocessor
        acting, groups = self.algorithm.acting_group, self.algorithm.groups()
        self.groups = {acting: groups[acting]} | groups

        self.to(device)
        placed = [
            self.preprocessor,
            *(g.network for g in groups.values()),
            *(g.target for g in groups.values() if g.target),
        ]
        if sorted(id(parameter) for module in placed for parameter in module.parameters()) != sorted(
            map(id, self.parameters())
        ):
            raise ConfigError(
                f"algo: each parameter of {config.algo.name} must be in just one group's network or target"
            )
        self.weights = torch.zeros(sum(parameter.numel() for parameter in self.parameters()), device=device)
        self._placed = 0
        self._place(self.preprocessor)
        self.slices = {name: self._place(group.network) for name, group in self.groups.items()}
        self.trainable_size = self._placed
        self.target_slices = {name: self._place(group.target) for name, group in self.groups.items() if group.target}
        self.acting_weights = self.weights[: self.slices[acting].stop]
        self.is_all_ours = config.algo.name in ALGORITHMS and not config.algo.encoder  # a user's code may keep state
        self._greedy = Chooser(self, self._choose_greedily)

    def _place(self, module: nn.Module) -> slice:
        start = self._placed
        for parameter in module.parameters():
            view = self.weights[self._placed : self._placed + parameter.numel()].view_as(parameter)
            parameter.data = view.copy_(parameter.data)
            self._placed += parameter.numel()
        return slice(start, self._placed)

    def state(self) -> Columns:
        """A copy of each parameter by name, so that checkpoints do not depend on the order in the buffer."""
        return {f"model/{name}": parameter.numpy(force=True).copy() for name, parameter in self.named_parameters()}

    def restore(self, state: Columns) -> None:
        for name, parameter in self.named_parameters():
            saved = state.get(f"model/{name}")
            if saved is None or saved.shape != parameter.shape:
                raise ConfigError(f"the checkpoint does not fit the network in the run's config.yaml, at {name}")
            parameter.data.copy_(torch.from_numpy(saved))

    def dump_acting_weights(self) -> bytes:
        return self.acting_weights.numpy(force=True).tobytes()

    def load_acting_weights(self, weights: bytes) -> None:
        self.acting_weights.numpy()[:] = np.frombuffer(weights, dtype=np.float32)

    def act(self, observations: Array) -> Array:
        """Greedy actions for a batch of stored observations. A recurrent policy remembers them until `forget`."""
        return self._greedy(observations)["action"]

    def forget(self) -> None:
        self._greedy.forget()

    def behaviour(self, random: np.random.Generator) -> Chooser:
        """It gives the `action` while training, and what else the algorithm stores of its choice."""
        return Chooser(self, lambda observation: self.algorithm.behave(observation, random), random)

    def _choose_greedily(self, observation: Tensor) -> dict[str, Tensor]:
        return {"action": self.algorithm.greedy(observation)}
