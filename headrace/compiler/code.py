"""Writes one function in LLVM's IR. Its numbers are vectors of float32, which Python's operators work on."""

import struct
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from headrace.compiler.machine import LANES

FLOATS, WORDS, FLAGS = (f"<{LANES} x {kind}>" for kind in ("float", "i32", "i1"))


def listed(kind: str, members: Iterable[object]) -> str:
    """A constant vector, with its type."""
    parts = [f"{kind} {member}" for member in members]
    return f"<{len(parts)} x {kind}> <{', '.join(parts)}>"


class Code:
    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.declarations: set[str] = set()
        self._block, self._numbers = "entry", count()
        self._known: ChainMap[str, str] = ChainMap()

    def as_function(self, name: str) -> str:
        """From an address, `%row`, to another. Intel's processors would get half-size vectors by default."""
        attributes = 'nounwind "min-legal-vector-width"="1024" "prefer-vector-width"="512"'
        return "\n".join([f"define ptr @{name}(ptr %row) {attributes} {{", *self.lines, "}"])

    def emit(self, instruction: str) -> str:
        """The name of its result. One that has been written before is not written again, so loads precede stores."""
        if not (name := self._known.get(instruction)):
            name = self._known[instruction] = f"%v{next(self._numbers)}"
            self.lines.append(f"{name} = {instruction}")
        return name

    def call(self, kind: str, function: str, *arguments: tuple[str, object]) -> str:
        """Each argument is a type and a value."""
        self.declarations.add(f"declare {kind} @{function}({', '.join(each for each, _ in arguments)})")
        instruction = f"call {kind} @{function}({', '.join(f'{each} {value}' for each, value in arguments)})"
        if kind == "void":
            self.lines.append(instruction)
            return ""
        return self.emit(instruction)

    def vector(self, instruction: str) -> "Vector":
        return Vector(self, self.emit(instruction))

    def constant(self, number: float) -> "Vector":
        with np.errstate(over="ignore"):
            return Vector(self, f"splat (float 0x{struct.pack('>d', np.float32(number)).hex()})")

    def loop(
        self, stop: int, step: int, body: Callable[[str, list["Vector"]], list["Vector"]], carried: list["Vector"]
    ) -> list["Vector"]:
        """`body` takes the index and what is carried, and returns what the next round gets. There is one at least."""
        before, label = self._block, f"loop{next(self._numbers)}"
        index, inside = f"%{label}.index", [Vector(self, f"%{label}.{place}") for place in range(len(carried))]
        self.lines += [f"br label %{label}", f"{label}:"]
        top, self._block, self._known = len(self.lines), label, self._known.new_child()
        results = body(index, inside)
        following = self.emit(f"add nsw i64 {index}, {step}")
        self.lines.append(f"br i1 {self.emit(f'icmp ne i64 {following}, {stop}')}, label %{label}, label %{label}.end")
        phis = [("i64", index, 0, following), *zip([FLOATS] * len(inside), inside, carried, results, strict=True)]
        self.lines[top:top] = [
            f"{name} = phi {kind} [{first}, %{before}], [{later}, %{self._block}]" for kind, name, first, later in phis
        ]
        self._block, self._known = f"{label}.end", self._known.parents
        self.lines.append(f"{self._block}:")
        return results


def _operator(instruction: str, reflected: bool = False) -> Callable[["Vector", "Vector | float"], "Vector"]:
    def apply(one: "Vector", other: "Vector | float") -> "Vector":
        left, right = (one.like(other), one) if reflected else (one, one.like(other))
        return one.code.vector(f"{instruction} contract {FLOATS} {left}, {right}")

    return apply


@dataclass(frozen=True)
class Vector:
    code: Code
    name: str

    __add__ = __radd__ = _operator("fadd")
    __mul__ = __rmul__ = _operator("fmul")
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", reflected=True)

    def __neg__(self) -> "Vector":
        return self.code.vector(f"fneg {FLOATS} {self}")

    def __str__(self) -> str:
        return self.name

    def like(self, other: "Vector | float") -> "Vector":
        return other if isinstance(other, Vector) else self.code.constant(other)

    def compare(self, relation: str, other: "Vector | float") -> str:
        """Flags, for `select`. The relation is one of LLVM's `fcmp`."""
        return self.code.emit(f"fcmp {relation} {FLOATS} {self}, {self.like(other)}")

    def select(self, flags: str, chosen: "Vector | float", otherwise: "Vector | float") -> "Vector":
        return self.code.vector(
            f"select {FLAGS} {flags}, {FLOATS} {self.like(chosen)}, {FLOATS} {self.like(otherwise)}"
        )

    def intrinsic(self, name: str, *others: "Vector") -> "Vector":
        arguments = ((FLOATS, each) for each in (self, *others))
        return Vector(self.code, self.code.call(FLOATS, f"llvm.{name}.v{LANES}f32", *arguments))

    def shuffle(self, other: "Vector", lanes: Sequence[int]) -> "Vector":
        """The lanes of `other` are numbered after ours."""
        return self.code.vector(f"shufflevector {FLOATS} {self}, {FLOATS} {other}, {listed('i32', lanes)}")
