"""The user's model of their env: called in the env's own units, and checked against real steps."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from headrace.algorithms.base import Batch
from headrace.config.section import Plugin
from headrace.errors import ConfigError
from headrace.imports import describe_error, import_object
from headrace.spaces import Spaces
from headrace.spaces.pair import scale_actions

MOST_ROWS, MOST_LINES = 2000, 12


class Plant:
    def __init__(self, recipe: Plugin, spaces: Spaces, device: torch.device) -> None:
        self._name, self._spaces = recipe.id, spaces
        self._low, self._high = (torch.tensor(bound, dtype=torch.float32, device=device) for bound in spaces.bounds)
        made = import_object(recipe.id, "algo.model")
        try:
            self._function: Any = made(**recipe.kwargs) if inspect.isclass(made) else partial(made, **recipe.kwargs)
        except Exception as error:
            raise self._fault(f"could not be made: {describe_error(error)}") from error
        if isinstance(module := made if isinstance(made, nn.Module) else self._function, nn.Module):
            module.to(device).eval().requires_grad_(False)
        self.is_random = False

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """From flat raw observations, and actions from −1 to 1, to the next observations and the raw rewards."""
        following, reward = self._call(state, action)
        return following.reshape(state.shape).to(state.dtype), reward.to(state.dtype)

    def compare(self, windows: Batch) -> Iterator[str]:
        """Refuses a model that cannot train a policy. How wrong it is, it only reports."""
        windows = {name: column[:MOST_ROWS] for name, column in windows.items()}
        state, action = (windows[name].float().clone().requires_grad_() for name in ("observation", "action"))
        outputs = dict(zip(("next observation", "reward"), self._checked_call(state, action), strict=True))
        reaches = {name: self._gradients(name, output, state, action) for name, output in outputs.items()}
        if not any("action" in inputs for inputs in reaches.values()):
            raise self._fault("gives no gradient for the action; compute with it in torch, without detach or NumPy")
        self.is_random = not all(map(torch.equal, outputs.values(), self._checked_call(state, action)))
        yield f"Model: {self._name}, on {len(state)} real steps. Root mean square of its one-step error:"
        following, reward = (output.detach().reshape(len(state), -1) for output in outputs.values())
        errors, changes = _rms(following - windows["next_observation"]), _rms(windows["next_observation"] - state)
        for index in np.sort(np.argsort(-errors / (changes + 1e-30))[:MOST_LINES]):
            place = "".join(f"[{position}]" for position in np.unravel_index(index, self._spaces.observation.shape))
            yield f"  observation{place}: {errors[index]:.3g}, where a real step changes it by {changes[index]:.3g}"
        real = windows["reward"][:, :1]
        yield f"  reward: {_rms(reward - real)[0]:.3g}, where a real one is {_rms(real)[0]:.3g}"
        paths = (f"from the {name} to the {' and the '.join(inputs)}" for name, inputs in reaches.items())
        yield f"Gradients pass {'; '.join(paths)}."

    def _call(self, state: Tensor, action: Tensor) -> Any:
        scaled = scale_actions(action, self._low, self._high).reshape(-1, *self._spaces.action.shape)
        # Copies, because the function may write into its arguments.
        return self._function(state.reshape(-1, *self._spaces.observation.shape).clone(), scaled.clone())

    def _checked_call(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        try:
            result = self._call(state, action)
        except Exception as error:
            raise self._fault(f"failed on a batch of {len(state)} rows: {describe_error(error)}") from error
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise self._fault("should return two things: (next observation, reward)")
        shapes = {"next observation": self._spaces.observation.shape, "reward": ()}
        for (name, shape), output in zip(shapes.items(), result, strict=True):
            if not isinstance(output, Tensor):
                raise self._fault(f"gives its {name} as {type(output).__name__}; only a torch tensor has a gradient")
            if output.shape != (len(state), *shape):
                raise self._fault(f"gives its {name} in the shape {tuple(output.shape)}, not {(len(state), *shape)}")
            self._require_finite(f"a {name}", output, state)
        return result[0], result[1]

    def _gradients(self, name: str, output: Tensor, state: Tensor, action: Tensor) -> list[str]:
        """The inputs that it has one for."""
        reached = []
        if output.requires_grad:
            # Unequal weights, or the gradients of elements with a constant sum would cancel.
            weights = torch.linspace(1, 2, output[0].numel(), device=output.device).reshape(output.shape[1:])
            try:
                slopes = torch.autograd.grad(
                    (output * weights).sum(), (state, action), retain_graph=True, materialize_grads=True
                )
            except RuntimeError as error:
                raise self._fault(f"has no gradient for its {name}: {describe_error(error)}") from error
            for source, slope in zip(("observation", "action"), slopes, strict=True):
                self._require_finite(f"a gradient of its {name}", slope, state)
                reached += [source] * bool(slope.any())
        if not reached:
            raise self._fault(f"gives a {name} with no gradient; compute it in torch, without detach, NumPy or steps")
        return reached

    def _require_finite(self, what: str, values: Tensor, state: Tensor) -> None:
        for row in (~values.reshape(len(state), -1).isfinite().all(dim=1)).nonzero()[:1, 0]:
            seen = np.array2string(state[row].numpy(force=True), precision=4, threshold=20)
            raise self._fault(f"gives {what} that is not finite (NaN or infinite), for the observation {seen}")

    def _fault(self, problem: str) -> ConfigError:
        return ConfigError(f"algo.model: {self._name} {problem}")


def _rms(values: Tensor) -> np.ndarray:
    return values.square().mean(dim=0).sqrt().numpy(force=True)
