"""Turns a torch function of fixed shapes, with the backward passes inside it, into machine code.

In a small network torch's time goes on its calls and on memory, not on arithmetic. So a function is run once, and:

    recording.py     catches each of torch's operations, and tensors.py what their tensors stand for
    translation.py   makes formulas of them, with decompositions.py for those that are made of others
    planning.py      gathers formulas into few kernels, and picks their layouts; products.py does so for matrices
    loops.py         writes a kernel's loops in LLVM's IR (code.py), with arithmetic.py inside them
    machine.py       has LLVM compile those for this processor
    program.py       runs them in one call, without the GIL, in the memory that memory.py deals out
    team.py          runs several programs at once
"""

from headrace.compiler.program import Program
from headrace.compiler.recording import TensorFunction, compile_function
from headrace.compiler.team import Sweep, run_together
from headrace.compiler.values import Unsupported

__all__ = ["Program", "Sweep", "TensorFunction", "Unsupported", "compile_function", "run_together"]
