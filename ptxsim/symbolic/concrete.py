"""The domain of arrays of known bits. Floats go through the JIT, so they round as in a real run."""

from __future__ import annotations

import ctypes
import operator
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim.jit import engine
from validator.ptxsim.jit.ir import Emitter, typed
from validator.ptxsim.semantics import Value
from validator.ptxsim.syntax import F32, F64, PRED, U64, Type

Bits = NDArray[Any]  # uint64, zero above the type's width; Python integers for the 128-bit types
_WRAPPING = {name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")}
_WRAPPING |= {"and": operator.and_, "or": operator.or_, "shl": operator.lshift}
_ORDERED: dict[str, Any] = {"shr": operator.rshift, "min": np.minimum, "max": np.maximum}


def _wrapped(numbers: Bits, type: Type) -> Value:
    bits = type.bits * type.lanes
    if bits > 64:
        return Value(type, numbers.astype(object) & (1 << bits) - 1)
    if numbers.dtype == object:
        numbers = numbers & (1 << 64) - 1
    numbers = numbers.astype(np.uint64, copy=False)
    return Value(type, numbers if bits == 64 else numbers & np.uint64((1 << bits) - 1))


def numbers_of(value: Value) -> Bits:
    """By the type's signedness."""
    bits: Bits = value.term
    width = value.type.bits
    if not value.type.signed:
        return bits
    if width > 64:
        return np.asarray(bits - (bits >> width - 1 << width))
    return bits.view(np.int64) if width == 64 else bits.view(np.int64) << 64 - width >> 64 - width


def floats_of(value: Value) -> NDArray[np.float64]:
    bits, type = value.term, value.type
    if type.kind == "bf":
        bits, type = bits << np.uint64(16), F32
    with np.errstate(invalid="ignore"):
        floats: NDArray[np.float64] = bits.astype(f"u{type.bytes}").view(f"f{type.bytes}").astype(np.float64)
    return floats


@cache
def _elementwise(method: str, types: tuple[Type, ...], *options: Any) -> tuple[Type, Any, engine.MachineCode]:
    """One of the emitter's operations as a loop over rows of operands. It leaves each result in its row."""
    ir = Emitter()
    ir.start("body")
    row = ir.offset("%rows", "%at")
    words = (Value(U64, ir.field(row, 8 * place, "i64")) for place in range(len(types)))
    operands = [ir.reinterpret(ir.resize(word, type.raw), type) for word, type in zip(words, types, strict=True)]
    if method == "convert":
        result = ir.convert(operands[0], *options)
    elif method == "real":
        result = ir.real(options[0], *operands, rounding=options[1])
    else:
        result = getattr(ir, method)(options[0], *operands)
    ir.do(f"store {typed(ir.resize(ir.reinterpret(result, result.type.raw), U64))}, ptr {row}")
    lines = [
        "define void @step(ptr %rows, i64 %bytes) {\nentry:\nbr label %loop",
        f"loop:\n%at = phi i64 [0, %entry], [%next, %{ir.block}]\nbr label %body",
        *ir.lines,
        f"%next = add i64 %at, {8 * len(types)}\n%more = icmp ult i64 %next, %bytes",
        "br i1 %more, label %loop, label %done\ndone:\nret void\n}",
        *ir.declarations.values(),
    ]
    code = engine.MachineCode(engine.object_code("\n".join(lines), optimise=False))
    return result.type, ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address), code


def _compiled(method: str, operands: tuple[Value, ...], *options: Any) -> Value:
    type, loop, _ = _elementwise(method, tuple(operand.type for operand in operands), *options)
    rows = np.empty((max(len(operand.term) for operand in operands), len(operands)), np.uint64)
    for place, operand in enumerate(operands):
        rows[:, place] = operand.term
    loop(rows.ctypes.data, rows.nbytes)
    return Value(type, rows[:, 0].copy())


@cache
def _constant(type: Type, number: int) -> Value:
    return _wrapped(np.array([number], object), type)


class Concrete:
    """An array of one element stands for every lane."""

    def constant(self, type: Type, number: int | float) -> Value:
        if not type.is_float:
            return _constant(type, int(number))
        return self.convert(_constant(F64, struct.unpack("Q", struct.pack("d", number))[0]), type)

    def reinterpret(self, value: Value, type: Type) -> Value:
        return Value(type, value.term)

    def resize(self, value: Value, type: Type) -> Value:
        return _wrapped(numbers_of(value), type)

    def integer(self, operation: str, *operands: Value) -> Value:
        type = operands[0].type
        if operation in _WRAPPING:
            return _wrapped(_WRAPPING[operation](operands[0].term, operands[1].term), type)
        if operation in _ORDERED:
            return _wrapped(_ORDERED[operation](*map(numbers_of, operands)), type)
        if operation not in ("div", "rem"):
            return _compiled("integer", operands, operation)
        a, b = map(numbers_of, operands)
        with np.errstate(all="ignore"):  # a lane that holds a term may have any bits
            rest = np.fmod(a, b)
            return _wrapped(rest if operation == "rem" else (a - rest) // b, type)

    def real(self, operation: str, *operands: Value, rounding: str = "rn") -> Value:
        return _compiled("real", operands, operation, rounding)

    def compare(self, relation: str, left: Value, right: Value) -> Value:
        if left.type.is_float:
            return _compiled("compare", (left, right), relation)
        return Value(PRED, getattr(operator, relation)(numbers_of(left), numbers_of(right)).astype(np.uint64))

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return Value(if_true.type, np.where(condition.term, if_true.term, if_false.term))

    def convert(self, value: Value, type: Type, rounding: str = "rn") -> Value:
        return value if value.type == type else _compiled("convert", (value,), type, rounding)

    def composite(self, name: str, expansion: Callable[..., Value], *operands: Value) -> Value:
        return expansion(self, *operands)


CONCRETE = Concrete()
