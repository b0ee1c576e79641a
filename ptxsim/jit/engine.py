"""Turns IR into callable machine code."""

from __future__ import annotations

import ctypes
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from validator.ptxsim import runtime
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.hostbuild import digest

_HELPERS = ("ptx_access", "ptx_gather", "ptx_narrow", "ptx_arithmetic", "ptx_from_integer", "ptx_widen_half")
_TWIN_MEMORY = ("ptx_residual",)
_RACE_CALLS = ("access", "fence", "proxy_fence", "commit", "wait", "ticket", "use")
_OBSERVERS = ("ptx_meter_block", "ptx_meter_access", *(f"ptx_race_{name}" for name in _RACE_CALLS))
_LINES_WORTH_OPTIMISING = 400_000  # unoptimised code runs some 15 times slower, but beyond this LLVM takes minutes


@cache
def prepare() -> llvm.Target:
    llvm.set_option("ptxsim", "-disable-machine-sink")  # it moves sums past every load's check, and spills their terms
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in (*_HELPERS, "ptx_unit", *_TWIN_MEMORY, *_OBSERVERS):
        llvm.add_symbol(name, ctypes.cast(getattr(runtime.library(), name), ctypes.c_void_p).value)
    return llvm.Target.from_default_triple()


@cache
def rounds_in_one_instruction() -> bool:
    prepare()
    return bool(llvm.get_host_cpu_features().get("avx512f"))


@cache
def fingerprint() -> str:
    """All that machine code depends on, beside its variant."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.rglob("*.py"), *package.glob("native/*")])
    return digest(
        sources, str(llvm.llvm_version_info), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


def _machine(*, optimise: bool) -> llvm.TargetMachine:
    features = llvm.get_host_cpu_features().flatten()
    return prepare().create_target_machine(llvm.get_host_cpu_name(), features, opt=int(optimise), jit=True)


def object_code(ir: str, *, optimise: bool = True) -> bytes:
    optimise &= ir.count("\n") < _LINES_WORTH_OPTIMISING
    machine = _machine(optimise=optimise)
    try:
        module = llvm.parse_assembly(ir)
        module.verify()
    except RuntimeError as error:
        raise Unsupported(f"PTX that translates to invalid code ({' '.join(str(error).split())[:200]})") from None
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False  # nvcc has done its part
    builder = llvm.create_pass_builder(machine, tuning)
    if optimise:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return bytes(machine.emit_object(module))


class MachineCode:
    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(optimise=False))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("step")
