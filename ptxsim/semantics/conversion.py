"""`cvt`: conversions between integer and floating-point types."""

from __future__ import annotations

from ptxsim.semantics.domain import Domain, Value
from ptxsim.semantics.floating import ROUNDINGS, clamp, flush
from ptxsim.semantics.integer import saturate
from ptxsim.semantics.table import Step, pack, row, unknown
from ptxsim.syntax import F32, F64, Type


def _one(d: Domain, s: Step, value: Value, type: Type) -> Value:
    if not value.type.is_float and not type.is_float:
        return saturate(d, value, type) if s.has("sat") else d.resize(value, type)
    if s.has("ftz") and value.type == F32:
        value = flush(d, value)
    if to_integral := s.which("rni", "rzi", "rmi", "rpi"):
        value = d.real(to_integral, value)
    result = d.convert(value, type, s.which(*ROUNDINGS, default="rn"))
    if type.is_float:
        return clamp(d, s, flush(d, result) if s.has("ftz") and type == F32 else result)
    if value.type == F64 or type.bits == 64:  # only these turn NaN into something other than zero
        return d.select(d.compare("nan", value, value), d.constant(type, 1 << type.bits - 1), result)
    return result


@row("cvt", "rn rz rm rp rni rzi rmi rpi ftz sat relu", floats=None)
def _cvt(d: Domain, s: Step) -> Value:
    if len(s.instruction.types) != 2:
        raise unknown(s.instruction)
    type = s.instruction.types[0]
    results = [_one(d, s, value, type.lane) for value in s.sources()]
    return pack(d, results[::-1]) if type.lanes > 1 else results[0]
