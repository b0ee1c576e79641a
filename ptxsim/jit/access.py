"""Loads, stores and atomics, with the bounds, alignment and initialisation observers compiled in."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Literal

from validator.ptxsim import abi
from validator.ptxsim.jit.ir import OFF_FRAME, Emitter, typed
from validator.ptxsim.jit.places import WINDOWS, Place, Places, generic
from validator.ptxsim.precise import RESIDUAL, UNPAUSED
from validator.ptxsim.semantics import Value, atomic
from validator.ptxsim.semantics.table import Registers, require_known, test, unknown, with_constant
from validator.ptxsim.syntax import (
    PRED,
    SPACES,
    U32,
    U64,
    VECTORS,
    Address,
    Instruction,
    Operand,
    Symbol,
    Type,
    access_size,
    items,
    space_of,
    vector_width,
)

OPCODES = ("ld", "ldu", "st", "atom", "red")
SLOW_PATH = "declare ptr @ptx_access(ptr, i64, i32, i32, i32) nounwind cold"
OBSERVERS = """declare void @ptx_meter_block(ptr, i32)
declare void @ptx_meter_access(ptr, i64, i32, i32, i32)
declare i32 @ptx_race_access(ptr, i64, i32, ptr)
declare void @ptx_race_fence(ptr, i32)
declare void @ptx_race_proxy_fence(ptr)
declare void @ptx_race_commit(ptr, i32)
declare void @ptx_race_wait(ptr, i32, i32)
declare i64 @ptx_race_ticket(ptr, i32)
declare void @ptx_race_use(ptr, i32, i64)"""
Observer = Literal["", "cost", "races"]
_ORDERING = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "cluster", "gpu", "sys")
_CACHING = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L2::64B", "L2::128B", "L2::256B", "L2::cache_hint")
_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
_EVICTION = tuple(f"{cache}::{how}" for cache in ("L1", "L2") for how in _PRIORITIES)
_KNOWN = frozenset((*SPACES, *_ORDERING, *_CACHING, *_EVICTION))


def convert_address(ir: Emitter, registers: Registers, instruction: Instruction) -> None:
    """`cvta` and `isspacep`."""
    space = space_of(instruction)
    require_known(instruction, frozenset((*SPACES, "to")))
    destination, source = instruction.operands
    address = registers.read(source, U64)
    if instruction.opcode == "isspacep":
        window = with_constant(ir, "shr", address, abi.ID_SHIFT)
        if space == "const":
            raise unknown(instruction)
        is_global = test(ir, "ge", window, abi.FIRST_ALLOCATION)
        address = test(ir, "eq", window, WINDOWS[space]) if space in WINDOWS else is_global
    elif space in ("shared", "local"):
        address = generic(ir, address, space) if "to" not in instruction.modifiers else ir.resize(address, U32)
    registers.write(destination, address)


class Accesses:
    def __init__(self, places: Places, observer: Observer) -> None:
        self.places, self.observer = places, observer
        self.ir, self.registers, self.layout = places.ir, places.registers, places.layout

    def emit(self, instruction: Instruction, site: int) -> None:
        if not instruction.types:
            raise unknown(instruction)
        if instruction.opcode in ("atom", "red"):
            self._atomic(instruction, site)
            return
        require_known(instruction, _KNOWN | {*VECTORS, *abi.AGENTS, "async", RESIDUAL, UNPAUSED})
        type, width = instruction.types[-1], vector_width(instruction)
        first, second = instruction.operands[:2]
        if RESIDUAL in instruction.modifiers:
            self._residual(instruction)
        elif instruction.opcode == "st":
            self._store(instruction, first, [self.registers.read(item, type.raw) for item in items(second)], site)
        else:
            for target, value in zip(items(first), self._load(instruction, second, width, site), strict=True):
                self.registers.write(target, value if type.is_float else Value(type, value.term))

    def _residual(self, instruction: Instruction) -> None:
        """Any fault is left for the access that this is the twin of."""
        ir, element = self.ir, instruction.types[-1].raw
        first, second = instruction.operands[:2]
        address = first if instruction.opcode == "st" else second
        host = self._parameter(instruction, address) or self.places.of(instruction, address).readable
        ir.declarations["ptx_residual"] = "declare ptr @ptx_residual(ptr) nounwind"
        twin = ir.let(f"call ptr @ptx_residual(ptr {host}){OFF_FRAME}")
        if instruction.opcode == "st":
            for index, item in enumerate(items(second)):
                value = typed(self.registers.read(item, element))
                ir.do(f"store {value}, ptr {ir.offset(twin, index * element.bytes)}, align 1{OFF_FRAME}")
        else:
            for target, held in zip(items(first), self._read(twin, element, vector_width(instruction)), strict=True):
                self.registers.write(target, held)

    def _is_launch_parameter(self, operand: Operand) -> bool:
        base = operand.base if isinstance(operand, Address) else None
        return isinstance(base, Symbol) and base.name in self.layout.parameters

    def _parameter(self, instruction: Instruction, operand: Operand) -> str | None:
        """The host pointer of a named parameter, which needs no check."""
        if space_of(instruction) != "param" or not isinstance(operand, Address) or not isinstance(operand.base, Symbol):
            return None
        name, offset = operand.base.name, operand.offset
        if name in self.layout.parameters:
            pointer = self.ir.field("%context", abi.Context.parameters.offset, "ptr", fixed=True)
            at, size = self.layout.parameters[name] + offset, self.layout.parameter_size
        else:
            pointer, at, size = "%local", self.layout.locals[name] + offset, self.layout.local_size
        if not 0 <= at <= size - access_size(instruction):
            return None
        if instruction.opcode == "st":
            shadow = self.ir.offset("%local", at + self.layout.local_size)
            self.ir.do(f"store i{8 * access_size(instruction)} -1, ptr {shadow}, align 1{OFF_FRAME}")
        return self.ir.offset(pointer, at)

    def _slow(self, place: Place, site: int, size: int, *, store: bool) -> str:
        arguments = f"ptr %context, {typed(place.address)}, i32 {site}, i32 {size}, i32 {int(store)}"
        return self.ir.let(f"call ptr @ptx_access({arguments}){OFF_FRAME}")

    def _meter(self, instruction: Instruction, place: Place, site: int) -> None:
        if self.observer == "cost":
            size, atomic = access_size(instruction), int(instruction.opcode in ("atom", "red"))
            arguments = f"ptr %context, {typed(place.address)}, i32 {site}, i32 {size}, i32 {atomic}"
            self.ir.do(f"call void @ptx_meter_access({arguments}){OFF_FRAME}")

    def _race(self, instruction: Instruction, place: Place, site: int, stored: list[Value]) -> Value | None:
        """Gives what a garbled load is to read instead, or zero."""
        if self.observer != "races" or space_of(instruction) not in ("global", "shared", "generic"):
            return None
        for index, value in enumerate(stored):
            self.ir.do(
                f"store {typed(value)}, ptr {self.ir.offset('%staged', index * value.type.bytes)}, align 1{OFF_FRAME}"
            )
        arguments = f"ptr %context, {typed(place.address)}, i32 {site}, ptr {'%staged' if stored else 'null'}"
        call, ir = f"call i32 @ptx_race_access({arguments}){OFF_FRAME}", self.ir
        if stored or not (settled := self._settled(instruction, place)):
            return Value(U32, ir.let(call))
        before = ir.block
        with ir.when(ir.let(f"xor i1 {settled}, true")):
            garbage, inside = ir.let(call), ir.block
        return Value(U32, ir.let(f"phi i32 [0, %{before}], [{garbage}, %{inside}]"))

    def _settled(self, instruction: Instruction, place: Place) -> str:
        """Whether the race observer's stamps say that it has nothing to learn from this load."""
        ir, size, plain = self.ir, access_size(instruction), {*_ORDERING, *abi.AGENTS}.isdisjoint(instruction.modifiers)
        if instruction.opcode != "ld" or space_of(instruction) != "shared" or size < 4 or not plain:
            return ""
        generation = Value(U32, ir.field("%context", abi.Context.generation.offset, "i32"))
        warp = with_constant(ir, "add", self.registers.read(Symbol("%warpid"), U32), 1)
        stamps = ir.offset(place.host, ir.field("%context", abi.Context.stamps.offset, "i64", fixed=True))
        stamps = ir.let(
            f"select i1 {place.valid}, ptr {stamps}, ptr {ir.offset('%context', abi.Context.poison.offset)}"
        )
        settled = Value(PRED, place.valid)
        for stamp in self._read(stamps, U32, size // 4):
            own = ir.compare("eq", stamp, ir.integer("add", generation, warp))
            settled = ir.integer("and", settled, ir.integer("or", ir.compare("eq", stamp, generation), own))
        return str(settled.term)

    def _load(self, instruction: Instruction, operand: Operand, width: int, site: int) -> list[Value]:
        ir, element = self.ir, instruction.types[-1].raw
        # A launch's parameters are read once for a list of threads, so that LLVM can hoist what follows from them.
        with ir.in_prologue() if self._is_launch_parameter(operand) else nullcontext():
            if pointer := self._parameter(instruction, operand):
                return self._read(pointer, element, width)
        place = self.places.of(instruction, operand)
        self._meter(instruction, place, site)
        garbage = self._race(instruction, place, site, [])
        # An invalid access reads the poison, so one rare branch serves every check.
        poison = ir.offset("%context", abi.Context.poison.offset)
        fast = self._read(place.readable, element, width)
        pattern = Value(element, ir.field(poison, 0, f"i{element.bits}", fixed=True))
        suspect = ir.compare("eq", fast[0], pattern)
        for value in fast[1:]:
            suspect = ir.integer("or", suspect, ir.compare("eq", value, pattern))
        before = ir.block
        with ir.when(suspect.term, rare=True):
            slow = self._read(self._slow(place, site, access_size(instruction), store=False), element, width)
            inside = ir.block
        values = [
            Value(element, ir.let(f"phi i{element.bits} [{a.term}, %{before}], [{b.term}, %{inside}]"))
            for a, b in zip(fast, slow, strict=True)
        ]
        if garbage is None:
            return values
        repeated = ir.resize(with_constant(ir, "mul", ir.resize(garbage, U64), 2**32 + 1), element)
        return [ir.select(test(ir, "ne", garbage, 0), repeated, value) for value in values]

    def _read(self, pointer: str, element: Type, width: int) -> list[Value]:
        pointers = [self.ir.offset(pointer, index * element.bytes) for index in range(width)]
        return [Value(element, self.ir.let(f"load i{element.bits}, ptr {at}, align 1{OFF_FRAME}")) for at in pointers]

    def _store(self, instruction: Instruction, operand: Operand, values: list[Value], site: int) -> None:
        ir, size = self.ir, access_size(instruction)
        pointer = self._parameter(instruction, operand)
        if pointer is None:
            place, before = self.places.of(instruction, operand), ir.block
            if instruction.opcode == "st":  # an atomic was observed as it loaded
                self._meter(instruction, place, site)
                self._race(instruction, place, site, values)
            with ir.when(ir.let(f"xor i1 {place.valid}, true"), rare=True):
                slow, inside = self._slow(place, site, size, store=True), ir.block
            pointer, shadow = (
                ir.let(f"phi ptr [{fast}, %{before}], [{slow}, %{inside}]") for fast in (place.host, place.shadow)
            )
            ir.do(f"store i{8 * size} -1, ptr {shadow}, align 1{OFF_FRAME}")
        for index, value in enumerate(values):
            ir.do(f"store {typed(value)}, ptr {ir.offset(pointer, index * value.type.bytes)}, align 1{OFF_FRAME}")

    def _atomic(self, instruction: Instruction, site: int) -> None:
        """Threads run one at a time, so a plain read and write is atomic."""
        require_known(instruction, _KNOWN | {*atomic.OPERATIONS, "noftz"})
        type = instruction.types[-1]
        operation = next(modifier for modifier in instruction.modifiers if modifier in atomic.OPERATIONS)
        if type.is_float and operation != "add":
            raise unknown(instruction)
        address, *sources = instruction.operands[instruction.opcode == "atom" :]
        given = [self.ir.reinterpret(self.registers.read(source, type), type.raw) for source in sources]
        (old,) = self._load(instruction, address, 1, site)
        self._store(
            instruction, address, [atomic.updated(self.ir, operation, type, old, given, space_of(instruction))], site
        )
        if instruction.opcode == "atom":
            self.registers.write(instruction.operands[0], old)
