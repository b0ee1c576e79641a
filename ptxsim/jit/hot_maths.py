"""The two float32 operations inside every `expf`, written out because a call costs more than they do."""

from __future__ import annotations

import math

from validator.ptxsim.semantics import Domain, Value
from validator.ptxsim.semantics.table import test, with_constant
from validator.ptxsim.syntax import F32, F64, S32, U32

_EXP2_SERIES = [math.log(2) ** n / math.factorial(n) for n in range(8)]  # good to 6e-9 on [-1/2, 1/2]
_PAST_FLOAT32 = 200.0
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits


def fma_downward(d: Domain, a: Value, b: Value, c: Value) -> Value:
    product, addend = d.real("mul", d.convert(a, F64), d.convert(b, F64)), d.convert(c, F64)  # both exact
    # Negating twice gives an exact cancellation the minus sign that rounding down does.
    total = d.real("neg", d.real("sub", d.real("neg", product), addend))
    part = d.real("sub", total, product)
    lost = d.real("add", d.real("sub", product, d.real("sub", total, part)), d.real("sub", addend, part))
    nearest = d.convert(total, F32)
    too_high = test(d, "lt", d.real("add", d.real("sub", total, d.convert(nearest, F64)), lost), 0.0)
    bits = d.reinterpret(nearest, S32)
    below = d.integer("sub", bits, with_constant(d, "or", with_constant(d, "shr", bits, 31), 1))
    return d.reinterpret(d.select(too_high, below, bits), F32)


def fma_downward_near_addend(d: Domain, a: Value, b: Value, c: Value) -> tuple[Value, Value]:
    """A quicker one, and whether it holds: `c` is positive and finite, and the sum has its exponent, as in `expf`."""
    nearest = d.real("fma", a, b, c)
    lost = d.real("fma", a, b, d.real("sub", c, nearest))  # the difference is exact, so this sign is right
    bits, addend = d.reinterpret(nearest, U32), d.reinterpret(c, U32)
    near = test(d, "lt", d.integer("xor", bits, addend), 1 << 23)
    normal = test(d, "lt", with_constant(d, "sub", addend, 1 << 23), 254 << 23)
    lowered = d.integer("sub", bits, with_constant(d, "shr", d.reinterpret(lost, U32), 31))
    return d.reinterpret(lowered, F32), d.integer("and", near, normal)


def exp2(d: Domain, x: Value) -> Value:
    """Within the two ulps that `ex2.approx` allows."""
    x = d.select(test(d, "gt", x, _PAST_FLOAT32), d.constant(F32, _PAST_FLOAT32), x)
    x = d.select(test(d, "lt", x, -_PAST_FLOAT32), d.constant(F32, -_PAST_FLOAT32), x)
    rounder = d.constant(F32, _ROUNDER)
    shifted = d.real("add", x, rounder)
    power = rest = d.real("sub", x, d.real("sub", shifted, rounder))
    one, *terms = (d.constant(F32, coefficient) for coefficient in _EXP2_SERIES)
    while len(terms) > 1:  # Estrin's scheme, whose chain of dependent operations is short
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [d.real("fma", high, power, low) for low, high in pairs] + terms[len(terms) // 2 * 2 :]
        power = d.real("mul", power, power)
    result = d.real("fma", terms[0], rest, one)
    whole = d.integer("sub", d.reinterpret(shifted, S32), d.reinterpret(rounder, S32))
    half = with_constant(d, "shr", whole, 1)
    for exponent in (half, d.integer("sub", whole, half)):  # in two steps, so that each factor is a normal float
        factor = with_constant(d, "shl", with_constant(d, "add", exponent, 127), 23)
        result = d.real("mul", result, d.reinterpret(factor, F32))
    return result
