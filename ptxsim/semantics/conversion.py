"""`cvt`: conversions between integer and floating-point types."""

from __future__ import annotations

import math
from functools import partial

from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.floating import ROUNDINGS, clamp, flush
from validator.ptxsim.semantics.integer import saturate
from validator.ptxsim.semantics.table import Step, pack, row, test, unknown, unpack, with_constant
from validator.ptxsim.syntax import F32, F64, TYPES, U32, Type

_F16, _BYTE = TYPES["f16"], TYPES["b8"]
_FP8 = {"e4m3x2": (3, 7, 448.0), "e5m2x2": (2, 15, 57344.0)}  # mantissa bits, bias, and the largest value
_LARGEST, _LARGEST_TF32 = {"f": 65504.0, "bf": 2.0**128 - 2.0**120}, 2.0**128 - 2.0**117


def _one(d: Domain, s: Step, value: Value, type: Type) -> Value:
    if not value.type.is_float and not type.is_float:
        return saturate(d, value, type) if s.has("sat") else d.resize(value, type)
    if s.has("ftz") and value.type == F32 and type != _F16:  # a GPU rounds a subnormal to a half as it is
        value = flush(d, value)
    if to_integral := s.which("rni", "rzi", "rmi", "rpi"):
        value = d.real(to_integral, value)
    result = d.convert(value, type, s.which(*ROUNDINGS, default="rn"))
    if type.is_float:
        return clamp(d, s, flush(d, result) if s.has("ftz") and type == F32 else result)
    if value.type == F64 or type.bits == 64:  # only these turn NaN into something other than zero
        return d.select(d.compare("nan", value, value), d.constant(type, 1 << type.bits - 1), result)
    return result


def _rounded_to_tf32(d: Domain, value: Value, rounding: str) -> Value:
    bits = d.reinterpret(value, U32)
    nudged = with_constant(d, "add", bits, {"rna": 0x1000, "rn": 0xFFF, "rz": 0}[rounding])
    if rounding == "rn":
        nudged = d.integer("add", nudged, with_constant(d, "and", with_constant(d, "shr", bits, 13), 1))
    result = d.reinterpret(with_constant(d, "and", nudged, ~0x1FFF), F32)
    return result if rounding == "rz" else d.select(d.compare("nan", value, value), value, result)


def to_tf32(d: Domain, value: Value, rounding: str) -> Value:
    return d.composite("same", partial(_rounded_to_tf32, rounding=rounding), value)


def _finite(d: Domain, value: Value, largest: float) -> Value:
    for relation, bound in (("gt", largest), ("lt", -largest)):
        value = d.select(test(d, relation, value, bound), d.constant(value.type, bound), value)
    return value


def _to_fp8(d: Domain, value: Value, name: str) -> Value:
    """To nearest, and saturating."""
    mantissa, bias, largest = _FP8[name]
    size, dropped = d.real("abs", _finite(d, value, largest)), 23 - mantissa
    bits = d.reinterpret(size, U32)
    odd = with_constant(d, "and", with_constant(d, "shr", bits, dropped), 1)
    nudged = with_constant(d, "add", d.integer("add", bits, odd), (1 << dropped - 1) - 1 - (127 - bias << 23))
    steps = d.convert(d.real("rni", d.real("mul", size, d.constant(F32, 2.0 ** (bias - 1 + mantissa)))), U32)
    code = d.select(test(d, "lt", size, 2.0 ** (1 - bias)), steps, with_constant(d, "shr", nudged, dropped))
    signed = d.integer(
        "or", code, with_constant(d, "and", with_constant(d, "shr", d.reinterpret(value, U32), 24), 0x80)
    )
    return d.resize(d.select(d.compare("nan", value, value), d.constant(U32, 0x7F), signed), _BYTE)


def _from_fp8(d: Domain, byte: Value, name: str) -> Value:
    bits = with_constant(d, "shl", d.resize(byte, _F16.raw), 8)
    if name == "e5m2x2":
        return d.reinterpret(bits, _F16)
    size = with_constant(d, "and", bits, 0x7F00)
    small = d.integer("or", with_constant(d, "and", bits, 0x8000), with_constant(d, "shr", size, 1))
    scaled = d.real("mul", d.reinterpret(small, _F16), d.constant(_F16, 256))
    return d.select(test(d, "eq", size, 0x7F00), d.constant(_F16, math.nan), scaled)


def _of_fp8(d: Domain, s: Step, name: str) -> Value:
    """A step of a packed type sees one lane, whichever side that type is on."""
    if s.instruction.modifiers[-1] == name:
        byte = unpack(d, s.source(1, _F16.raw), _BYTE)[s.lane or 0]
        return clamp(d, s, _from_fp8(d, byte, name))
    return pack(d, [_to_fp8(d, clamp(d, s, d.convert(value, F32)), name) for value in s.sources()[::-1]])


def _packed(d: Domain, s: Step) -> Value:
    """`cvt.pack`: two saturated integers. Bytes are shifted into the third operand."""
    type = s.instruction.types[0]
    if type.bits not in (8, 16):
        raise unknown(s.instruction)
    parts = [saturate(d, s.source(index, TYPES["s32"]), type) for index in (2, 1)]
    return pack(d, parts + (unpack(d, s.source(3), type)[:2] if type.bits == 8 else []))


@row("cvt", "rn rz rm rp rna rni rzi rmi rpi ftz sat satfinite relu tf32 e4m3x2 e5m2x2 pack", floats=None)
def _cvt(d: Domain, s: Step) -> Value:
    if s.has("pack"):
        return _packed(d, s)
    if name := s.which(*_FP8):
        return _of_fp8(d, s, name)
    if s.has("tf32"):
        value = _finite(d, s.source(1), _LARGEST_TF32) if s.has("satfinite") else s.source(1)
        return clamp(d, s, to_tf32(d, value, s.which("rna", "rn", "rz")))
    if len(s.instruction.types) != 2:
        raise unknown(s.instruction)
    type, values = s.instruction.types[0], s.sources()
    if s.has("satfinite"):
        values = [_finite(d, value, _LARGEST[type.kind]) for value in values]
    results = [_one(d, s, value, type.lane) for value in values]
    return pack(d, results[::-1]) if type.lanes > 1 else results[0]
