"""Operations in terms of simpler ones, so that they join their neighbours' formulas.

Each takes the arguments of the ATen operation of its name, and returns NotImplemented to leave it to torch. torch's own
table of these takes over a second to load.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

MOST_CHOICES = 64
"""For `index_select`, whose work here is the choices times the indices."""

DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}


def decomposes(function: Callable[..., Any]) -> Callable[..., Any]:
    DECOMPOSITIONS[function.__name__.removesuffix("_")] = function
    return function


def _places(like: Tensor, dim: int) -> Tensor:
    """0, 1, … along that axis."""
    return torch.arange(like.shape[dim]).view(-1, *[1] * (like.ndim - 1 - dim % like.ndim))


def _pick(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """It compares each index with each place, so none can lead outside the tensor. One that is no place gives NaN."""
    picked = torch.where(index == _places(x, dim), x, 0).sum(dim, keepdim=True)
    return torch.where((index < 0) | (index >= x.shape[dim]), math.nan, picked)


def _first(values: Tensor, best: Tensor, dim: int, keepdim: bool) -> Tensor:
    is_best = (values == best) | (values != values)
    return torch.where(is_best, _places(values, dim), values.shape[dim]).amin(dim, keepdim)


# Arithmetic


@decomposes
def add(one: Tensor, other: Any, alpha: float = 1) -> Tensor:
    return one + other * alpha


@decomposes
def sub(one: Tensor, other: Any, alpha: float = 1) -> Tensor:
    return one - other * alpha


@decomposes
def rsub(one: Tensor, other: Any, alpha: float = 1) -> Tensor:
    return (-one if alpha == 1 else one * -alpha) + other


@decomposes
def lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    return start + (end - start) * weight


@decomposes
def zero(x: Tensor) -> Tensor:
    return torch.zeros_like(x)


@decomposes
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return torch.where(mask, value, x)


@decomposes
def clamp_min(x: Tensor, least: Any) -> Tensor:
    return x.clamp(min=least)


@decomposes
def clamp_max(x: Tensor, most: Any) -> Tensor:
    return x.clamp(max=most)


@decomposes
def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.maximum(torch.as_tensor(min))
    return x if max is None else x.minimum(torch.as_tensor(max))


@decomposes
def pow_(x: Any, exponent: Any) -> Tensor:
    powers: dict[float, Callable[[], Tensor]] = {1: x.clone, 2: lambda: x * x, 3: lambda: x * x * x, 0.5: x.sqrt}
    return NotImplemented if isinstance(exponent, Tensor) or exponent not in powers else powers[exponent]()


@decomposes
def remainder(x: Tensor, divisor: Any) -> Tensor:
    rest = x.fmod(divisor)
    return torch.where(rest.sign() * divisor < 0, rest + divisor, rest)


@decomposes
def sgn(x: Tensor) -> Tensor:
    return x.sign()


@decomposes
def logical_and(one: Tensor, other: Tensor) -> Tensor:
    return one.bool().minimum(other.bool())


@decomposes
def logical_or(one: Tensor, other: Tensor) -> Tensor:
    return one.bool().maximum(other.bool())


@decomposes
def logical_not(x: Tensor) -> Tensor:
    return x == 0


@decomposes
def bitwise_and(one: Tensor, other: Any) -> Tensor:
    return one.logical_and(other) if one.dtype == getattr(other, "dtype", None) == torch.bool else NotImplemented


@decomposes
def bitwise_or(one: Tensor, other: Any) -> Tensor:
    return one.logical_or(other) if one.dtype == getattr(other, "dtype", None) == torch.bool else NotImplemented


@decomposes
def bitwise_not(x: Tensor) -> Tensor:
    return x == 0 if x.dtype == torch.bool else NotImplemented


# Layers and losses


@decomposes
def addmm(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    return NotImplemented if scales else left.mm(right) + bias


@decomposes
def mv(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector).sum(1)


@decomposes
def convolution(x: Tensor, *others: Any) -> Tensor:
    return torch.ops.aten.convolution(_channels_last(x), *others) if _is_in_a_slow_layout(x) else NotImplemented


@decomposes
def convolution_backward(gradient: Tensor, x: Tensor, *others: Any) -> Any:
    if not _is_in_a_slow_layout(x):
        return NotImplemented
    return torch.ops.aten.convolution_backward(_channels_last(gradient), _channels_last(x), *others)


def _is_in_a_slow_layout(x: Tensor) -> bool:
    return x.ndim == 4 and not x.is_contiguous(memory_format=torch.channels_last)


def _channels_last(x: Tensor) -> Tensor:
    """oneDNN is then up to four times as fast."""
    return x.contiguous(memory_format=torch.channels_last)


@decomposes
def relu(x: Tensor) -> Tensor:
    return x.clamp(min=0)


@decomposes
def threshold_backward(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return torch.where(x <= threshold, 0.0, gradient)


@decomposes
def tanh_backward(gradient: Tensor, output: Tensor) -> Tensor:
    return gradient * (1 - output * output)


@decomposes
def sigmoid(x: Tensor) -> Tensor:
    return (1 + (-x).exp()).reciprocal()


@decomposes
def sigmoid_backward(gradient: Tensor, output: Tensor) -> Tensor:
    return gradient * output * (1 - output)


@decomposes
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return torch.where(x * beta > threshold, x, (x * beta).exp().log1p() / beta)


@decomposes
def softplus_backward(gradient: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return torch.where(x * beta > threshold, gradient, gradient * (x * beta).sigmoid())


@decomposes
def elu(x: Tensor, *scales: float) -> Tensor:
    return NotImplemented if scales else torch.where(x > 0, x, x.expm1())


@decomposes
def elu_backward(gradient: Tensor, alpha: float, scale: float, inner: float, is_result: bool, x: Tensor) -> Tensor:
    is_plain = (alpha, scale, inner, is_result) == (1, 1, 1, False)
    return torch.where(x > 0, gradient, gradient * x.exp()) if is_plain else NotImplemented


@decomposes
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return x * _normal_share(x) if approximate == "none" else NotImplemented


@decomposes
def gelu_backward(gradient: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    density = (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)
    return gradient * (_normal_share(x) + x * density) if approximate == "none" else NotImplemented


def _normal_share(x: Tensor) -> Tensor:
    return 0.5 * (x * -math.sqrt(0.5)).erfc()


@decomposes
def _log_softmax(x: Tensor, dim: int, widen: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@decomposes
def _log_softmax_backward_data(gradient: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return gradient - output.exp() * gradient.sum(dim, keepdim=True)


@decomposes
def native_layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, epsilon: float) -> Any:
    if len(shape) > 1 or weight is None or bias is None:
        return NotImplemented
    centred = x - (centre := x.mean(-1, keepdim=True))
    scale = ((centred * centred).mean(-1, keepdim=True) + epsilon).rsqrt()
    return centred * scale * weight + bias, centre, scale


@decomposes
def native_layer_norm_backward(
    gradient: Tensor, x: Tensor, shape: Any, centre: Tensor, scale: Tensor, weight: Any, bias: Any, wanted: Any
) -> Any:
    if len(shape) > 1 or weight is None or x.ndim == 1:
        return NotImplemented
    normal, inner, rows = (x - centre) * scale, gradient * weight, list(range(x.ndim - 1))
    of_x = scale * (inner - inner.mean(-1, keepdim=True) - normal * (inner * normal).mean(-1, keepdim=True))
    parts = of_x, (gradient * normal).sum(rows), gradient.sum(rows)
    return [part for part, is_wanted in zip(parts, wanted, strict=True) if is_wanted]


@decomposes
def huber_loss(x: Tensor, target: Tensor, reduction: int = 1, delta: float = 1) -> Tensor:
    near = (error := (x - target).abs()).clamp(max=delta)
    return NotImplemented if reduction else near * (error - 0.5 * near)


@decomposes
def huber_loss_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return NotImplemented if reduction else gradient * (x - target).clamp(-delta, delta)


# Reductions


@decomposes
def mean(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim)
    return total / (x.numel() // total.numel()) if x.numel() and dtype is None else NotImplemented


@decomposes
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return NotImplemented if dim is None else _first(x, x.amax(dim, keepdim=True), dim, keepdim)


@decomposes
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return NotImplemented if dim is None else (-x).argmax(dim, keepdim)


@decomposes
def max_(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Tensor):
        return x.maximum(dim)
    return x.amax() if dim is None else (x.amax(dim, keepdim), x.float().argmax(dim, keepdim))


@decomposes
def min_(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Tensor):
        return x.minimum(dim)
    return x.amin() if dim is None else (x.amin(dim, keepdim), x.float().argmin(dim, keepdim))


# Picking and placing


@decomposes
def stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([part.unsqueeze(dim) for part in parts], dim)


@decomposes
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return _pick(x, dim, index) if x.is_floating_point() and _is_one_per_line(x, dim, index) else NotImplemented


@decomposes
def scatter(x: Tensor, dim: int, index: Tensor, source: Any, **reduction: str) -> Tensor:
    if reduction or not _is_one_per_line(x, dim, index) or getattr(source, "shape", index.shape) != index.shape:
        return NotImplemented
    return torch.where(index == _places(x, dim), source, x)


@decomposes
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if not _is_one_per_line(x, dim, index):
        return NotImplemented
    return x + torch.zeros_like(x).scatter(dim, index, source)


@decomposes
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    if x.shape[dim] > MOST_CHOICES or index.ndim != 1 or not x.is_floating_point():
        return NotImplemented
    return _pick(x.movedim(dim, -1).unsqueeze(-2), -1, index.unsqueeze(1)).squeeze(-1).movedim(-1, dim)


@decomposes
def constant_pad_nd(x: Tensor, margins: Sequence[int], value: float = 0) -> Tensor:
    for dim, before, after in zip(range(-1, -x.ndim - 1, -1), margins[::2], margins[1::2], strict=False):
        x = x.narrow(dim, max(0, -before), x.shape[dim] + min(0, before) + min(0, after))
        rims = [
            x.new_full((*x.shape[:dim], max(0, size), *x.shape[x.ndim + dim + 1 :]), value) for size in (before, after)
        ]
        x = torch.cat([rims[0], x, rims[1]], dim)
    return x


@decomposes
def slice_backward(gradient: Tensor, shape: Sequence[int], dim: int, start: int, end: int, step: int) -> Tensor:
    if step != 1:
        return NotImplemented
    before = slice(start, end).indices(shape[dim])[0]
    margins = [0, 0] * (len(shape) - 1 - dim % len(shape)) + [before, shape[dim] - before - gradient.shape[dim]]
    return torch.constant_pad_nd(gradient, margins)


@decomposes
def select_backward(gradient: Tensor, shape: Sequence[int], dim: int, index: int) -> Tensor:
    spread = gradient.unsqueeze(dim).expand(shape)
    return torch.where(_places(spread, dim) == index % shape[dim], spread, 0.0)


@decomposes
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        x = torch.cat(x.tensor_split([-shift % x.shape[dim]], dim)[::-1], dim)
    return x


def _is_one_per_line(x: Tensor, dim: int, index: Tensor) -> bool:
    return index.shape == tuple(1 if axis == dim % x.ndim else size for axis, size in enumerate(x.shape))
