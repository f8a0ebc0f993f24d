"""From one of torch's operations to a constant, a view, a formula or a kernel. Failing those, torch is called back."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from headrace.compiler.arithmetic import OPERATIONS, REDUCTIONS
from headrace.compiler.decompositions import DECOMPOSITIONS
from headrace.compiler.planning import Plan
from headrace.compiler.products import multiply
from headrace.compiler.tensors import Tensors, constant
from headrace.compiler.values import Buffer, Call, Unsupported, Value, View, rearranged, view_like, views_in

COMPUTED = (torch.float32, torch.bfloat16, torch.int64, torch.int32, torch.bool)
"""All as float32. So bfloat16 only asks for a faster product, and whole numbers are exact up to 2²⁴."""
LARGEST_WHOLE_NUMBER = 2**23
COPIES = ("clone", "_to_copy", "copy", "fill")
RESHAPING_IN_PLACE = ("squeeze_", "unsqueeze_", "t_", "transpose_")


class Translation:
    def __init__(self, arguments: Sequence[Tensor], recording: AbstractContextManager[Any]) -> None:
        """Inside `recording`, torch's operations come here too."""
        self.plan, self._recording = Plan(), recording
        self.tensors = Tensors(arguments, self.plan)

    def follow(self, func: OpOverload, args: Any, kwargs: Any, result: Any) -> None:
        outputs = [output for output in tree_leaves(result) if output is not None]
        if self._is_constant(func, args, kwargs):
            noted = [(output, constant(output)) for output in outputs if isinstance(output, Tensor)]
        elif _depends_on_values(func, args) or not all(isinstance(output, Tensor) for output in outputs):
            raise Unsupported("depends on a tensor's values")
        else:
            noted = list(zip(outputs, self._values(func, args, kwargs, outputs), strict=True))
        for output, value in noted:
            self.tensors.note(output, value)

    def follow_change(self, func: OpOverload, args: Any, kwargs: Any) -> None:
        """`add_` is `add`, with its result put in the first argument's place."""
        name, changed = _name(func), args[0]
        is_reshaped = torch.Tag.inplace_view in func.tags
        if not name.endswith("_") or not isinstance(changed, Tensor) or is_reshaped != (name in RESHAPING_IN_PLACE):
            raise Unsupported("writes into an argument")
        self.tensors.require_own(changed)
        if _is_random(func) or not hasattr(torch.ops.aten, name[:-1]):  # `normal` is not `normal_`
            (value,) = self._called(lambda x, *more, **named: func(x.clone(), *more, **named), args, kwargs, [changed])
            return self.tensors.overwrite(changed, value)
        with self._recording:
            result = getattr(torch.ops.aten, name[:-1])(*args, **kwargs).to(changed.dtype)
        (self.tensors.note if is_reshaped else self.tensors.overwrite)(changed, self.tensors.value_of(result))

    def _is_constant(self, func: OpOverload, args: Any, kwargs: Any) -> bool:
        name = _name(func)
        if _is_random(func):
            return False
        if name == "lift_fresh" or name.endswith("_like") or name.startswith("new_"):
            return True
        values = [self.tensors.value_of(each) for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        return all(view.buffer.is_constant for value in values for view in views_in(value))

    def _values(self, func: OpOverload, args: Any, kwargs: Any, outputs: list[Tensor]) -> Sequence[Value]:
        name = _name(func)
        is_composite = func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
        if not outputs:  # it checks something
            return self._called(func, args, kwargs, outputs)
        if name in ("as_strided", "_reshape_alias", "unfold"):
            return [self.tensors.laid_out(outputs[0])]
        if (func.is_view or name == "_unsafe_view") and not is_composite:  # `reshape` may copy instead
            picks = [partial(_pick, func, args[1:], kwargs, place) for place in range(len(outputs))]
            return [self._viewed(args[0], pick, output) for pick, output in zip(picks, outputs, strict=True)]
        operands = [] if name in COPIES else [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        for tensor in () if func.is_view else (*outputs, *(each for each in operands if each.itemsize >= 4)):
            _require_computable(tensor)
        if (value := self._computed(name, args, kwargs, outputs[0])) is not None:
            return [value]
        if not _is_random(func):
            for decompose in filter(None, (DECOMPOSITIONS.get(name), func.decompose if is_composite else None)):
                with self._recording:
                    parts = decompose(*args, **kwargs)
                if parts is not NotImplemented:
                    made = zip((part for part in tree_leaves(parts) if part is not None), outputs, strict=True)
                    return [self._cast(self.tensors.value_of(part), part.dtype, output) for part, output in made]
        return self._called(func, args, kwargs, outputs)

    def _computed(self, name: str, args: Any, kwargs: Any, result: Tensor) -> Value | None:
        """None if it is not one of the operations that all else is made of."""
        plan, shape, operand = self.plan, tuple(result.shape), self.tensors.operand
        if name in COPIES:
            source = args[name in ("copy", "fill")]
            return self._cast(plan.broadcast(*operand(source), shape), torch.as_tensor(source).dtype, result)
        if name in OPERATIONS and not kwargs and _is_plain(name, args, result):
            value = plan.apply(name, [operand(each) for each in args], shape)
            return self._cast(value, torch.int64, result) if name == "add" else value  # two trues make one
        if name in REDUCTIONS and not kwargs.get("dtype") and args[0].numel():
            value, whole = operand(args[0])
            axes = args[1] if args[1:] and args[1] and whole else range(len(whole))
            sums = plan.reduced(name, value, whole, tuple(axis % len(whole) for axis in axes))
            return rearranged(sums, lambda view: view.view(shape))
        if name == "cat":
            parts, axis = [operand(each) for each in args[0] if each.numel()], args[1] if args[1:] else 0
            return plan.joined(parts, axis, shape) if len(parts) > 1 else parts[0][0] if parts else 0.0
        if name == "mm" and result.numel() and (terms := args[0].shape[1]):
            left, right = map(self.tensors.value_of, args)
            return multiply(plan, left, right, (*shape, terms), in_bfloat16=result.dtype == torch.bfloat16)
        return None

    def _called(self, function: Callable[..., Any], args: Any, kwargs: Any, outputs: list[Tensor]) -> list[View]:
        leaves, structure = tree_flatten((args, kwargs))
        dtypes = {place: leaf.dtype for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        inputs = tuple(self._for_torch(leaves[place]) for place in dtypes)
        fixed = [None if place in dtypes else leaf for place, leaf in enumerate(leaves)]

        def call(*tensors: Tensor) -> list[Tensor]:
            filled = fixed.copy()
            for (place, dtype), tensor in zip(dtypes.items(), tensors, strict=True):
                filled[place] = tensor.to(dtype)
            args, kwargs = tree_unflatten(filled, structure)
            results = function(*args, **kwargs)
            return [results] if isinstance(results, Tensor) else [each for each in results or () if each is not None]

        self.plan.steps.append(Call(call, inputs, places := tuple(map(_scratch_like, outputs))))
        return list(places)

    def _for_torch(self, tensor: Tensor) -> View:
        value, place = self.tensors.value_of(tensor), _scratch_like(tensor)
        if isinstance(value, View) and value.buffer.argument is None and value.strides == place.strides:
            return value
        self.plan.store([(place, value)])
        return place

    def _viewed(self, source: Tensor, view: Callable[[Tensor], Tensor], output: Tensor) -> Value:
        if output.dtype != source.dtype:
            raise Unsupported("takes bits for another type")
        value, shape = self.tensors.operand(source)
        if output.numel() > source.numel():
            value = self.plan.stored(value, shape)
        try:
            return rearranged(value, view)
        except RuntimeError:  # our layout has no such view
            self.plan.store([(copy := _scratch_like(source.contiguous()), value)])
            return copy.through(view)

    def _cast(self, value: Value, dtype: torch.dtype, result: Tensor) -> Value:
        shape = tuple(result.shape)
        if result.dtype == torch.bool and dtype != torch.bool:
            return self.plan.apply("ne", [(value, shape), (0.0, shape)], shape)
        if dtype.is_floating_point and not result.dtype.is_floating_point:
            return self.plan.apply("trunc", [(value, shape)], shape)
        return value


def _name(func: OpOverload) -> str:
    return func.overloadpacket.__name__


def _is_random(func: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in func.tags


def _depends_on_values(func: OpOverload, args: Any) -> bool:
    """As the shape of what a mask picks does."""
    if _name(func) == "index":
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return torch.Tag.dynamic_output_shape in func.tags or torch.Tag.data_dependent_output in func.tags


def _require_computable(tensor: Tensor) -> None:
    if tensor.dtype not in COMPUTED:
        raise Unsupported(f"computes in {tensor.dtype}")
    if tensor.dtype in (torch.int32, torch.int64) and (tensor.abs() > LARGEST_WHOLE_NUMBER).any():
        raise Unsupported("has whole numbers that are too large")


def _is_plain(name: str, args: Sequence[Any], result: Tensor) -> bool:
    if name == "pow":
        return result.is_floating_point() and (isinstance(args[1], Tensor) or args[1] not in (0.5, 1, 2, 3))
    return name not in ("add", "sub") or len(args) == 2


def _pick(func: OpOverload, args: Any, kwargs: Any, place: int, source: Tensor) -> Tensor:
    result = func(source, *args, **kwargs)
    return result if isinstance(result, Tensor) else result[place]


def _scratch_like(tensor: Tensor) -> View:
    return view_like(torch.empty_like(tensor), Buffer(tensor.numel()))
