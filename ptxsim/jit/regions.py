"""Looks up the allocation or shared array that an address lies in."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from validator.ptxsim import abi
from validator.ptxsim.jit.ir import Emitter
from validator.ptxsim.jit.layout import Layout
from validator.ptxsim.jit.origins import Origin
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.table import with_constant
from validator.ptxsim.syntax import U32, U64, Operand, Register, Symbol


class Region(NamedTuple):
    start: Value
    size: Value
    host: str
    shadow: str


class Regions:
    def __init__(self, emitter: Emitter, layout: Layout, origins: dict[Register, Origin]) -> None:
        self.ir, self.layout, self.origins = emitter, layout, origins
        self._regions: dict[Origin, Region] = {}

    def guessed(self, base: Operand, *, narrow: bool) -> Region | None:
        """Looked up once, in the prologue. Only shared memory has `narrow` addresses."""
        origin = self.origins.get(base) if isinstance(base, Register) else None
        if isinstance(base, Symbol) and base.name in self.layout.shared_names:
            origin = base.name
        if origin is None or isinstance(origin, str) != narrow:
            return None
        if origin not in self._regions:
            with self.ir.in_prologue():
                if isinstance(origin, str):
                    address = self.ir.constant(U32, self.layout.addresses[origin])
                    if self.layout.is_ranked:
                        rank = Value(U32, self.ir.field("%context", abi.Context.rank.offset, "i32", fixed=True))
                        address = self.ir.integer(
                            "add", address, with_constant(self.ir, "shl", rank, abi.SHARED_ID_SHIFT)
                        )
                else:
                    parameters = self.ir.field("%context", abi.Context.parameters.offset, "ptr", fixed=True)
                    address = Value(U64, self.ir.field(parameters, origin, "i64", fixed=True))
                self._regions[origin] = self.at(address)
        return self._regions[origin]

    def at(self, base: Value) -> Region:
        """Looks up the base register, not the sum, so that neighbouring accesses share the work."""
        ir, shared = self.ir, base.type == U32
        if shared:
            id = ir.resize(with_constant(ir, "shr", base, abi.SHARED_ID_SHIFT), U64)
        else:
            id = with_constant(ir, "and", with_constant(ir, "shr", base, abi.ID_SHIFT), abi.TABLE_SIZE - 1)
        table = ir.field("%context", (abi.Context.shared if shared else abi.Context.table).offset, "ptr", fixed=True)
        entry = ir.offset(table, with_constant(ir, "mul", id, ctypes.sizeof(abi.Region)).term)
        return Region(
            ir.resize(Value(U64, ir.field(entry, abi.Region.start.offset, "i64", fixed=True)), base.type),
            Value(U64, ir.field(entry, abi.Region.size.offset, "i64", fixed=True)),
            ir.field(entry, abi.Region.host.offset, "ptr", fixed=True),
            ir.field(entry, abi.Region.shadow.offset, "ptr", fixed=True),
        )
