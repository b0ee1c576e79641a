"""`cvt`: conversions between integer and floating-point types."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.floating import ROUNDINGS, clamp, flush
from validator.ptxsim.semantics.integer import saturate
from validator.ptxsim.semantics.table import Step, pack, row, test, unknown, unpack, with_constant
from validator.ptxsim.syntax import F32, F64, TYPES, U32, Type

_F16, _BYTE = TYPES["f16"], TYPES["b8"]


class _Small(NamedTuple):
    exponent: int  # bits
    mantissa: int
    largest: float

    @property
    def bias(self) -> int:
        return (1 << self.exponent - 1) - 1

    @property
    def sign_at(self) -> int:
        return self.exponent + self.mantissa


_SMALL = {"e4m3x2": _Small(4, 3, 448), "e5m2x2": _Small(5, 2, 57344)}
_SMALL |= {"e2m3x2": _Small(2, 3, 7.5), "e3m2x2": _Small(3, 2, 28), "e2m1x2": _Small(2, 1, 6)}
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


def _to_small(d: Domain, value: Value, format_: _Small) -> Value:
    """To nearest, and saturating. A NaN gives all ones, which without FP8's NaN is the largest value."""
    mantissa, bias = format_.mantissa, format_.bias
    size, dropped = d.real("abs", _finite(d, value, float(format_.largest))), 23 - mantissa
    bits = d.reinterpret(size, U32)
    odd = with_constant(d, "and", with_constant(d, "shr", bits, dropped), 1)
    nudged = with_constant(d, "add", d.integer("add", bits, odd), (1 << dropped - 1) - 1 - (127 - bias << 23))
    steps = d.convert(d.real("rni", d.real("mul", size, d.constant(F32, 2.0 ** (bias - 1 + mantissa)))), U32)
    code = d.select(test(d, "lt", size, 2.0 ** (1 - bias)), steps, with_constant(d, "shr", nudged, dropped))
    sign = with_constant(d, "shl", with_constant(d, "shr", d.reinterpret(value, U32), 31), format_.sign_at)
    all_ones = d.constant(U32, (1 << format_.sign_at) - 1)
    return d.resize(d.select(d.compare("nan", value, value), all_ones, d.integer("or", code, sign)), _BYTE)


def _from_small(d: Domain, byte: Value, name: str) -> Value:
    """It is a half with the same fields, times a power of two."""
    format_, bits = _SMALL[name], d.resize(byte, _F16.raw)
    if name == "e5m2x2":
        return d.reinterpret(with_constant(d, "shl", bits, 8), _F16)
    size = with_constant(d, "and", bits, (1 << format_.sign_at) - 1)
    sign = with_constant(d, "shl", with_constant(d, "shr", bits, format_.sign_at), 15)
    small = d.integer("or", sign, with_constant(d, "shl", size, 10 - format_.mantissa))
    scaled = d.real("mul", d.reinterpret(small, _F16), d.constant(_F16, 2 ** (15 - format_.bias)))
    return d.select(test(d, "eq", size, 0x7F), d.constant(_F16, math.nan), scaled) if name == "e4m3x2" else scaled


def _lane_of_pair(d: Domain, s: Step, bits: int) -> Value:
    """A step of a packed type sees one lane, whichever side that type is on."""
    if bits == 8:
        return unpack(d, s.source(1, _F16.raw), _BYTE)[s.lane or 0]
    return with_constant(d, "shr", s.source(1, _BYTE), bits * (s.lane or 0))


def _of_small(d: Domain, s: Step, name: str) -> Value:
    bits = 4 if name == "e2m1x2" else 8
    if s.instruction.modifiers[-1] == name:
        half = _from_small(d, _lane_of_pair(d, s, bits), name)
        return clamp(d, s, half if s.type == _F16 else d.convert(d.convert(half, F32), s.type))
    if bits == 4 and s.lane is not None:
        raise unknown(s.instruction)
    codes = [_to_small(d, clamp(d, s, d.convert(value, F32)), _SMALL[name]) for value in s.sources()[::-1]]
    return pack(d, codes) if bits == 8 else d.integer("or", codes[0], with_constant(d, "shl", codes[1], 4))


def _to_scale(d: Domain, s: Step, value: Value) -> Value:
    """`ue8m0` is a float's exponent alone. Its least value is 2 ** -127, and all ones are NaN."""
    size = with_constant(d, "and", d.reinterpret(value, U32), 0x7FFFFFFF)
    code = with_constant(d, "shr", with_constant(d, "add", size, 0x7FFFFF if s.has("rp") else 0), 23)
    code = d.select(test(d, "le", size, 1 << 22), d.constant(U32, 0), code)
    code = d.select(test(d, "ge", code, 0xFF), d.constant(U32, 0xFE if s.has("satfinite") else 0xFF), code)
    return d.resize(d.select(d.compare("nan", value, value), d.constant(U32, 0xFF), code), _BYTE)


def _of_scale(d: Domain, s: Step) -> Value:
    if s.instruction.modifiers[-1] != "ue8m0x2":
        return pack(d, [_to_scale(d, s, d.convert(value, F32)) for value in s.sources()[::-1]])
    code = d.resize(_lane_of_pair(d, s, 8), _F16.raw)
    bits = d.select(test(d, "eq", code, 0), d.constant(code.type, 0x40), with_constant(d, "shl", code, 7))
    return d.reinterpret(d.select(test(d, "eq", code, 0xFF), d.constant(code.type, 0x7FFF), bits), s.type)


def _packed(d: Domain, s: Step) -> Value:
    """`cvt.pack`: two saturated integers. Bytes are shifted into the third operand."""
    type = s.instruction.types[0]
    if type.bits not in (8, 16):
        raise unknown(s.instruction)
    parts = [saturate(d, s.source(index, TYPES["s32"]), type) for index in (2, 1)]
    return pack(d, parts + (unpack(d, s.source(3), type)[:2] if type.bits == 8 else []))


@row("cvt", "rn rz rm rp rna rni rzi rmi rpi ftz sat satfinite relu tf32 pack ue8m0x2 " + " ".join(_SMALL), floats=None)
def _cvt(d: Domain, s: Step) -> Value:
    if s.has("pack"):
        return _packed(d, s)
    if name := s.which(*_SMALL):
        return _of_small(d, s, name)
    if s.has("ue8m0x2"):
        return _of_scale(d, s)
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
