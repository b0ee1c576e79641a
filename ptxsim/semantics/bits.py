"""Logic, shifts, bit fields and moves."""

from __future__ import annotations

from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.table import Step, pack, row, test, unpack, with_constant
from validator.ptxsim.syntax import TYPES, U32, Group, Type

# The selectors that each mode of `prmt` stands for, when its operand's low bits are 3, 2, 1 and 0.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def invert(d: Domain, value: Value) -> Value:
    return with_constant(d, "xor", value, -1)


def _shift(d: Domain, operation: str, value: Value, amount: Value) -> Value:
    """PTX clamps the amount, a u32, to the width."""
    bits = value.type.bits
    shifted = d.integer(operation, value, d.resize(with_constant(d, "min", amount, bits - 1), value.type))
    if operation == "shr" and value.type.signed:
        return shifted
    return d.select(test(d, "lt", amount, bits), shifted, d.constant(value.type, 0))


def _low_mask(d: Domain, type: Type, length: Value) -> Value:
    return invert(d, _shift(d, "shl", d.constant(type, -1), length))


def _blend(d: Domain, mask: Value, inside: Value, outside: Value) -> Value:
    return d.integer("or", d.integer("and", inside, mask), d.integer("and", outside, invert(d, mask)))


@row("mov", floats=None)
def _mov(d: Domain, s: Step) -> Value | list[Value]:
    destination, source = s.instruction.operands
    if isinstance(source, Group):
        part = Type("b", s.type.bits // len(source.items))
        return pack(d, [s.registers.read(item, part) for item in source.items])
    if isinstance(destination, Group):
        return unpack(d, s.source(1), Type("b", s.type.bits // len(destination.items)))
    return s.source(1)


@row("and or xor")
def _logic(d: Domain, s: Step) -> Value:
    return d.integer(s.instruction.opcode, *s.sources())


@row("not")
def _not(d: Domain, s: Step) -> Value:
    return invert(d, s.source(1))


@row("cnot")
def _cnot(d: Domain, s: Step) -> Value:
    return d.resize(test(d, "eq", s.source(1), 0), s.type)


@row("lop3")
def _lop3(d: Domain, s: Step) -> Value:
    a, b, c, table = s.sources()
    result = zero = d.constant(s.type, 0)
    for index in range(8):
        x, y, z = (v if index & bit else invert(d, v) for v, bit in ((a, 4), (b, 2), (c, 1)))
        wanted = test(d, "ne", with_constant(d, "and", table, 1 << index), 0)
        result = d.integer("or", result, d.select(wanted, d.integer("and", x, d.integer("and", y, z)), zero))
    return result


@row("shl shr")
def _shl_shr(d: Domain, s: Step) -> Value:
    return _shift(d, s.instruction.opcode, s.source(1), s.source(2, U32))


def _limited(d: Domain, s: Step, amount: Value) -> Value:
    return with_constant(d, "min", amount, 32) if s.has("clamp") else with_constant(d, "and", amount, 31)


@row("shf", "l r clamp wrap")
def _funnel(d: Domain, s: Step) -> Value:
    both = pack(d, [s.source(1), s.source(2)])
    shifted = _shift(d, "shl" if s.has("l") else "shr", both, _limited(d, s, s.source(3, U32)))
    return unpack(d, shifted, s.type)[s.has("l")]


@row("popc clz")
def _count(d: Domain, s: Step) -> Value:
    return d.resize(d.integer(s.instruction.opcode, s.source(1)), U32)


@row("brev")
def _brev(d: Domain, s: Step) -> Value:
    return d.integer("brev", s.source(1))


@row("bfind", "shiftamt")
def _bfind(d: Domain, s: Step) -> Value:
    a = s.source(1)
    if s.type.signed:
        a = d.select(test(d, "lt", a, 0), invert(d, a), a)
    zeros = d.resize(d.integer("clz", a), U32)
    found = zeros if s.has("shiftamt") else d.integer("sub", d.constant(U32, s.type.bits - 1), zeros)
    return d.select(test(d, "eq", a, 0), d.constant(U32, -1), found)


def _extend(d: Domain, value: Value, length: Value) -> Value:
    """The low `length` bits, extended by the value's signedness."""
    spare = d.integer("sub", d.constant(U32, value.type.bits), with_constant(d, "min", length, value.type.bits))
    return _shift(d, "shr", _shift(d, "shl", value, spare), spare)


def _field(d: Domain, s: Step, *operands: int) -> list[Value]:
    """Its position and length. The ISA takes the low byte of each, but for 64 bits a GPU takes the whole word."""
    return [with_constant(d, "min" if s.type.bits == 64 else "and", s.source(at, U32), 0xFF) for at in operands]


@row("bfe")
def _bfe(d: Domain, s: Step) -> Value:
    position, length = _field(d, s, 2, 3)
    return _extend(d, _shift(d, "shr", s.source(1), position), length)


@row("szext", "clamp wrap")
def _szext(d: Domain, s: Step) -> Value:
    return _extend(d, s.source(1), _limited(d, s, s.source(2, U32)))


@row("bfi")
def _bfi(d: Domain, s: Step) -> Value:
    position, length = _field(d, s, 3, 4)
    mask = _shift(d, "shl", _low_mask(d, s.type, length), position)
    return _blend(d, mask, _shift(d, "shl", s.source(1), position), s.source(2))


@row("bmsk", "clamp wrap")
def _bmsk(d: Domain, s: Step) -> Value:
    position, length = (_limited(d, s, s.source(index, U32)) for index in (1, 2))
    return _shift(d, "shl", _low_mask(d, s.type, length), position)


@row("prmt", " ".join(_PERMUTATIONS))
def _prmt(d: Domain, s: Step) -> Value:
    pool, picked, selectors = pack(d, [s.source(1), s.source(2)]), [], s.source(3)
    if mode := s.which(*_PERMUTATIONS):
        place = with_constant(d, "shl", with_constant(d, "and", s.source(3, U32), 3), 4)
        selectors = d.resize(_shift(d, "shr", d.constant(TYPES["u64"], _PERMUTATIONS[mode]), place), U32)
    for nibble in unpack(d, selectors, Type("u", 4))[:4]:
        selector = d.resize(nibble, U32)
        shift = with_constant(d, "shl", with_constant(d, "and", selector, 7), 3)
        byte = d.resize(_shift(d, "shr", pool, shift), TYPES["s8"])
        picked.append(d.select(test(d, "ge", selector, 8), with_constant(d, "shr", byte, 7), byte))
    return pack(d, picked)
