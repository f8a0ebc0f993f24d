"""Threads that run programs side by side. Waking one through Python would cost a tenth of an update."""

import ctypes
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headrace.compiler import machine
from headrace.compiler.program import RUN, Program
from headrace.compiler.recording import TensorFunction, compile_function

SHORTEST_PART = 16_384

# A helper's box holds 0, or the table of a program on offer, or 1 while the helper runs that.
HANDING_OVER = """
declare i32 @sched_yield()
declare i32 @usleep(i32)

define void @offer(ptr %box, i64 %table) {
  store atomic i64 %table, ptr %box release, align 8
  ret void
}

; It returns after about a millisecond without work. Until then, any other process that wants the core gets it.
define void @serve(ptr %box, i64) {
entry:
  br label %look
look:
  %idle = phi i32 [0, %entry], [0, %work], [%longer, %wait]
  %table = load atomic i64, ptr %box monotonic, align 8
  %is_offered = icmp ugt i64 %table, 1
  br i1 %is_offered, label %take, label %wait
take:
  %attempt = cmpxchg ptr %box, i64 %table, i64 1 acquire monotonic
  %is_ours = extractvalue {i64, i1} %attempt, 1
  br i1 %is_ours, label %work, label %wait
work:
  %start = inttoptr i64 %table to ptr
  call void @run(ptr %start)
  store atomic i64 0, ptr %box release, align 8
  br label %look
wait:
  call i32 @sched_yield()
  %longer = add i32 %idle, 1
  %is_patient = icmp ult i32 %longer, 4000
  br i1 %is_patient, label %look, label %end
end:
  ret void
}

; What no helper has taken yet, the caller runs itself. In a long wait it sleeps, so that a helper can have its core.
define void @collect(ptr %box, i64 %table) {
entry:
  %attempt = cmpxchg ptr %box, i64 %table, i64 0 acquire acquire
  %is_ours = extractvalue {i64, i1} %attempt, 1
  br i1 %is_ours, label %work, label %look
work:
  %start = inttoptr i64 %table to ptr
  call void @run(ptr %start)
  ret void
look:
  %rounds = phi i32 [0, %entry], [%more, %spin], [%more, %sleep]
  %more = add i32 %rounds, 1
  %state = load atomic i64, ptr %box acquire, align 8
  %is_done = icmp eq i64 %state, 0
  br i1 %is_done, label %end, label %wait
wait:
  %is_brief = icmp ult i32 %rounds, 400
  br i1 %is_brief, label %spin, label %sleep
spin:
  call i32 @sched_yield()
  br label %look
sleep:
  call i32 @usleep(i32 1)
  br label %look
end:
  ret void
}
"""


class Helper:
    def __init__(self) -> None:
        self._memory = np.zeros(32, dtype=np.int64)  # so that its box has a line of the cache to itself
        self._box = self._memory[16:].ctypes.data
        self._offer, self._serve, self._collect = _natives()
        self._thread = ThreadPoolExecutor(1, initializer=partial(torch.set_flush_denormal, True))
        self._serving: Future[None] | None = None

    def offer(self, program: Program) -> None:
        self._offer(self._box, program.address)
        if self._serving is None or self._serving.done():
            self._serving = self._thread.submit(lambda: self._serve(self._box, 0))

    def collect(self, program: Program) -> None:
        self._collect(self._box, program.address)


class _Team(threading.local):
    def __init__(self) -> None:
        self.helpers: list[Helper] = []


_team = _Team()


def run_together(programs: Sequence[Program]) -> None:
    """With their arguments bound. The calling thread takes part, and which one runs a program makes no difference."""
    first, *others = programs
    if not others:
        return first.run()
    _team.helpers += (Helper() for _ in others[len(_team.helpers) :])
    for program in others:
        program.failures.clear()  # of a run in which another failed first
    handed = list(zip(_team.helpers, others, strict=False))
    try:
        for helper, program in handed:
            helper.offer(program)
        first.run()
    finally:
        for helper, program in handed:
            helper.collect(program)
    for program in others:
        program.raise_failure()


class Sweep:
    """An elementwise function of long flat tensors, whose results replace the first of them.

    It is shared among the threads that are at hand, so that each has its part in its own core's cache.
    """

    def __init__(self, function: TensorFunction, tensors: Sequence[Tensor], changed: int, arguments: int = 0) -> None:
        """The function's last `arguments` are given in each call."""
        count = max(1, min(1 + len(_team.helpers), len(tensors[0]) // SHORTEST_PART))

        def compile_part(part: int) -> Program:
            own = [tensor.tensor_split(count)[part] for tensor in tensors]
            return compile_function(
                lambda *given: function(*own, *(each.tensor_split(count)[part] for each in given)),
                [tensors[0]] * arguments,
                into=own[:changed],
            )

        self._parts = list(map(compile_part, range(count)))

    def __call__(self, *arguments: Tensor) -> None:
        for part in self._parts if arguments else ():
            part.bind(arguments)
        run_together(self._parts)


@cache
def _natives() -> list[Any]:
    addresses = machine.load(RUN + HANDING_OVER, ["offer", "serve", "collect"])
    return list(map(ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64), addresses))
