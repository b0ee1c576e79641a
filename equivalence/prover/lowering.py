"""Gives a launch's machine terms their meaning over the reals: rounding goes, and constants are snapped."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from validator.equivalence.prover.functions import FUNCTIONS, RELATIONS, logic, relation
from validator.equivalence.prover.integers import Integers
from validator.equivalence.prover.reals import BOOLEAN, INTEGER, REAL
from validator.ptxsim.semantics import Value
from validator.ptxsim.symbolic.concrete import floats_of, numbers_of
from validator.ptxsim.symbolic.tape import Ids, Step, Tape
from validator.ptxsim.symbolic.terms import SORTS, Operation
from validator.ptxsim.syntax import F32, F64, PRED, Type

_PTX_NAMES = {"ex2": "exp2", "lg2": "log2", "rni": "round", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_SAME_FOR_EITHER_SIGN = ("add", "sub", "mul", "and", "or", "xor", "shl")


def precision_of(type: Type) -> int:
    return 53 if type == F64 else 24 if type == F32 else 8 if type.kind == "bf" else 11


def _sort(type: Type) -> int:
    return REAL if type.is_float else BOOLEAN if type == PRED else INTEGER


class Lowering:
    def __init__(self, integers: Integers) -> None:
        self.integers, self.reals = integers, integers.reals

    def lowered(self, tape: Tape, roots: Sequence[Ids]) -> Ids:
        """The real term of each machine term that the roots need."""
        meaning = np.zeros(tape.size, np.int32)
        for step, ids, operands in tape.walk(tape.cone(*roots)):
            if step.name == "given":
                meaning[ids] = step.detail[0][ids - step.start]
            elif step.name == "constant":
                meaning[ids] = self._constant(SORTS[tape.sort[step.start]], step.detail)
            else:
                meaning[ids] = self._operation(step, [meaning[operand] for operand in operands])
        return meaning

    def _constant(self, type: Type, bits: int) -> Ids:
        array = np.array([bits], np.uint64)
        if type.is_float:
            return self.reals.rounded(floats_of(Value(type, array)), precision_of(type))
        if type == PRED:
            return self.integers.constants(bits, BOOLEAN)
        return self.integers.constants(numbers_of(Value(Type("s", type.bits), array)))

    def _operation(self, step: Step, operands: list[Ids]) -> Ids:
        r, name = self.reals, step.name.removeprefix("call ")
        detail: Operation = step.detail
        source, result = detail.operands[0], detail.result
        if name == "select":
            return self.integers.select(*operands) if _sort(result) == INTEGER else r.select(*operands)
        if name in ("convert", "resize"):
            return self._converted(operands[0], source, result)
        if source.is_float and name == "same":
            return operands[0]
        if source.is_float and name == "nan":
            return r.false
        if source.is_float and name in RELATIONS:
            return relation(r, name, operands[0], operands[1], r.compare)
        if source.is_float and (function := FUNCTIONS.get(_PTX_NAMES.get(name, name))):
            return function(r, *(operands[::-1] if name == "copysign" else operands))
        if source == PRED and name.removeprefix("integer ") in ("and", "or", "xor"):
            return logic(r, name.removeprefix("integer "), *operands)
        if _sort(source) == INTEGER and name in RELATIONS:
            return relation(r, name, operands[0], operands[1], partial(self._compare, source))
        if _sort(source) == INTEGER and name.startswith("integer ") and len(operands) == 2:
            return self._integer(name.removeprefix("integer "), source, *operands)
        what = "the bits of a float" if name in ("bitcast", "pack", "lower", "upper") else name
        return r.unknown(f"a computation with {what}", operands[0].shape, _sort(result))

    def _widened(self, ids: Ids, type: Type) -> Ids:
        return ids if type.signed else self.integers.wrapped(ids, type.bits, signed=False)

    def _compare(self, type: Type, name: str, a: Ids, b: Ids) -> Ids:
        # Sign extension keeps the unsigned order.
        return self.integers.binary("ieq" if name == "eq" else "ilt" if type.signed else "ult", a, b)

    def _integer(self, name: str, type: Type, a: Ids, b: Ids) -> Ids:
        integers = self.integers
        if name in ("min", "max"):
            return integers.select(self._compare(type, "lt", a, b), *((a, b) if name == "min" else (b, a)))
        if name in _SAME_FOR_EITHER_SIGN or type.signed:
            result = integers.binary(f"i{name}", a, b)
        else:
            result = integers.binary(f"u{name}", self._widened(a, type), self._widened(b, type))
        return result if name in ("and", "or", "xor") else integers.wrapped(result, type.bits, signed=True)

    def _converted(self, ids: Ids, source: Type, result: Type) -> Ids:
        integers = self.integers
        if source.is_float and result.is_float:
            return ids
        if source.is_float:  # it saturates
            low = -(1 << result.bits - 1) if result.signed else 0
            r, high = self.reals, low + (1 << result.bits) - 1
            inside = r.binary("min", r.binary("max", ids, r.constant(low)), r.constant(high))
            return integers.wrapped(r.node("to_integer", INTEGER, inside), result.bits, signed=True)
        if source == PRED:
            ids = integers.of_flag(ids)
        elif result.is_float or result.bits > source.bits:
            ids = self._widened(ids, source)
        if result == PRED:
            return integers.to_flag(integers.binary("iand", ids, integers.constants(1)))
        if result.is_float:
            return integers.to_real(ids)
        return integers.wrapped(ids, result.bits, signed=True) if result.bits < source.bits else ids
