"""Maths functions, comparisons and logic, in terms of the few primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from validator.equivalence.prover.constants import LN2, LN10
from validator.equivalence.prover.reals import REAL, Reals
from validator.ptxsim.symbolic.tape import Ids

RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")
_HIGHEST_POWER = 64
_DOUBLE = 53


def _power_by(r: Reals, base: Ids, exponent: Fraction) -> Ids:
    if exponent < 0:
        return r.div(r.one, _power_by(r, base, -exponent))
    if exponent.denominator == 2:
        return r.mul(r.unary("sqrt", base), _power_by(r, base, exponent - Fraction(1, 2)))
    if exponent <= 1:
        return base if exponent else np.full_like(base, r.one)
    half = _power_by(r, base, Fraction(exponent // 2))
    return r.mul(r.mul(half, half), base if exponent % 2 else r.one)


def power(r: Reals, base: Ids, exponent: Ids) -> Ids:
    base, exponent = np.broadcast_arrays(base, exponent)
    number = r.exact.get(int(exponent.flat[0])) if exponent.size and (exponent == exponent.flat[0]).all() else None
    if isinstance(number, Fraction) and number.denominator <= 2 and abs(number) <= _HIGHEST_POWER:
        return _power_by(r, base, number)
    return r.unary("exp", r.mul(exponent, r.unary("log", base)))


def absolute(r: Reals, x: Ids) -> Ids:
    return r.binary("max", x, r.neg(x))


def ceiling(r: Reals, x: Ids) -> Ids:
    return r.neg(r.unary("floor", r.neg(x)))


def truncated(r: Reals, x: Ids) -> Ids:
    return r.select(r.compare("lt", x, r.zero), ceiling(r, x), r.unary("floor", x))


def _with_sign(r: Reals, size: Ids, sign: Ids) -> Ids:
    return r.select(r.compare("lt", sign, r.zero), r.neg(absolute(r, size)), absolute(r, size))


def _sign(r: Reals, x: Ids) -> Ids:
    return r.select(r.compare("lt", r.zero, x), r.one, r.select(r.compare("lt", x, r.zero), r.constant(-1), r.zero))


def _half_of(r: Reals, name: str, x: Ids) -> Ids:
    return r.div(r.binary(name, r.unary("exp", x), r.unary("exp", r.neg(x))), r.constant(2))


def _normal_cdf(r: Reals, x: Ids) -> Ids:
    return r.div(r.add(r.one, r.unary("erf", r.mul(x, r.rounded(math.sqrt(0.5), _DOUBLE)))), r.constant(2))


def _primitive(name: str) -> Callable[..., Ids]:
    return lambda r, *operands: r.binary(name, *operands) if len(operands) == 2 else r.unary(name, *operands)


# By their names in C, which torch shares.
FUNCTIONS: dict[str, Callable[..., Ids]] = {
    **{name: _primitive(name) for name in ("add", "sub", "mul", "div", "max", "min")},
    **{
        name: _primitive(name) for name in ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "atan", "floor", "round")
    },
    "neg": Reals.neg,
    "abs": absolute,
    "ceil": ceiling,
    "trunc": truncated,
    "pow": power,
    "copysign": _with_sign,
    "sign": _sign,
    "sgn": _sign,
    "normcdf": _normal_cdf,
    "fma": lambda r, a, b, c: r.add(r.mul(a, b), c),
    "reciprocal": lambda r, x: r.div(r.one, x),
    "rsqrt": lambda r, x: r.div(r.one, r.unary("sqrt", x)),
    "sigmoid": lambda r, x: r.div(r.one, r.add(r.one, r.unary("exp", r.neg(x)))),
    "relu": lambda r, x: r.binary("max", x, r.zero),
    "exp2": lambda r, x: r.unary("exp", r.mul(x, r.constant(LN2))),
    "expm1": lambda r, x: r.sub(r.unary("exp", x), r.one),
    "log2": lambda r, x: r.div(r.unary("log", x), r.constant(LN2)),
    "log10": lambda r, x: r.div(r.unary("log", x), r.constant(LN10)),
    "log1p": lambda r, x: r.unary("log", r.add(r.one, x)),
    "erfc": lambda r, x: r.sub(r.one, r.unary("erf", x)),
    "sinh": lambda r, x: _half_of(r, "sub", x),
    "cosh": lambda r, x: _half_of(r, "add", x),
    "tan": lambda r, x: r.div(r.unary("sin", x), r.unary("cos", x)),
    "fmod": lambda r, a, b: r.sub(a, r.mul(b, truncated(r, r.div(a, b)))),
    "atan2": lambda r, a, b: r.node("atan2", REAL, a, b),
}


def relation(r: Reals, name: str, a: Ids, b: Ids, compare: Callable[[str, Ids, Ids], Ids]) -> Ids:
    """Any of `RELATIONS`, from a function that knows `lt` and `eq`."""
    if name in ("gt", "le"):
        a, b = b, a
    holds = compare("eq" if name in ("eq", "ne") else "lt", a, b)
    return r.not_(holds) if name in ("ne", "le", "ge") else holds


def logic(r: Reals, name: str, a: Ids, b: Ids) -> Ids:
    """and, or or xor."""
    a, b = np.broadcast_arrays(a, b)
    a, b = np.where(r.is_constant[b], b, a), np.where(r.is_constant[b], a, b)
    if name == "xor":
        return r.select(a, r.not_(b), b)
    return r.select(a, b, r.false) if name == "and" else r.select(a, r.true, b)
