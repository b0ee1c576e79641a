"""Shows that no lane touched a byte that another stored, so that the order of the threads cannot have mattered.

In a region that is stored to, each access must be a row with one element for each lane. If all rows have the same
element size and start at the same place modulo their length, every byte belongs to one lane.
"""

from __future__ import annotations

from typing import NamedTuple

from validator.ptxsim.abi import LANES
from validator.ptxsim.jit.lanes.ir import LaneEmitter
from validator.ptxsim.jit.regions import Region


class _Record(NamedTuple):
    aliased: str  # another region shares its bytes
    stored: str  # these three are variables
    bits_in_any: str  # of the rows' keys
    bits_in_all: str


class Ownership:
    def __init__(self, emitter: LaneEmitter, used: list[Region], stored: list[Region]) -> None:
        self.ir = ir = emitter
        self._records = {
            region: _Record(self._aliased(region, used), ir.variable("i1", 0), *map(ir.variable, ["i64"] * 2, (0, -1)))
            for region in stored
        }

    def _aliased(self, region: Region, used: list[Region]) -> str:
        ir, aliased = self.ir, "false"
        with ir.in_prologue():
            for other in used:
                if other != region:
                    for a, b in ((region, other), (other, region)):
                        gap = ir.let(f"sub i64 {self._number(a.host)}, {self._number(b.host)}")
                        aliased = ir.let(f"or i1 {aliased}, {ir.let(f'icmp ult i64 {gap}, {b.size.term}')}")
        return aliased

    def _number(self, pointer: str) -> str:
        return self.ir.let(f"ptrtoint ptr {pointer} to i64")

    def _update(self, variable: str, operation: str, operand: str | int) -> None:
        ir = self.ir
        ir.do(f"store i64 {ir.let(f'{operation} i64 {self._read(variable)}, {operand}')}, ptr {variable}")

    def _read(self, variable: str) -> str:
        return self.ir.let(f"load i64, ptr {variable}")

    def row(self, region: Region, offset: str, size: int, *, store: bool) -> None:
        if record := self._records.get(region):
            length = LANES * size
            key = self.ir.let(f"or i64 {self.ir.let(f'and i64 {offset}, {length - 1}')}, {length}")
            self._update(record.bits_in_any, "or", key)
            self._update(record.bits_in_all, "and", key)
            if store:
                self.ir.do(f"store i1 true, ptr {record.stored}")

    def other_load(self, region: Region) -> None:
        if record := self._records.get(region):
            self._update(record.bits_in_any, "or", -1)
            self._update(record.bits_in_all, "and", 0)

    def check(self) -> None:
        ir = self.ir
        for record in self._records.values():
            mixed = ir.let(f"icmp ne i64 {self._read(record.bits_in_any)}, {self._read(record.bits_in_all)}")
            shared = ir.let(f"or i1 {mixed}, {record.aliased}")
            ir.give_up_if(ir.let(f"and i1 {shared}, {ir.let(f'load i1, ptr {record.stored}')}"))
