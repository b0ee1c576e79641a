"""A PTX module loaded into device memory, whose kernels compile on first launch."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from validator.ptxsim import flow
from validator.ptxsim.dataflow import DataFlow
from validator.ptxsim.errors import InvalidLaunch, Unsupported, reading_ptx
from validator.ptxsim.inline import FlatKernel, flatten
from validator.ptxsim.jit.access import Observer
from validator.ptxsim.jit.engine import MachineCode
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.jit.stored import STORED, Variant, packed, unpacked
from validator.ptxsim.jit.translate import Translation, translate
from validator.ptxsim.memory import Allocation, Memory, lazy_bytes
from validator.ptxsim.parser import parse
from validator.ptxsim.precise import widened
from validator.ptxsim.syntax import (
    F32,
    FloatBits,
    Function,
    Immediate,
    Instruction,
    Location,
    Module,
    Operand,
    Register,
    SourceLine,
    Symbol,
    Type,
)

_FIRST_FUNCTION_ADDRESS = 0x1000
_MODULES_KEPT = 16  # trial after trial loads the same few


@dataclass(eq=False)
class Kernel:
    function: Function
    flat: FlatKernel
    layout: Layout

    @cached_property
    def read(self) -> set[Register]:
        """The registers that any of its instructions reads."""
        return {register for item in self.flat.body if isinstance(item, Instruction) for register in flow.read(item)}

    @cached_property
    def loads_pointers(self) -> bool:
        """Whether it may reach memory that none of its parameters points into."""
        loads = (i for i in DataFlow(self.flat.body).behind_addresses() if i.opcode in ("ld", "ldu", "atom"))
        return any(load.types[-1].bits == 64 and "param" not in load.modifiers for load in loads)


@dataclass
class _Prepared:
    """What every load of one module at the same addresses can share."""

    kernels: dict[str, Kernel] = field(default_factory=dict)
    variants: dict[tuple[str, bool, bool, Observer], Variant] = field(default_factory=dict)
    compiled: dict[str, tuple[Translation, MachineCode]] = field(default_factory=dict)


@lru_cache(_MODULES_KEPT)
def _parsed(ptx: str) -> Module:
    return parse(ptx)


@lru_cache(_MODULES_KEPT)
def _prepared(ptx: str, addresses: tuple[tuple[str, int], ...], precise: bool) -> _Prepared:
    return _Prepared()


class Program:
    @reading_ptx()
    def __init__(self, ptx: str, memory: Memory, *, precise: bool = False) -> None:
        """If it is `precise`, its arithmetic runs in higher precision."""
        self.precise = precise
        self.memory = memory
        self.ptx = ptx
        self.variables: dict[str, Allocation] = {
            name: memory.map(lazy_bytes(variable.size), f"device variable {name}")
            for name, variable in self.module.variables.items()
            if variable.space in ("global", "const")
        }
        self.addresses = {name: allocation.address for name, allocation in self.variables.items()}
        self.addresses |= {name: _FIRST_FUNCTION_ADDRESS + 16 * n for n, name in enumerate(self.module.functions)}
        for name, allocation in self.variables.items():
            variable = self.module.variables[name]
            initial = b"".join(self._encode(item, variable.element) for item in variable.initial)
            allocation.data[: len(initial)] = np.frombuffer(initial, np.uint8)

    @cached_property
    def module(self) -> Module:
        return _parsed(self.ptx)

    def release(self) -> None:
        """Frees the parsed and compiled code, which is made again when it is needed. The variables stay."""
        for name in ("module", "_shared"):
            vars(self).pop(name, None)

    @cached_property
    def _shared(self) -> _Prepared:
        return _prepared(self.ptx, tuple(self.addresses.items()), self.precise)

    @reading_ptx()
    def kernel(self, name: str) -> Kernel:
        if name not in self._shared.kernels:
            function = self.module.functions.get(name)
            if function is None or not function.is_kernel:
                raise InvalidLaunch(f"the module has no kernel named {name}")
            flat = flatten(self.module, function)
            if self.precise:
                flat.body = widened(flat.body)
            self._shared.kernels[name] = Kernel(function, flat, Layout(self.module, function, flat, self.addresses))
        return self._shared.kernels[name]

    def variant(self, name: str, *, lockstep: bool, coverage: bool, observer: Observer = "") -> Variant:
        """The optimised one."""
        key = (name, lockstep, coverage, observer)
        variant = Variant(self.ptx, *key, self.addresses, self.precise, optimised=True)
        return self._shared.variants.setdefault(key, variant)

    def compiled(self, variant: Variant) -> tuple[Translation, MachineCode]:
        if variant.digest not in self._shared.compiled:
            kernel = self.kernel(variant.kernel)
            if variant.digest in STORED:
                translation = unpacked(STORED[variant.digest], kernel.flat.body)
            else:
                translation = translate(
                    kernel.flat,
                    kernel.layout,
                    lockstep=variant.lockstep,
                    coverage=variant.coverage,
                    observer=variant.observer,
                    optimise=variant.optimised,
                    in_lanes=variant.lanes,
                )
                STORED[variant.digest] = packed(translation, kernel.flat.body)
            self._shared.compiled[variant.digest] = translation, MachineCode(translation.object_code)
        return self._shared.compiled[variant.digest]

    def source_lines(self, location: Location | None) -> tuple[SourceLine, ...]:
        """The line itself, then each line that it was inlined into."""
        lines = []
        while location:
            lines.append(SourceLine(self.module.files.get(location.file, ""), location.line))
            location = location.caller
        return tuple(lines)

    def _encode(self, item: Operand, type: Type) -> bytes:
        if isinstance(item, Immediate) and type.is_float and type.bits > 16:
            return struct.pack("<f" if type == F32 else "<d", item.value)
        if isinstance(item, Immediate):
            number = int(item.value)
        elif isinstance(item, FloatBits):
            number = item.bits
        elif isinstance(item, Symbol) and item.name in self.addresses:
            number = self.addresses[item.name] + item.offset
        else:
            raise Unsupported(f"the PTX initialiser {item}")
        return (number % (1 << 8 * type.bytes)).to_bytes(type.bytes, "little")
