"""Finds offsets that a kernel computes in 32 bits, and the size of tensor at which they overflow.

It follows the last thread of the last block down the code once, whatever the branches. So its answers are derived
from one launch, and no run shows them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from validator.ptxsim import abi, semantics
from validator.ptxsim.dataflow import DataFlow
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.flow import written
from validator.ptxsim.limits import MAX_GRID, MAX_THREADS, Shape
from validator.ptxsim.memory import Allocation, Memory
from validator.ptxsim.program import Kernel
from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.operands import Operands
from validator.ptxsim.symbolic.concrete import CONCRETE, numbers_of
from validator.ptxsim.syntax import U32, U64, Address, Immediate, Instruction, Operand, Register, Symbol, Type, space_of

_SUMS = ("add", "sub", "or", "xor", "mov", "selp", "min", "max", "cvt", "cvta")
_PRODUCTS = ("mul", "mad", "shl")
_SIGNED_LIMIT = 2**31
_LARGEST = {"%ctaid.y": MAX_GRID[1], "%ctaid.z": MAX_GRID[2], "%nctaid.y": MAX_GRID[1], "%nctaid.z": MAX_GRID[2]}
_LARGEST |= {f"%{name}.{axis}": MAX_THREADS for name in ("tid", "ntid") for axis in "xyz"}


@dataclass(frozen=True)
class Overflow:
    product: Instruction  # the multiplication that wraps
    allocation: Allocation
    growth: float  # how many times larger the allocation can get


@dataclass(frozen=True)
class _Widened:
    """A 32-bit product, as one term of a 64-bit address."""

    product: Instruction
    limit: int
    value: int | None  # in the last thread; None if it comes from memory or from a loop
    step: int = 1  # the bytes that one unit of it moves the address


@dataclass(frozen=True)
class _Known:
    """What is known of a register, beside its value."""

    varies: bool = False  # with the block, the trip of a loop or the data
    largest: float = math.inf  # in any launch
    product: Instruction | None = None  # of 32 bits, and able to overflow
    terms: tuple[_Widened, ...] = field(default=())
    has_wide_term: bool = False  # one that varies, and cannot overflow
    allocation: Allocation | None = None  # that it points into


def overflows(kernel: Kernel, shape: Shape, parameters: bytes, memory: Memory) -> Iterator[Overflow]:
    flow = DataFlow(kernel.flat.body)
    walk = _Walk(kernel, shape, parameters, memory, flow)
    feeding = {id(instruction) for instruction in flow.behind_addresses()}
    for instruction in flow.instructions:
        if space_of(instruction) in ("global", "generic"):
            for operand in instruction.operands:
                if isinstance(operand, Address):
                    yield from _of_address(walk.known_of(operand.base))
        if id(instruction) in feeding:
            walk.execute(instruction)


def _of_address(address: _Known) -> Iterator[Overflow]:
    allocation = address.allocation
    if allocation is None or not allocation.data.size:
        return
    for term in address.terms:
        if term.value is None and address.has_wide_term:  # which may be the one that spans the tensor
            continue
        whole = allocation.data.size / term.step
        # The last thread's first access lies a little before the end.
        reach = whole if term.value is None or 2 * term.value >= whole else term.value
        if reach > 0:
            yield Overflow(term.product, allocation, term.limit / reach)


class _Walk(Operands):
    def __init__(self, kernel: Kernel, shape: Shape, parameters: bytes, memory: Memory, flow: DataFlow) -> None:
        super().__init__(CONCRETE, kernel.layout.addresses, kernel.layout.target)
        self._sides = {"ntid": shape.block, "nctaid": shape.grid, "cluster_nctaid": shape.cluster}
        self._parameters = parameters
        self._memory = memory
        self._writers = Counter(register for instruction in flow.instructions for register in written(instruction))
        self._values: dict[Register, Value] = {}
        self._facts: dict[Register, _Known] = {}

    def load(self, register: Register) -> Value:
        if register not in self._values:
            raise Unsupported("a value from memory or from a loop")
        return self._values[register]

    def store(self, register: Register, value: Value) -> None:
        self._values[register] = value

    def coordinate(self, name: str, axis: int) -> Value:
        number = self._sides[name][axis] if name in self._sides else self._sides[f"n{name}"][axis] - 1
        return CONCRETE.constant(U32, number)

    def state(self, name: str) -> Value | None:
        return CONCRETE.constant(U32, math.prod(self._sides["ntid"]) - 1) if name == "thread" else None

    def known_of(self, operand: Operand) -> _Known:
        if isinstance(operand, Register):
            return self._facts.get(operand, _Known())
        if isinstance(operand, Immediate):
            return _Known(largest=abs(operand.value))
        if isinstance(operand, Symbol):
            return _Known(varies=operand.name.startswith("%ctaid"), largest=_LARGEST.get(operand.name, math.inf))
        return _Known()

    def _number(self, operand: Operand, type: Type) -> int | None:
        try:
            return int(numbers_of(self.read(operand, type))[0])
        except Unsupported:
            return None

    def execute(self, instruction: Instruction) -> None:
        targets = written(instruction)
        if instruction.opcode == "ld" and space_of(instruction) == "param":
            self._load_parameters(instruction)
            return
        known = self._result_of(instruction)
        try:
            if any(type.is_float for type in instruction.types) or instruction.opcode in ("ld", "ldu", "atom"):
                raise Unsupported("a value that is not followed")
            semantics.execute(instruction, CONCRETE, self)
        except Unsupported:
            for register in targets:
                self._values.pop(register, None)
        for register in targets:
            self._facts[register] = known
            if self._writers[register] > 1 and register.type.bits == 32:  # a loop's counter, as a rule
                self._values.pop(register, None)
                self._facts[register] = replace(known, varies=True, largest=math.inf)

    def _load_parameters(self, instruction: Instruction) -> None:
        address, type = instruction.operands[1], instruction.types[-1]
        base = self._number(address.base, U64) if isinstance(address, Address) else None
        for lane, register in enumerate(written(instruction)):
            self._values.pop(register, None)
            self._facts[register] = _Known()
            if isinstance(address, Address) and base and base >> abi.ID_SHIFT == abi.PARAM_WINDOW and not type.is_float:
                start = base % (1 << abi.ID_SHIFT) + address.offset + lane * type.bytes
                number = int.from_bytes(self._parameters[start : start + type.bytes], "little")
                self.write(register, CONCRETE.constant(type, number))
                pointed = self._memory.locate(number)
                self._facts[register] = _Known(allocation=pointed[0] if pointed else None)

    def _result_of(self, instruction: Instruction) -> _Known:
        sources = [self.known_of(operand) for operand in instruction.operands[1:]]
        varies = any(source.varies for source in sources) or instruction.opcode in ("ld", "ldu", "atom")
        is_linear = instruction.opcode in (*_SUMS, *_PRODUCTS) and "hi" not in instruction.modifiers
        targets = written(instruction)
        is_wide = targets[0].type.bits == 64
        if not is_linear or len(targets) > 1 or any(type.is_float for type in instruction.types):
            masks = [source.largest for source in sources if instruction.opcode == "and"]
            return _Known(varies, min(masks, default=math.inf), has_wide_term=varies and is_wide)
        return self._wide(instruction, varies) if is_wide else _narrow(instruction, sources, varies)

    def _wide(self, instruction: Instruction, varies: bool) -> _Known:
        operands, type = instruction.operands[1:], instruction.types[-1]
        parts = [self._widened(operand, type) for operand in operands[: 2 if instruction.opcode == "selp" else 3]]
        if instruction.opcode in _PRODUCTS:
            first, second = (self._number(operand, type) for operand in operands[:2])
            if instruction.opcode == "shl":
                first, second = None, None if second is None else 1 << second % 64
            parts[:2] = _scaled(parts[0], second), _scaled(parts[1], first)
        return _Known(
            varies,
            terms=tuple(dict.fromkeys(term for part in parts for term in part.terms)),
            has_wide_term=any(part.has_wide_term for part in parts),
            allocation=next((part.allocation for part in parts if part.allocation), None),
        )

    def _widened(self, operand: Operand, type: Type) -> _Known:
        known = self.known_of(operand)
        if not isinstance(operand, Register) or operand.type.bits == 64:
            return known
        if known.product is None:
            return _Known(has_wide_term=known.varies)
        limit = _SIGNED_LIMIT if type.signed else 2 * _SIGNED_LIMIT
        return _Known(terms=(_Widened(known.product, limit, self._number(operand, type)),))


def _scaled(known: _Known, factor: int | None) -> _Known:
    if not factor:
        return _Known(has_wide_term=known.has_wide_term or bool(known.terms))
    return replace(known, terms=tuple(replace(term, step=term.step * abs(factor)) for term in known.terms))


def _narrow(instruction: Instruction, sources: list[_Known], varies: bool) -> _Known:
    sizes = [source.largest for source in sources[: 2 if instruction.opcode == "selp" else 3]]
    product = next((source.product for source in sources if source.product), None)
    if instruction.opcode in _PRODUCTS:
        factor = 2.0 ** min(sizes[1], 32) if instruction.opcode == "shl" else sizes[1]
        sizes[:2] = [sizes[0] * factor if sizes[0] and factor else 0]
        if (sources[0].varies or sources[1].varies) and sizes[0] >= _SIGNED_LIMIT:
            product = instruction
    return _Known(varies, sum(sizes), product)
