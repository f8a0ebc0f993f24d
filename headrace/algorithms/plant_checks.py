"""Tries the user's model on real steps. One that cannot train a policy is refused; how wrong it is, is only told."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from headrace.algorithms.base import WARNING, Batch
from headrace.algorithms.plant import Plant
from headrace.compiler import TensorFunction, Unsupported, compile_function
from headrace.imports import describe_error

MOST_ROWS, MOST_LINES = 2000, 12
ROUNDING = 1e-3
DIVERGING = 0.01
"""The share of rollouts from which most batches would hold one."""
OUTPUTS, INPUTS = ("next observation", "reward"), ("observation", "action")


def examine_plant(plant: Plant, windows: Batch, horizon: int) -> Iterator[str]:
    windows = {name: column[:MOST_ROWS] for name, column in windows.items()}
    state, action = (windows[name].float().clone().requires_grad_() for name in INPUTS)
    outputs = _checked_call(plant, state, action)
    reaches = {name: _gradients(plant, name, out, state, action) for name, out in zip(OUTPUTS, outputs, strict=True)}
    for missing in (name for name in INPUTS if not any(name in inputs for inputs in reaches.values())):
        raise plant.fault(f"gives no gradient for the {missing}; compute with it in torch, without detach or NumPy")
    state, action = state.detach(), action.detach()
    _roll_out(plant, state, action, horizon)
    plant.is_random = not all(map(torch.equal, outputs, plant.call(state, action)))
    plant.can_be_compiled = not state.is_cpu or _compiles_truly(plant, state, action)

    yield f"Model: {plant.name}, on {len(state)} real steps. Root mean square of its one-step error:"
    following, reward = (output.detach().reshape(len(state), -1) for output in outputs)
    errors, changes = _rms(following - windows["next_observation"]), _rms(windows["next_observation"] - state)
    for index in np.sort(np.argsort(-errors / (changes + 1e-30))[:MOST_LINES]):
        place = "".join(f"[{position}]" for position in np.unravel_index(index, plant.shape))
        yield f"  observation{place}: {errors[index]:.3g}, where a real step changes it by {changes[index]:.3g}"
    real = windows["reward"][:, :1]
    yield f"  reward: {_rms(reward - real)[0]:.3g}, where a real one is {_rms(real)[0]:.3g}"
    if _rms(reward - real) > _rms(real):
        yield f"{WARNING}algo.model: its reward is further from the env's than 0 is; is its sign right?"
    paths = (f"from the {name} to the {' and the '.join(inputs)}" for name, inputs in reaches.items())
    yield f"Gradients pass {'; '.join(paths)}."
    if not plant.can_be_compiled:
        yield "It branches on values, masks by them, uses float64 or leaves torch, so it runs slowly, as it is."


def _checked_call(plant: Plant, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    try:
        result = plant.call(state, action)
    except Exception as error:
        advice = "it must be all torch, with no NumPy, and take many rows at once, with torch.where in place of if"
        raise plant.fault(f"failed: {describe_error(error)}; {advice}") from error
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise plant.fault("should return two things: (next observation, reward)")
    for name, shape, output in zip(OUTPUTS, (plant.shape, ()), result, strict=True):
        if not isinstance(output, Tensor):
            raise plant.fault(f"gives its {name} as {type(output).__name__}; only a torch tensor has a gradient")
        if output.shape != (len(state), *shape):
            raise plant.fault(f"gives its {name} in the shape {tuple(output.shape)}, not {(len(state), *shape)}")
        _require_finite(plant, f"a {name}", output, state)
    return result[0], result[1]


def _gradients(plant: Plant, name: str, output: Tensor, state: Tensor, action: Tensor) -> list[str]:
    """The inputs that it has one for."""
    reached = []
    if output.requires_grad:
        # Unequal weights, or the gradients of elements with a constant sum would cancel.
        weights = torch.linspace(1, 2, output[0].numel(), device=output.device).reshape(output.shape[1:])
        try:
            total = (output * weights).sum()
            slopes = torch.autograd.grad(total, (state, action), retain_graph=True, materialize_grads=True)
        except RuntimeError as error:
            raise plant.fault(f"has no gradient for its {name}: {describe_error(error)}") from error
        for source, slope in zip(INPUTS, slopes, strict=True):
            _require_finite(plant, f"a gradient of its {name}", slope, state)
            reached += [source] * bool(slope.any())
    if not reached:
        raise plant.fault(f"gives a {name} with no gradient; compute it in torch and smoothly, without detach or NumPy")
    return reached


def _require_finite(plant: Plant, what: str, values: Tensor, state: Tensor) -> None:
    for row in (~values.reshape(len(state), -1).isfinite().all(dim=1)).nonzero()[:1, 0]:
        seen = np.array2string(state[row].numpy(force=True), precision=4, threshold=20)
        raise plant.fault(f"gives {what} that is not finite (NaN or infinite), for the observation {seen}")


def _roll_out(plant: Plant, state: Tensor, action: Tensor, horizon: int) -> None:
    for step in range(1, horizon + 1):
        state, reward = (output.detach() for output in plant.step(state, action.roll(step, dims=0)))
        if (~(state.isfinite().all(dim=1) & reward.isfinite())).float().mean() > DIVERGING:
            raise plant.fault(
                f"gives values that are not finite (NaN or infinite) after {step} steps of a rollout; "
                "bound them, take smaller substeps, or shorten algo.horizon"
            )


def _compiles_truly(plant: Plant, state: Tensor, action: Tensor) -> bool:
    """Whether it has no counter or random draw outside torch, and its program holds for other rows too."""

    def with_gradient(state: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        inputs = state.detach().requires_grad_(), action.detach().requires_grad_()
        following, reward = plant.step(*inputs)
        return following, reward, *torch.autograd.grad(following.sum() + reward.sum(), inputs)

    def seeded(function: TensorFunction) -> tuple[Tensor, ...]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return function(state.flip(0), action.flip(0))

    try:
        compiled = seeded(compile_function(with_gradient, [state, action]))
    except Unsupported:
        return False
    once, again = seeded(with_gradient), seeded(with_gradient)
    is_close = all((ours - own).norm() <= ROUNDING * own.norm() for ours, own in zip(compiled, once, strict=True))
    return is_close and all(map(torch.equal, once, again))


def _rms(values: Tensor) -> np.ndarray:
    return values.square().mean(dim=0).sqrt().numpy(force=True)
