"""Loads and stores of all lanes at once. Whatever might be a fault is left to the scalar code, which reports it."""

from __future__ import annotations

from collections.abc import Iterable

from validator.ptxsim import abi
from validator.ptxsim.abi import LANES
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.jit.ir import llvm_type
from validator.ptxsim.jit.lanes.ir import LaneEmitter
from validator.ptxsim.jit.lanes.ownership import Ownership
from validator.ptxsim.jit.lanes.registers import LaneRegisters
from validator.ptxsim.jit.regions import Region, Regions
from validator.ptxsim.semantics import Value
from validator.ptxsim.syntax import U64, Address, Instruction, Symbol, Type, access_size, items, space_of, vector_width

LOADS, STORE = ("ld", "ldu"), "st"
GATHER = "declare i32 @ptx_gather(ptr, ptr, i64, ptr, i32) nounwind"
_WIDEST = 32  # bytes that one thread loads
_UNDO_FOOTER = 24  # after the old bytes and their old shadow: where each of the two was, and their length


def _numbers(type: str, numbers: Iterable[int]) -> str:
    return f"<{', '.join(f'{type} {number}' for number in numbers)}>"


class LaneAccesses:
    def __init__(self, registers: LaneRegisters, regions: Regions, code: list[Instruction]) -> None:
        self.ir: LaneEmitter = registers.ir
        self.registers, self.regions = registers, regions
        found = [(region, i.opcode) for i in code if i.opcode in (*LOADS, STORE) and (region := self._region(i))]
        stored = [region for region, opcode in found if opcode == STORE]
        self.ownership = Ownership(self.ir, [*dict(found)], [*dict.fromkeys(stored)])
        self._row, self._offsets = map(self.ir.variable, (f"[{LANES * _WIDEST} x i8]", self.ir.llvm_type(U64)))

    def _region(self, instruction: Instruction) -> Region | None:
        space, address = space_of(instruction), instruction.operands[instruction.opcode != STORE]
        if space in ("local", "param") or not isinstance(address, Address):
            return None
        return self.regions.guessed(address.base, narrow=space == "shared")

    def emit(self, instruction: Instruction) -> None:
        type, width = instruction.types[-1], vector_width(instruction)
        first, second = instruction.operands[:2]
        address, region = first if instruction.opcode == STORE else second, self._region(instruction)
        assert isinstance(address, Address)
        if instruction.opcode == STORE:
            values = [self.registers.read(item, type.raw) for item in items(second)]
            if region is None or len(values) != width:
                raise Unsupported("a store of unknown origin in lanes")
            self._store(region, address, values)
            return
        values = self._load(region, address, type.raw, width) if region else self._parameter(instruction, address)
        for target, value in zip(items(first), values, strict=True):
            self.registers.write(target, value if type.is_float else Value(type, value.term))

    def _parameter(self, instruction: Instruction, address: Address) -> list[Value]:
        layout, base = self.regions.layout, address.base
        if space_of(instruction) != "param" or not isinstance(base, Symbol) or base.name not in layout.parameters:
            raise Unsupported("a load of unknown origin in lanes")
        at = layout.parameters[base.name] + address.offset
        if not 0 <= at <= layout.parameter_size - access_size(instruction):
            raise Unsupported("a load past the parameters in lanes")
        parameters = self.ir.field("%context", abi.Context.parameters.offset, "ptr", fixed=True)
        return self._read_one(self.ir.offset(parameters, at), instruction.types[-1].raw, vector_width(instruction))

    def _locate(self, region: Region, address: Address) -> tuple[Value, str]:
        """The lanes' base addresses, and the first lane's offset into the region."""
        ir, type = self.ir, region.start.type
        base, scalar = self.registers.read(address.base, type), llvm_type(type)
        offset = ir.let(f"sub {scalar} {ir.lane(base, 0)}, {region.start.term}")
        offset = ir.let(f"add {scalar} {offset}, {self.regions.ir.constant(type, address.offset).term}")
        return base, offset if type == U64 else ir.let(f"zext {scalar} {offset} to i64")

    def _has_stride(self, base: Value, stride: int) -> str:
        ir = self.ir
        steps = Value(base.type, _numbers(llvm_type(base.type), (lane * stride for lane in range(LANES))))
        return ir.every(ir.compare("eq", base, ir.integer("add", ir.splat(base.type, ir.lane(base, 0)), steps)))

    def _checked(self, region: Region, offset: str, size: int, count: int) -> str:
        """The host pointer of `count` elements. As in the scalar code, one comparison tests bounds and alignment."""
        ir, shift = self.ir, size.bit_length() - 1
        low = ir.let(f"shl i64 {ir.let(f'and i64 {offset}, {size - 1}')}, {min(63, 64 - shift)}")
        index = ir.let(f"or i64 {ir.let(f'lshr i64 {offset}, {shift}')}, {low}")
        with self.regions.ir.in_prologue():
            scalar = self.regions.ir
            elements = scalar.integer("shr", region.size, scalar.constant(U64, shift))
            starts = scalar.call("llvm.usub.sat.i64", U64, elements, scalar.constant(U64, count - 1))
        ir.give_up_if(ir.let(f"icmp uge i64 {index}, {starts.term}"))
        return ir.offset(region.host, offset)

    def _read_one(self, pointer: str, element: Type, width: int) -> list[Value]:
        places = (self.ir.offset(pointer, index * element.bytes) for index in range(width))
        return [self.ir.splat(element, self.ir.let(f"load i{element.bits}, ptr {at}, align 1")) for at in places]

    def _read_row(self, pointer: str, element: Type, width: int) -> list[Value]:
        ir, whole = self.ir, f"<{LANES * width} x i{element.bits}>"
        row = ir.let(f"load {whole}, ptr {pointer}, align 1")
        picks = (_numbers("i32", range(index, LANES * width, width)) for index in range(width))
        shuffle = f"shufflevector {whole} {row}, {whole} poison, <{LANES} x i32>"
        return [Value(element, ir.let(f"{shuffle} {pick}")) for pick in picks]

    def _load(self, region: Region, address: Address, element: Type, width: int) -> list[Value]:
        ir, size = self.ir, element.bytes * width
        base, offset = self._locate(region, address)
        row, not_row, one, scattered, done = (ir.name() for _ in range(5))
        arrivals: list[tuple[list[Value], str]] = []

        def arrive(values: list[Value]) -> None:
            arrivals.append((values, ir.block))
            ir.jump(done)

        ir.do(f"br i1 {self._has_stride(base, size)}, label %{row}, label %{not_row}")
        ir.start(row)
        self.ownership.row(region, offset, size, store=False)
        arrive(self._read_row(self._checked(region, offset, size, LANES), element, width))
        ir.start(not_row)
        self.ownership.other_load(region)
        ir.do(f"br i1 {self._has_stride(base, 0)}, label %{one}, label %{scattered}")
        ir.start(one)
        arrive(self._read_one(self._checked(region, offset, size, 1), element, width))
        ir.start(scattered)
        arrive(self._read_row(self._gathered(region, base, address.offset, size), element, width))
        ir.start(done)
        choices = (", ".join(f"[{values[n].term}, %{block}]" for values, block in arrivals) for n in range(width))
        loaded = [Value(element, ir.let(f"phi {ir.llvm_type(element)} {choice}")) for choice in choices]
        poison = ir.splat(element, ir.field("%context", abi.Context.poison.offset, f"i{element.bits}", fixed=True))
        for value in loaded:
            ir.give_up_if(ir.some(ir.compare("eq", value, poison)))
        return loaded

    def _gathered(self, region: Region, base: Value, displacement: int, size: int) -> str:
        ir = self.ir
        addresses = ir.integer("add", base, ir.constant(base.type, displacement))
        offsets = ir.resize(ir.integer("sub", addresses, ir.splat(base.type, region.start.term)), U64)
        ir.do(f"store {ir.typed(offsets)}, ptr {self._offsets}")
        arguments = f"ptr {self._row}, ptr {region.host}, i64 {region.size.term}, ptr {self._offsets}, i32 {size}"
        ir.give_up_if(ir.let(f"icmp eq i32 {ir.let(f'call i32 @ptx_gather({arguments})')}, 0"))
        return self._row

    def _store(self, region: Region, address: Address, values: list[Value]) -> None:
        ir, bits, width = self.ir, values[0].type.bits, len(values)
        size, whole = width * bits // 8, f"<{LANES * width} x i{bits}>"
        base, offset = self._locate(region, address)
        ir.give_up_if(ir.let(f"xor i1 {self._has_stride(base, size)}, true"))
        host, shadow = self._checked(region, offset, size, LANES), ir.offset(region.shadow, offset)
        self.ownership.row(region, offset, size, store=True)
        self._remember(host, shadow, whole, LANES * size)
        ir.do(f"store {whole} splat (i{bits} -1), ptr {shadow}, align 1")
        ir.do(f"store {whole} {self._interleaved([value.term for value in values], bits)}, ptr {host}, align 1")

    def _interleaved(self, vectors: list[str], bits: int) -> str:
        if len(vectors) == 1:
            return vectors[0]
        count = LANES * len(vectors) // 2
        even, odd = (f"<{count} x i{bits}> {self._interleaved(vectors[n::2], bits)}" for n in (0, 1))
        picks = _numbers("i32", (n // 2 + n % 2 * count for n in range(2 * count)))
        return self.ir.let(f"shufflevector {even}, {odd}, <{2 * count} x i32> {picks}")

    def _remember(self, host: str, shadow: str, row: str, length: int) -> None:
        """Adds to the undo log, as `native/lanes.h` reads it."""
        ir = self.ir
        entry = ir.let("load ptr, ptr %logged")
        end = ir.offset(entry, 2 * length + _UNDO_FOOTER)
        ir.give_up_if(ir.let(f"icmp ugt ptr {end}, {ir.offset('%undo', abi.UNDO_BYTES)}"))
        for number, pointer in enumerate((host, shadow)):
            old = ir.let(f"load {row}, ptr {pointer}, align 1")
            ir.do(f"store {row} {old}, ptr {ir.offset(entry, number * length)}, align 1")
            ir.do(f"store ptr {pointer}, ptr {ir.offset(entry, 2 * length + 8 * number)}")
        ir.do(f"store i64 {length}, ptr {ir.offset(entry, 2 * length + 16)}")
        ir.do(f"store ptr {end}, ptr %logged")
