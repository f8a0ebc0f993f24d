"""Runs a function once, and hands each of torch's operations to the translation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from headrace.compiler.program import Program
from headrace.compiler.tensors import held
from headrace.compiler.translation import Translation
from headrace.compiler.values import Unsupported

TensorFunction = Callable[..., tuple[Tensor, ...]]


def compile_function(function: TensorFunction, examples: Sequence[Tensor], into: Sequence[Tensor] = ()) -> Program:
    """Raises Unsupported. The program reads the tensors that `function` closes over anew in each run.

    It writes its first results `into` those tensors, which it may also read, but only element for element.
    """
    examples = [example.detach().clone(memory_format=torch.contiguous_format) for example in examples]
    with Recording(examples) as recording, _NumbersStayInTorch(recording):
        outputs = function(*examples)
    if recording.obstacle:
        raise Unsupported(recording.obstacle)
    plan, tensors = recording.translation.plan, recording.translation.tensors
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

    def _attempt(self, follow: Callable[..., None], func: Any, *more: Any) -> None:
        try:
            if not self.obstacle:
                follow(func, *more)
        except Unsupported as error:
            self.obstacle = self.obstacle or f"{func.overloadpacket.__name__} {error}"


class _NumbersStayInTorch(TorchFunctionMode):
    """These two pass by the dispatcher, and what they give would be frozen into the program."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.__array__, Tensor.tolist):
            self._recording.obstacle = f"{func.__name__} makes Python values of a tensor"
        return func(*args, **kwargs or {})
