"""Runs a function once, and hands each of torch's operations to the translation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from headrace.compiler.program import Program
from headrace.compiler.tensors import held
from headrace.compiler.translation import Translation
from headrace.compiler.values import Unsupported

TensorFunction = Callable[..., tuple[Tensor, ...]]

READERS = ("numpy", "__array__", "__dlpack__", "tolist", "item", "__bool__", "__float__", "__int__", "__index__")
CONSTRUCTORS = ("tensor", "as_tensor", "asarray", "new_tensor", "new")


def compile_function(function: TensorFunction, examples: Sequence[Tensor], into: Sequence[Tensor] = ()) -> Program:
    """Raises Unsupported. The program reads the tensors that `function` closes over anew in each run.

    It writes its first results `into` those tensors, which it may also read, but only element for element.
    """
    examples = [example.detach().clone(memory_format=torch.contiguous_format) for example in examples]
    with Recording(examples) as recording, _StaysInTorch(recording):
        outputs = function(*examples)
    if recording.obstacle:
        raise Unsupported(recording.obstacle)
    plan, tensors = recording.translation.plan, recording.translation.tensors
    if any(place.dtype != torch.float32 or place.shape != out.shape for place, out in zip(into, outputs, strict=False)):
        raise Unsupported("a result does not fit its place, in float32")
    results = (*into, *(torch.zeros(output.shape) for output in outputs[len(into) :]))
    plan.finish([(held(result), tensors.value_of(output)) for result, output in zip(results, outputs, strict=True)])
    return Program(plan.steps, results)


class Recording(TorchDispatchMode):
    """After an obstacle the function runs on, so that an error of its own is still raised as such."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.translation, self.obstacle = Translation(arguments, self), ""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or it would be imported, which takes a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func._schema.is_mutable:
            self._attempt(self.translation.follow_change, func, args, kwargs)
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        self._attempt(self.translation.follow, func, args, kwargs, result)
        return result

    def obstruct(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def _attempt(self, follow: Callable[..., None], func: Any, *more: Any) -> None:
        try:
            if not self.obstacle:
                follow(func, *more)
        except Exception as error:  # torch has taken the operation, so whatever fails here is a limit of ours
            self.obstruct(f"{func.overloadpacket.__name__} {error}")


class _StaysInTorch(TorchFunctionMode):
    """Notes what passes by the dispatcher, and so would be frozen into the program."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        lists = [each for each in (*args, *kwargs.values()) if isinstance(each, list | tuple)]
        if name in READERS or (name in CONSTRUCTORS and any(isinstance(each, Tensor) for each in tree_leaves(lists))):
            self._recording.obstruct(f"it takes Python values from a tensor, with {name.strip('_')}")
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            self._recording.obstruct("a tensor's data is replaced")
        return func(*args, **kwargs)
