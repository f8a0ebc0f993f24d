"""Kernels and calls to torch, with their memory. A kernel is compiled once in a process, however many use it."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import cache

import torch
from torch import Tensor

from headrace.compiler import machine
from headrace.compiler.loops import Loops
from headrace.compiler.memory import needed, share_memory
from headrace.compiler.values import Buffer, Call, Kernel, Step, View

STEP = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)

# A table has each step's address, followed by those of its views. It ends with 0.
RUN = """
define void @run(ptr %table) {
entry:
  br label %look
look:
  %place = phi ptr [%table, %entry], [%next, %call]
  %step = load ptr, ptr %place
  %is_end = icmp eq ptr %step, null
  br i1 %is_end, label %end, label %call
call:
  %row = getelementptr ptr, ptr %place, i64 1
  %next = call ptr %step(ptr %row)
  br label %look
end:
  ret void
}
"""

_addresses: dict[Kernel, int] = {}


class Program:
    """Its `results` are the same tensors each time, and the next run overwrites them."""

    def __init__(self, steps: Sequence[Step], results: tuple[Tensor, ...]) -> None:
        self.results, self.steps = results, needed(steps)
        self._places, size = share_memory(self.steps)
        self._scratch = torch.zeros(size)
        self._callbacks: list[object] = []
        self.failures: list[BaseException] = []
        kernels = iter(_compile([step for step in self.steps if isinstance(step, Kernel)]))
        table: list[int] = []
        self._open_slots: list[tuple[int, int, int]] = []
        for step in self.steps:
            table.append(next(kernels) if isinstance(step, Kernel) else self._callback(step))
            for view in step.views() if isinstance(step, Kernel) else ():
                if view.buffer.argument is not None:
                    self._open_slots.append(
                        (len(table), view.buffer.argument, view.offset * view.buffer.dtype.itemsize)
                    )
                memory, offset = self._locate(view)
                table.append(memory.data_ptr() + offset * memory.itemsize)
        self._table = (ctypes.c_int64 * (len(table) + 1))(*table)
        self.address, self._run = ctypes.addressof(self._table), _runner()

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        self.bind(arguments)
        self.run()
        return self.results

    def bind(self, arguments: Iterable[Tensor]) -> None:
        """They must have the shapes and types of the examples."""
        self._bound = bound = [argument.contiguous() for argument in arguments]
        table, addresses = self._table, [argument.data_ptr() for argument in bound]
        for slot, argument, offset in self._open_slots:
            table[slot] = addresses[argument] + offset

    def run(self) -> None:
        self._run(self.address)
        self.raise_failure()

    def raise_failure(self) -> None:
        """That of a call to torch, which cannot pass through machine code."""
        if self.failures:
            raise self.failures.pop()

    def _locate(self, view: View) -> tuple[Tensor, int]:
        if view.buffer.tensor is None:
            return self._scratch, self._places.get(view.buffer, 0) + view.offset
        return view.buffer.tensor, view.offset

    def _tensor(self, view: View) -> Tensor:
        memory, offset = self._locate(view)
        return memory.as_strided(view.shape, view.strides, memory.storage_offset() + offset)

    def _callback(self, call: Call) -> int:
        inputs, outputs = ([self._tensor(view) for view in views] for views in (call.reads(), call.writes()))
        failures = self.failures

        def step(row: int) -> int:
            try:
                if not failures:
                    for output, result in zip(outputs, call.function(*inputs), strict=True):
                        output.copy_(result)
            except BaseException as error:
                failures.append(error)
            return row

        self._callbacks.append(callback := STEP(step))
        return ctypes.cast(callback, ctypes.c_void_p).value or 0


@cache
def _runner() -> "ctypes._CFunctionType":
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(*machine.load(RUN, ["run"]))


@cache
def _stand_in(slot: int, dtype: torch.dtype) -> Buffer:
    return Buffer(dtype=dtype)


def _form(kernel: Kernel) -> Kernel:
    """Without its addresses."""
    stand_ins = {view: _stand_in(slot, view.buffer.dtype) for slot, view in enumerate(kernel.views())}
    return kernel.changed(lambda view: View(stand_ins[view], view.shape, view.strides))


def _compile(kernels: Sequence[Kernel]) -> list[int]:
    forms = [_form(kernel) for kernel in kernels]
    if new := {f"kernel{number}": form for number, form in enumerate(dict.fromkeys(forms)) if form not in _addresses}:
        codes = {name: Loops(form).code for name, form in new.items()}
        declarations = {line for code in codes.values() for line in code.declarations}
        source = "\n".join([*declarations, *(code.as_function(name) for name, code in codes.items())])
        _addresses.update(zip(new.values(), machine.load(source, new), strict=True))
    return [_addresses[form] for form in forms]
