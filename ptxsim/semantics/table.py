"""The table of instruction semantics: a row for each opcode that only computes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from validator.ptxsim.errors import Unsupported
from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.syntax import PRED, TYPES, Instruction, Operand, Register, Type, items

CARRY = Register("%carry", PRED)


class Registers(Protocol):
    def read(self, operand: Operand, type: Type) -> Value: ...

    def write(self, operand: Operand, value: Value) -> None: ...


@dataclass
class Step:
    """One instruction as a row sees it. For a packed type, one lane of it."""

    instruction: Instruction
    domain: Domain
    registers: Registers
    lane: int | None = None

    @property
    def type(self) -> Type:
        """The type of the sources: the last one named."""
        type = self.instruction.types[-1]
        return type if self.lane is None else type.lane

    def has(self, modifier: str) -> bool:
        return modifier in self.instruction.modifiers

    def which(self, *modifiers: str, default: str = "") -> str:
        return next((modifier for modifier in modifiers if self.has(modifier)), default)

    def source(self, index: int, type: Type | None = None) -> Value:
        operand, whole = self.instruction.operands[index], self.instruction.types[-1]
        if type is None and self.lane is not None:
            return unpack(self.domain, self.registers.read(operand, whole.raw), whole.lane)[self.lane]
        return self.registers.read(operand, type or whole)

    def sources(self) -> list[Value]:
        return [self.source(index) for index in range(1, len(self.instruction.operands))]


Compute = Callable[[Domain, Step], Value | list[Value]]
_ROWS: dict[tuple[str, bool], tuple[Compute, frozenset[str]]] = {}


def row(opcodes: str, modifiers: str = "", *, floats: bool | None = False) -> Callable[[Compute], Compute]:
    """Registers a row for integer sources, float sources or (None) both. Other modifiers are refused."""

    def register(compute: Compute) -> Compute:
        for opcode in opcodes.split():
            for is_float in (False, True) if floats is None else (floats,):
                _ROWS[opcode, is_float] = compute, frozenset(modifiers.split())
        return compute

    return register


def require_known(instruction: Instruction, modifiers: frozenset[str]) -> None:
    if any(modifier not in modifiers and modifier not in TYPES for modifier in instruction.modifiers):
        raise unknown(instruction)


def uses_carry(instruction: Instruction) -> bool:
    return "cc" in instruction.modifiers or instruction.opcode in ("addc", "subc", "madc")


def unknown(instruction: Instruction) -> Unsupported:
    return Unsupported(f"the PTX instruction {instruction.name}")


def execute(instruction: Instruction, domain: Domain, registers: Registers) -> None:
    types = instruction.types
    entry = _ROWS.get((instruction.opcode, types[-1].is_float)) if types else None
    if entry is None:
        raise unknown(instruction)
    compute, modifiers = entry
    require_known(instruction, modifiers)
    result: Value | list[Value]
    if types[-1].lanes > 1:
        lanes = [compute(domain, Step(instruction, domain, registers, lane)) for lane in range(types[-1].lanes)]
        result = [lane[0] if isinstance(lane, list) else lane for lane in lanes]
        if result[0].type != PRED:
            result = pack(domain, result)
    else:
        result = compute(domain, Step(instruction, domain, registers))
    targets = items(instruction.operands[0])
    for target, value in zip(targets, result if isinstance(result, list) else [result], strict=False):
        registers.write(target, value)


def with_constant(d: Domain, operation: str, value: Value, number: int) -> Value:
    return d.integer(operation, value, d.constant(value.type, number))


def test(d: Domain, relation: str, value: Value, number: int | float) -> Value:
    return d.compare(relation, value, d.constant(value.type, number))


def _concatenated(d: Domain, *parts: Value) -> Value:
    width = parts[0].type.raw.bits
    whole = Type("b", width * len(parts))
    packed = d.constant(whole, 0)
    for index, part in enumerate(parts):
        widened = d.resize(d.reinterpret(part, part.type.raw), whole)
        packed = d.integer("or", packed, with_constant(d, "shl", widened, index * width))
    return packed


def pack(d: Domain, parts: list[Value]) -> Value:
    """Concatenates bits, the first part lowest."""
    if len(parts) == 1:
        return d.reinterpret(parts[0], parts[0].type.raw)
    if len(parts) == 4:
        parts = [pack(d, parts[:2]), pack(d, parts[2:])]
    return d.composite("pack", _concatenated, *parts)


def _half(d: Domain, value: Value, *, upper: bool) -> Value:
    bits = value.type.bits // 2
    return d.resize(with_constant(d, "shr", value, bits * upper), Type("b", bits))


def unpack(d: Domain, value: Value, part: Type) -> list[Value]:
    raw = d.reinterpret(value, value.type.raw)
    if raw.type.bits <= part.bits:
        return [d.reinterpret(raw, part)]
    halves = (d.composite(name, partial(_half, upper=name == "upper"), raw) for name in ("lower", "upper"))
    return [piece for half in halves for piece in unpack(d, half, part)]
