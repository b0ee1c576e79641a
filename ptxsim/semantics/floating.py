"""Floating-point arithmetic. An `.approx` form gives the accurate result, which its error bound allows."""

from __future__ import annotations

import math
from functools import partial

from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.table import Step, row, test, with_constant
from validator.ptxsim.syntax import F64, Type

ROUNDINGS = ("rn", "rz", "rm", "rp")
_COMMON = "rn rz rm rp ftz sat approx "


def smallest_normal(type: Type) -> float:
    return 2.0**-1022 if type == F64 else 2.0**-14 if type == Type("f", 16) else 2.0**-126


def _bitwise(d: Domain, operation: str, a: Value, b: Value) -> Value:
    return d.reinterpret(d.integer(operation, d.reinterpret(a, a.type.raw), d.reinterpret(b, b.type.raw)), a.type)


def _signed_zero(d: Domain, value: Value) -> Value:
    raw = d.reinterpret(value, value.type.raw)
    return d.reinterpret(with_constant(d, "and", raw, 1 << value.type.bits - 1), value.type)


def _flushed(d: Domain, value: Value) -> Value:
    return d.select(test(d, "lt", d.real("abs", value), smallest_normal(value.type)), _signed_zero(d, value), value)


def flush(d: Domain, value: Value) -> Value:
    return d.composite("same", _flushed, value)


def operand(d: Domain, s: Step, index: int) -> Value:
    return flush(d, s.source(index)) if s.has("ftz") else s.source(index)


def _operands(d: Domain, s: Step) -> list[Value]:
    return [operand(d, s, index) for index in range(1, len(s.instruction.operands))]


def clamp(d: Domain, s: Step, value: Value) -> Value:
    """Applies `.sat` (to [0, 1], NaN to 0) and `.relu`."""
    if s.has("sat"):
        value = d.select(test(d, "gt", value, 0.0), value, d.constant(value.type, 0.0))
        return d.select(test(d, "lt", value, 1.0), value, d.constant(value.type, 1.0))
    return d.select(test(d, "le", value, 0.0), d.constant(value.type, 0.0), value) if s.has("relu") else value


def _finish(d: Domain, s: Step, value: Value) -> Value:
    return clamp(d, s, flush(d, value) if s.has("ftz") else value)


def _rounding(s: Step) -> str:
    return s.which(*ROUNDINGS, default="rn")


@row("add sub mul fma mad sqrt neg abs lg2 sin cos tanh", _COMMON + "relu", floats=True)
def _direct(d: Domain, s: Step) -> Value:
    operation = "fma" if s.instruction.opcode == "mad" else s.instruction.opcode
    return _finish(d, s, d.real(operation, *_operands(d, s), rounding=_rounding(s)))


@row("ex2", _COMMON, floats=True)
def _ex2(d: Domain, s: Step) -> Value:
    return _finish(d, s, d.real("ex2", s.source(1)))  # a subnormal gives 1, flushed or not


def _infinite_if_huge(d: Domain, value: Value) -> Value:
    huge = test(d, "gt", d.real("abs", value), 2.0**126)
    return d.select(huge, d.real("mul", value, d.constant(value.type, math.inf)), value)


@row("div", _COMMON + "full", floats=True)
def _div(d: Domain, s: Step) -> Value:
    a, b = _operands(d, s)
    if s.has("approx"):  # it multiplies by a reciprocal, which underflows to zero past 2^126
        b = d.composite("same", _infinite_if_huge, b)
    return _finish(d, s, d.real("div", a, b, rounding=_rounding(s)))


@row("rcp", _COMMON, floats=True)
def _rcp(d: Domain, s: Step) -> Value:
    return _finish(d, s, d.real("div", d.constant(s.type, 1.0), operand(d, s, 1), rounding=_rounding(s)))


@row("rsqrt", _COMMON, floats=True)
def _rsqrt(d: Domain, s: Step) -> Value:
    root = d.real("sqrt", d.convert(operand(d, s, 1), F64))
    return _finish(d, s, d.convert(d.real("div", d.constant(F64, 1.0), root), s.type))


def _of_two(d: Domain, a: Value, b: Value, *, smallest: bool, keeps_nan: bool) -> Value:
    if keeps_nan:
        unordered = d.select(d.compare("nan", a, b), d.constant(a.type, math.nan), b)
    else:
        unordered = d.select(d.compare("nan", b, b), a, b)
    tie = _bitwise(d, "or" if smallest else "and", a, b)  # -0 is below +0
    loser = d.select(d.compare("eq", a, b), tie, unordered)
    return d.select(d.compare("lt" if smallest else "gt", a, b), a, loser)


@row("min max", "ftz NaN abs xorsign", floats=True)
def _extreme(d: Domain, s: Step) -> Value:
    given = _operands(d, s)
    result, *others = [d.real("abs", value) for value in given] if s.has("abs") else given
    name = s.instruction.opcode
    for other in others:
        result = d.composite(name, partial(_of_two, smallest=name == "min", keeps_nan=s.has("NaN")), result, other)
    if not s.has("xorsign"):
        return result
    signs = (d.composite("copysign", _with_sign, value, d.constant(s.type, 1.0)) for value in given)
    signed = d.composite("copysign", _with_sign, d.real("mul", *signs), result)
    return d.select(d.compare("nan", result, result), result, signed)


def _with_sign(d: Domain, sign: Value, size: Value) -> Value:
    return _bitwise(d, "or", _signed_zero(d, sign), d.real("abs", size))


@row("copysign", floats=True)
def _copysign(d: Domain, s: Step) -> Value:
    return d.composite("copysign", _with_sign, s.source(1), s.source(2))


@row("testp", "finite infinite number notanumber normal subnormal", floats=True)
def _testp(d: Domain, s: Step) -> Value:
    size = d.real("abs", s.source(1))
    finite = test(d, "lt", size, math.inf)
    subnormal = d.integer("and", test(d, "gt", size, 0.0), test(d, "lt", size, smallest_normal(s.type)))
    return {
        "finite": finite,
        "infinite": test(d, "eq", size, math.inf),
        "number": d.compare("eq", size, size),
        "notanumber": d.compare("nan", size, size),
        "normal": d.integer("xor", finite, subnormal),  # PTX counts zero as normal
        "subnormal": subnormal,
    }[s.instruction.modifiers[0]]
