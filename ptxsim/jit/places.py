"""The quick check of an access: its region, its bounds and alignment, and where its bytes are on the host."""

from __future__ import annotations

from typing import NamedTuple

from validator.ptxsim import abi
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.jit.ir import Emitter
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.jit.origins import Origin
from validator.ptxsim.jit.regions import Regions
from validator.ptxsim.jit.registers import RegisterFile
from validator.ptxsim.jit.spans import Span
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.table import unknown, with_constant
from validator.ptxsim.syntax import U32, U64, Address, Instruction, Operand, Register, Symbol, access_size, space_of

WINDOWS = {"shared": abi.SHARED_WINDOW, "local": abi.LOCAL_WINDOW, "param": abi.PARAM_WINDOW}


class Place(NamedTuple):
    """The fast path's view of one access. Its pointers mean something only where `valid`."""

    address: Value  # generic
    valid: str
    host: str
    shadow: str
    readable: str  # `host` where valid, and else in the poison


def generic(ir: Emitter, address: Value, space: str) -> Value:
    low = ir.resize(ir.resize(address, U32), U64)
    return with_constant(ir, "or", low, WINDOWS[space] << abi.ID_SHIFT)


class Places:
    def __init__(
        self, emitter: Emitter, registers: RegisterFile, layout: Layout, origins: dict[Register, Origin]
    ) -> None:
        self.ir, self.registers, self.layout = emitter, registers, layout
        self.spans: dict[int, Span] = {}  # of the basic block that is being translated
        self.regions = Regions(emitter, layout, origins)

    def of(self, instruction: Instruction, operand: Operand) -> Place:
        ir, space, size = self.ir, space_of(instruction), access_size(instruction)
        if not isinstance(operand, Address):
            raise unknown(instruction)
        if isinstance(operand.base, Symbol) and operand.base.name in self.layout.shared_names:
            space = "shared"
        narrow = space in ("shared", "local")
        if not narrow and isinstance(operand.base, Register) and operand.base.type.bits < 64:
            raise Unsupported(f"a 32-bit {space} address")
        base = self.registers.read(operand.base, U32 if narrow else U64)
        address = with_constant(ir, "add", base, operand.offset)
        if space == "local":
            start, extent = ir.constant(U32, abi.LOCAL_START), ir.constant(U64, self.layout.local_size)
            host, shadow = "%local", ir.offset("%local", self.layout.local_size)
        else:
            start, extent, host, shadow = self.regions.guessed(operand.base, narrow=narrow) or self.regions.at(base)
        first, last = self.spans.get(id(instruction)) or Span(operand.offset, operand.offset)
        offset = ir.resize(with_constant(ir, "add", ir.integer("sub", base, start), first), U64)
        # Rotating the low bits to the top turns bounds and alignment into one comparison.
        shift = ir.constant(U64, size.bit_length() - 1)
        index, count = ir.call("llvm.fshr.i64", U64, offset, offset, shift), ir.integer("shr", extent, shift)
        if last > first:
            count = ir.call("llvm.usub.sat.i64", U64, count, ir.constant(U64, (last - first) // size))
        valid = ir.compare("lt", index, count).term
        if self.layout.may_be_skewed(instruction):
            is_aligned = ir.compare("eq", with_constant(ir, "and", address, size - 1), ir.constant(address.type, 0))
            valid = ir.let(f"and i1 {valid}, {is_aligned.term}")
        host, shadow = ir.offset(host, offset.term), ir.offset(shadow, offset.term)
        readable = ir.let(f"select i1 {valid}, ptr {host}, ptr {ir.offset('%context', abi.Context.poison.offset)}")
        if operand.offset > first:
            host, readable = ir.offset(host, operand.offset - first), ir.offset(readable, operand.offset - first)
        return Place(generic(ir, address, space) if narrow else address, valid, host, shadow, readable)
