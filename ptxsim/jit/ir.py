"""Writes LLVM IR as text, and is the value domain of concrete runs."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from validator.ptxsim.jit import engine, hot_maths
from validator.ptxsim.semantics import Value
from validator.ptxsim.syntax import F32, F64, PRED, TYPES, U32, U64, Type

_F16, _BF16 = TYPES["f16"], TYPES["bf16"]
_FORMATS = (_F16, _BF16, F32, F64)  # these three mirror the enums in native/rounding.cpp
_ROUNDINGS = ("rn", "rz", "rm", "rp")
_ROUNDED = ("add", "sub", "mul", "div", "fma", "sqrt")
_INTRINSICS = {"fma": "fma", "sqrt": "sqrt", "abs": "fabs", "lg2": "log2", "sin": "sin", "cos": "cos"}
_INTRINSICS |= {"ex2": "exp2", "rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_COUNTS = {"popc": "ctpop", "clz": "ctlz", "brev": "bitreverse"}
_AVX512_ROUNDING = {"rm": 9, "rp": 10, "rz": 11}
PURE = "nounwind willreturn memory(none)"
# Only a register's own loads and stores reach its place in the frame. LLVM cannot see that for itself.
IN_FRAME, OFF_FRAME = ", !alias.scope !2", ", !noalias !2"
METADATA = """!0 = !{}
!1 = !{!"branch_weights", i32 1, i32 100000}
!2 = !{!3}
!3 = distinct !{!3, !4}
!4 = distinct !{!4}"""


@cache
def llvm_type(type: Type) -> str:
    """16-bit floats travel as their bits."""
    return "float" if type == F32 else "double" if type == F64 else f"i{type.bits * type.lanes}"


def typed(value: Value) -> str:
    return f"{llvm_type(value.type)} {value.term}"


def _literal(type: Type, number: int | float) -> str | int:
    if type == F64:
        return f"0x{struct.pack('>d', number).hex()}"
    if type.is_float:
        with np.errstate(over="ignore"):
            single, half = np.float32(number), np.float16(number)
        if type == F32:
            return _literal(F64, float(single))
        return int(half.view(np.int16)) if type == _F16 else int(single.view(np.int32)) >> 16
    half_range = 1 << type.bits - 1
    return (int(number) + half_range) % (2 * half_range) - half_range


class Emitter:
    def __init__(self, prefix: str = "v") -> None:
        self.lines: list[str] = []
        self.prologue: list[str] = []  # runs once for a list of threads
        self.declarations: dict[str, str] = {}
        self.block = ""
        self.rounds_in_one_instruction = engine.rounds_in_one_instruction()
        self._prefix, self._names = prefix, 0

    def llvm_type(self, type: Type) -> str:
        return llvm_type(type)

    def typed(self, value: Value) -> str:
        return f"{self.llvm_type(value.type)} {value.term}"

    def name(self) -> str:
        self._names += 1
        return f"{self._prefix}{self._names}"

    def do(self, statement: str) -> None:
        self.lines.append(statement)

    def let(self, expression: str) -> str:
        name = f"%{self.name()}"
        self.lines.append(f"{name} = {expression}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    @contextmanager
    def when(self, condition: str, *, rare: bool = False) -> Iterator[None]:
        inside, after = self.name(), self.name()
        self.do(f"br i1 {condition}, label %{inside}, label %{after}" + (", !prof !1" if rare else ""))
        self.start(inside)
        yield
        self.jump(after)
        self.start(after)

    def usually(self, holds: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
        """`usual` where `holds`, which is nearly always."""
        before = self.block
        with self.when(self.let(f"xor i1 {holds.term}, true"), rare=True):
            other, inside = otherwise(), self.block
        arrivals = f"[{usual.term}, %{before}], [{other.term}, %{inside}]"
        return Value(usual.type, self.let(f"phi {self.llvm_type(usual.type)} {arrivals}"))

    @contextmanager
    def in_prologue(self) -> Iterator[None]:
        body, self.lines = self.lines, self.prologue
        try:
            yield
        finally:
            self.lines = body

    def offset(self, pointer: str, bytes: int | str) -> str:
        return self.let(f"getelementptr i8, ptr {pointer}, i64 {bytes}")

    def field(self, pointer: str, offset: int, type: str, *, fixed: bool = False) -> str:
        """Loads a struct member. A `fixed` one does not change while a thread runs."""
        return self.let(f"load {type}, ptr {self.offset(pointer, offset)}" + (", !invariant.load !0" if fixed else ""))

    def call(self, function: str, result: Type, *arguments: Value, attributes: str = PURE) -> Value:
        signature = ", ".join(self.llvm_type(argument.type) for argument in arguments)
        self.declarations[function] = f"declare {self.llvm_type(result)} @{function}({signature}) {attributes}"
        return Value(
            result, self.let(f"call {self.llvm_type(result)} @{function}({', '.join(map(self.typed, arguments))})")
        )

    def _cast(self, operation: str, value: Value, type: Type) -> Value:
        if value.type == type:
            return value
        if self.llvm_type(value.type) == self.llvm_type(type):
            return Value(type, value.term)
        return Value(type, self.let(f"{operation} {self.typed(value)} to {self.llvm_type(type)}"))

    def constant(self, type: Type, number: int | float) -> Value:
        return Value(type, _literal(type, number))

    def reinterpret(self, value: Value, type: Type) -> Value:
        return self._cast("bitcast", value, type)

    def resize(self, value: Value, type: Type) -> Value:
        widen = "sext" if value.type.signed else "zext"
        return self._cast("trunc" if type.bits < value.type.bits else widen, value, type)

    def integer(self, operation: str, *operands: Value) -> Value:
        type = operands[0].type
        sign = "s" if type.signed else "u"
        if operation in _COUNTS:
            zero_is_defined = [self.constant(PRED, 0)] if operation == "clz" else []
            return self.call(f"llvm.{_COUNTS[operation]}.i{type.bits}", type, *operands, *zero_is_defined)
        if operation in ("min", "max"):
            return self.call(f"llvm.{sign}{operation}.i{type.bits}", type, *operands)
        name = {"div": sign + "div", "rem": sign + "rem", "shr": "ashr" if type.signed else "lshr"}
        return Value(type, self.let(f"{name.get(operation, operation)} {self.typed(operands[0])}, {operands[1].term}"))

    def real(self, operation: str, *operands: Value, rounding: str = "rn") -> Value:
        type, first = operands[0].type, operands[0]
        if type == F32 and operation == "fma" and rounding != "rn" and self.rounds_in_one_instruction:
            return self.call(
                "llvm.x86.avx512.vfmadd.f32", type, *operands, self.constant(U32, _AVX512_ROUNDING[rounding])
            )
        if type == F32 and (operation, rounding) == ("fma", "rm"):
            quick, holds = hot_maths.fma_downward_near_addend(self, *operands)
            return self.usually(holds, quick, lambda: hot_maths.fma_downward(self, *operands))
        if type == F32 and operation == "ex2":
            return hot_maths.exp2(self, first)
        if rounding != "rn" or (type.bits == 16 and operation == "fma"):
            doubles = [self.convert(operand, F64) for operand in operands] + [self.constant(F64, 0)] * 2
            code = self.constant(U32, _ROUNDED.index(operation))
            return self._from_bits(type, "ptx_arithmetic", code, *self._mode(type, rounding), *doubles[:3])
        if type.bits == 16:  # float has more than twice their precision, so rounding twice is harmless
            return self.convert(self.real(operation, *(self.convert(operand, F32) for operand in operands)), type)
        if operation == "neg":
            return Value(type, self.let(f"fneg {self.typed(first)}"))
        if operation == "tanh":
            return self.call("tanhf" if type == F32 else "tanh", type, first)
        if operation in _INTRINSICS:
            return self.call(f"llvm.{_INTRINSICS[operation]}.f{type.bits}", type, *operands)
        return Value(type, self.let(f"f{operation} {self.typed(first)}, {operands[1].term}"))

    def compare(self, relation: str, left: Value, right: Value) -> Value:
        if left.type.is_float:
            if left.type.bits == 16:
                left, right = self.convert(left, F32), self.convert(right, F32)
            test = "fcmp uno" if relation == "nan" else f"fcmp o{relation}"
        else:
            test = "icmp " + ("" if relation in ("eq", "ne") else "s" if left.type.signed else "u") + relation
        return Value(PRED, self.let(f"{test} {self.typed(left)}, {right.term}"))

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return Value(
            if_true.type, self.let(f"select {self.typed(condition)}, {self.typed(if_true)}, {self.typed(if_false)}")
        )

    def convert(self, value: Value, type: Type, rounding: str = "rn") -> Value:
        if value.type == type:
            return value
        if not value.type.is_float:
            if rounding == "rn" and type.bits > 16:
                return self._cast("sitofp" if value.type.signed else "uitofp", value, type)
            signed = self.constant(U32, value.type.signed)
            wide = self.resize(value, value.type.sized(64))
            return self._from_bits(type, "ptx_from_integer", wide, signed, *self._mode(type, rounding))
        if value.type.bits == 16:
            bits = self.resize(Value(value.type.raw, value.term), U32)
            if value.type == _F16:
                return self.convert(self.call("ptx_widen_half", F32, bits), type, rounding)
            return self.convert(
                self.reinterpret(self.integer("shl", bits, self.constant(U32, 16)), F32), type, rounding
            )
        if not type.is_float:
            return self.call(
                f"llvm.fpto{'s' if type.signed else 'u'}i.sat.i{type.bits}.f{value.type.bits}", type, value
            )
        if type == F64:
            return self._cast("fpext", value, type)
        if type == F32 and rounding == "rn":
            return self._cast("fptrunc", value, type)
        return self._from_bits(type, "ptx_narrow", self.convert(value, F64), *self._mode(type, rounding))

    def composite(self, name: str, expansion: Callable[..., Value], *operands: Value) -> Value:
        return expansion(self, *operands)

    def _mode(self, type: Type, rounding: str) -> tuple[Value, Value]:
        return self.constant(U32, _FORMATS.index(type)), self.constant(U32, _ROUNDINGS.index(rounding))

    def _from_bits(self, type: Type, function: str, *arguments: Value) -> Value:
        return self.reinterpret(self.resize(self.call(function, U64, *arguments), type.raw), type)
