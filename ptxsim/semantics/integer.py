"""Integer arithmetic."""

from __future__ import annotations

from validator.ptxsim.semantics.bits import invert
from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.table import CARRY, Step, row, test, unpack, with_constant
from validator.ptxsim.syntax import PRED, S32, U32, Type

_EXACT = Type("s", 128)


def saturate(d: Domain, value: Value, type: Type) -> Value:
    high = (1 << type.bits - type.signed) - 1
    wide = d.resize(value, _EXACT)
    return d.resize(with_constant(d, "max", with_constant(d, "min", wide, high), ~high if type.signed else 0), type)


def _sum(d: Domain, s: Step, operation: str, a: Value, b: Value) -> Value:
    """Addition or subtraction, with saturation or the carry flag as the instruction asks."""
    if s.has("sat"):
        return saturate(d, d.integer(operation, d.resize(a, _EXACT), d.resize(b, _EXACT)), a.type)
    carries_in = s.instruction.opcode in ("addc", "subc", "madc")
    if not carries_in and not s.has("cc"):
        return d.integer(operation, a, b)
    # The hardware subtracts by adding the complement, so its flag is a carry, never a borrow.
    addend = invert(d, b) if operation == "sub" else b
    carry = s.registers.read(CARRY, PRED) if carries_in else d.constant(PRED, operation == "sub")
    x, y, z = (d.resize(d.reinterpret(v, v.type.raw), _EXACT) for v in (a, addend, carry))
    total = d.integer("add", d.integer("add", x, y), z)
    if s.has("cc"):
        s.registers.write(CARRY, test(d, "ne", with_constant(d, "shr", total, a.type.bits), 0))
    return d.resize(total, a.type)


@row("add addc sub subc", "sat cc")
def _add(d: Domain, s: Step) -> Value:
    return _sum(d, s, s.instruction.opcode[:3], s.source(1), s.source(2))


def _product(d: Domain, s: Step) -> Value:
    a, b, type = s.source(1), s.source(2), s.type
    narrow = s.instruction.opcode.endswith("24")
    if narrow:
        a, b = (with_constant(d, "shr", with_constant(d, "shl", v, 8), 8) for v in (a, b))
    if s.has("lo"):
        return d.integer("mul", a, b)
    wide = d.integer("mul", *(d.resize(v, type.sized(2 * type.bits)) for v in (a, b)))
    return wide if s.has("wide") else d.resize(with_constant(d, "shr", wide, 16 if narrow else type.bits), type)


@row("mul mul24", "lo hi wide")
def _mul(d: Domain, s: Step) -> Value:
    return _product(d, s)


@row("mad madc mad24", "lo hi wide sat cc")
def _mad(d: Domain, s: Step) -> Value:
    product = _product(d, s)
    return _sum(d, s, "add", product, s.source(3, product.type))


@row("div rem")
def _divide(d: Domain, s: Step) -> Value:
    a, b = s.sources()
    by_zero = test(d, "eq", b, 0)
    unsafe = by_zero
    if s.type.signed:
        overflows = d.integer("and", test(d, "eq", a, -(1 << s.type.bits - 1)), test(d, "eq", b, -1))
        unsafe = d.integer("or", by_zero, overflows)
    result = d.integer(s.instruction.opcode, a, d.select(unsafe, d.constant(s.type, 1), b))
    return d.select(by_zero, d.constant(s.type, -1), result)  # PTX leaves this value to the machine


@row("neg")
def _neg(d: Domain, s: Step) -> Value:
    return d.integer("sub", d.constant(s.type, 0), s.source(1))


@row("abs")
def _abs(d: Domain, s: Step) -> Value:
    a = s.source(1)
    return d.integer("max", a, d.integer("sub", d.constant(s.type, 0), a))


@row("min max", "relu")
def _extreme(d: Domain, s: Step) -> Value:
    result = d.integer(s.instruction.opcode, *s.sources())
    return with_constant(d, "max", result, 0) if s.has("relu") else result


@row("sad")
def _sad(d: Domain, s: Step) -> Value:
    a, b, c = s.sources()
    return d.integer("add", c, d.integer("sub", d.integer("max", a, b), d.integer("min", a, b)))


@row("dp4a dp2a", "lo hi")
def _dot(d: Domain, s: Step) -> Value:
    left_type, right_type = s.instruction.types
    left = unpack(d, s.source(1, U32), left_type.sized(8 if s.instruction.opcode == "dp4a" else 16))
    right = unpack(d, s.source(2, U32), right_type.sized(8))[2 if s.has("hi") else 0 :]
    total = s.source(3, S32)
    for a, b in zip(left, right, strict=False):
        total = d.integer("add", total, d.integer("mul", d.resize(a, S32), d.resize(b, S32)))
    return total
