"""This processor's vectors, and LLVM's compiler for it."""

from collections.abc import Iterable

from llvmlite import binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_FEATURES = llvm.get_host_cpu_features()
LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
REGISTERS = 32 if _FEATURES.get("avx512f") or _FEATURES.get("neon") else 16
HAS_BFLOAT16 = bool(_FEATURES.get("avx512bf16"))

_loaded: list[llvm.ExecutionEngine] = []
"""Their code lasts as long as they do."""


def load(source: str, names: Iterable[str]) -> list[int]:
    """Compiles IR, and returns the addresses of those functions."""
    module = llvm.parse_assembly(source)
    module.triple = llvm.get_process_triple()
    module.verify()
    target, name = llvm.Target.from_triple(module.triple), llvm.get_host_cpu_name()
    processor = target.create_target_machine(name, _FEATURES.flatten(), opt=2, jit=True)
    _loaded.append(engine := llvm.create_mcjit_compiler(module, processor))
    engine.finalize_object()
    return [engine.get_function_address(name) for name in names]
