"""`join` and `split`, the two instructions of our own with which `ptxsim.precise` widens a kernel's arithmetic."""

from __future__ import annotations

from typing import NamedTuple

from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.table import Step, row
from validator.ptxsim.syntax import F64, S32, Symbol


class Format(NamedTuple):
    half_ulp: float  # relative, at most
    smallest: float  # subnormal
    scale: float  # of a stored residual, so that it does not underflow


FORMATS = {
    "f32": Format(2.0**-24, 2.0**-149, 1),
    "f16": Format(2.0**-11, 2.0**-24, 2.0**10),
    "bf16": Format(2.0**-8, 2.0**-133, 1),
}
MOST_HALF_ULPS = 4  # a larger residual is not this value's


def _half_ulps(d: Domain, value: Value, format: Format, count: float) -> Value:
    relative, absolute = (d.constant(F64, count * size) for size in (format.half_ulp, format.smallest / 2))
    return d.real("add", d.real("mul", d.real("abs", value), relative), absolute)


@row("join", floats=True)
def _join(d: Domain, s: Step) -> Value:
    format = FORMATS[s.instruction.modifiers[-1]]
    value = d.convert(s.source(1), F64)
    residual = d.real("mul", d.convert(s.source(2), F64), d.constant(F64, 1 / format.scale))
    belongs = d.compare("le", d.real("abs", residual), _half_ulps(d, value, format, MOST_HALF_ULPS))
    changes = d.integer("and", belongs, d.compare("gt", d.real("abs", residual), d.constant(F64, 0)))  # -0 stays
    return d.select(changes, d.real("add", value, residual), value)


@row("split", floats=True)
def _split(d: Domain, s: Step) -> list[Value]:
    """An inexact value rounds the way that the launch says. So two runs differ wherever a residual is lost."""
    format = FORMATS[s.instruction.modifiers[0]]
    type = s.instruction.types[0]
    precise = s.source(1)
    bias = d.convert(s.registers.read(Symbol("%rounding_bias"), S32), F64)
    nearest = d.convert(precise, type)
    leaning = d.convert(d.real("add", precise, d.real("mul", bias, _half_ulps(d, precise, format, 1))), type)
    value = d.select(d.compare("eq", d.convert(nearest, F64), precise), nearest, leaning)
    residual = d.real("mul", d.real("sub", precise, d.convert(value, F64)), d.constant(F64, format.scale))
    return [value, d.convert(residual, type)]
