"""Reads and writes operands. Registers that outlive a pause sit in the thread's frame."""

from __future__ import annotations

import struct

from ptxsim import abi
from ptxsim.errors import Unsupported
from ptxsim.jit.ir import Emitter, llvm_type, typed
from ptxsim.jit.layout import Layout
from ptxsim.semantics import Value
from ptxsim.semantics.bits import invert
from ptxsim.semantics.table import with_constant
from ptxsim.syntax import F32, PRED, SINK, U32, U64, FloatBits, Immediate, Negated, Operand, Register, Symbol, Type

MULTIPROCESSORS = 108


def _storage(register: Register) -> Type:
    return register.type.raw if register.type.lanes > 1 else register.type


class RegisterFile:
    def __init__(self, emitter: Emitter, layout: Layout, persistent: set[Register]) -> None:
        self.ir, self.layout, self.persistent = emitter, layout, persistent
        self.prologue: list[str] = []
        self.frame_size = 0
        self._slots: dict[Register, str] = {}

    def _slot(self, register: Register) -> str:
        if register not in self._slots:
            slot = self._slots[register] = f"%r{len(self._slots)}"
            if register in self.persistent:
                self.frame_size += -self.frame_size % register.type.bytes
                self.prologue.append(f"{slot} = getelementptr i8, ptr %frame, i64 {self.frame_size}")
                self.frame_size += register.type.bytes
            else:
                self.prologue.append(f"{slot} = alloca {llvm_type(_storage(register))}")
        return self._slots[register]

    def _fit(self, value: Value, type: Type) -> Value:
        """A register may be wider than the instruction's type; the value's signedness fills the rest."""
        if value.type.raw == type.raw:
            return self.ir.reinterpret(value, type)
        bits = self.ir.reinterpret(value, value.type.raw) if value.type.is_float else value
        return self.ir.reinterpret(self.ir.resize(bits, type.raw), type)

    def read(self, operand: Operand, type: Type) -> Value:
        ir = self.ir
        if isinstance(operand, Register):
            held = _storage(operand)
            return self._fit(Value(held, ir.let(f"load {llvm_type(held)}, ptr {self._slot(operand)}")), type)
        if isinstance(operand, Immediate):
            if isinstance(operand.value, float) and not type.is_float:
                return ir.reinterpret(ir.constant(Type("f", type.bits), operand.value), type)
            return ir.constant(type, bool(operand.value) if type == PRED else operand.value)
        if isinstance(operand, FloatBits):
            if type.is_float and type != operand.type:
                raw = operand.bits.to_bytes(operand.type.bytes, "little")
                return ir.constant(type, struct.unpack("<f" if operand.type == F32 else "<d", raw)[0])
            return ir.reinterpret(ir.constant(type.raw, operand.bits), type)
        if isinstance(operand, Negated):
            return invert(ir, self.read(operand.register, PRED))
        if isinstance(operand, Symbol):
            if operand.name in self.layout.addresses:
                return ir.constant(type, self.layout.addresses[operand.name] + operand.offset)
            return self._fit(self._special(operand.name), type)
        raise Unsupported("a vector or address where the instruction takes a scalar")

    def write(self, operand: Operand, value: Value) -> None:
        if isinstance(operand, Register):
            self.ir.do(f"store {typed(self._fit(value, _storage(operand)))}, ptr {self._slot(operand)}")
        elif operand != SINK:
            raise Unsupported("a destination that is not a register")

    def clear(self, register: Register) -> None:
        self.write(register, self.ir.constant(register.type.raw, 0))

    def _word(self, pointer: str, offset: int) -> Value:
        return Value(U32, self.ir.field(pointer, offset, "i32", fixed=True))

    def _special(self, name: str) -> Value:
        ir = self.ir
        base, _, axis = name.removeprefix("%").partition(".")
        if base in ("tid", "ntid", "ctaid", "nctaid") and axis in ("x", "y", "z"):
            pointer, owner = ("%thread", abi.Thread) if base == "tid" else ("%context", abi.Context)
            return self._word(pointer, getattr(owner, base).offset + 4 * "xyz".index(axis))
        if base in ("laneid", "warpid"):
            index = self._word("%thread", abi.Thread.index.offset)
            return with_constant(ir, "and", index, 31) if base == "laneid" else with_constant(ir, "shr", index, 5)
        if base.startswith("lanemask_"):
            own = ir.integer("shl", ir.constant(U32, 1), self._special("%laneid"))
            below = with_constant(ir, "sub", own, 1)
            through = ir.integer("or", own, below)
            return {"eq": own, "lt": below, "le": through, "ge": invert(ir, below), "gt": invert(ir, through)}[base[9:]]
        if base in ("clock", "clock64", "globaltimer"):  # time is instructions run, so that runs repeat
            return ir.integer("sub", ir.constant(U64, 1 << 62), Value(U64, ir.let("load i64, ptr %fuel")))
        if base == "dynamic_smem_size":
            return self._word("%context", abi.Context.dynamic_shared.offset)
        if base in ("envreg1", "envreg2"):  # the two halves of a cooperative launch's workspace
            return self._word("%context", abi.Context.workspace.offset + 4 * (base == "envreg1"))
        if base == "smid":
            return with_constant(ir, "rem", self._word("%context", abi.Context.block.offset), MULTIPROCESSORS)
        if base in ("nsmid", "nwarpid"):
            return ir.constant(U32, MULTIPROCESSORS if base == "nsmid" else 64)
        raise Unsupported(f"the PTX symbol {name}")
