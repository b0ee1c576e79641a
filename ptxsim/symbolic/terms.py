"""The domain of a symbolic run: each lane holds known bits, or a term that says exactly how its bits are computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from validator.ptxsim.semantics import Value
from validator.ptxsim.symbolic.concrete import CONCRETE, Bits
from validator.ptxsim.symbolic.tape import Flags, Ids, Tape, Undecidable
from validator.ptxsim.syntax import F32, F64, PRED, TYPES, Type

BF16 = TYPES["bf16"]
SORTS = (PRED, *(Type("b", bits) for bits in (4, 8, 16, 32, 64)), TYPES["f16"], BF16, F32, F64)
BYTES = np.array([sort.bytes for sort in SORTS])
FIRST_FLOAT = SORTS.index(TYPES["f16"])
NO_BITS = np.zeros(1, np.uint64)


class Lanes(NamedTuple):
    """Either array may have one element, which stands for every lane."""

    bits: Bits
    ids: Ids | None = None  # 0 in a lane whose bits are known

    def take(self, lanes: Flags | Ids) -> Lanes:
        bits, ids = self
        if ids is not None and len(ids) > 1 and not (ids := ids[lanes]).any():
            ids = None
        return Lanes(bits[lanes] if len(bits) > 1 else bits, ids)


class Operation(NamedTuple):
    operands: tuple[Type, ...]
    result: Type
    compute: Callable[..., Value]  # on concrete values


def sort_of(type: Type) -> int:
    if type.bits > 64:
        raise Undecidable("it computes on data with 128-bit intermediates")
    return SORTS.index(type if type.is_float and type.lanes == 1 else type.raw)


def known(value: Value) -> Value:
    return Value(value.type, Lanes(value.term))


def bits_of(value: Value, what: str) -> Bits:
    if value.term.ids is not None:
        raise Undecidable(f"{what} depends on data")
    bits: Bits = value.term.bits
    return bits


class Terms:
    def __init__(self) -> None:
        self.tape = Tape()
        self._constants: dict[tuple[int, int], int] = {}
        self._coerced: dict[Type, dict[int, int]] = {}

    def constant(self, type: Type, number: int | float) -> Value:
        return known(CONCRETE.constant(type, number))

    def reinterpret(self, value: Value, type: Type) -> Value:
        return Value(type, value.term)

    def resize(self, value: Value, type: Type) -> Value:
        if value.type.bits == type.bits:
            return Value(type, value.term)
        return self.apply("resize", lambda x: CONCRETE.resize(x, type), value)

    def integer(self, operation: str, *operands: Value) -> Value:
        if operation in ("and", "xor") and (signed := self._sign_trick(operation, *operands)):
            return signed
        return self.apply(f"integer {operation}", lambda *xs: CONCRETE.integer(operation, *xs), *operands)

    def _sign_trick(self, operation: str, value: Value, mask: Value) -> Value | None:
        """A mask on a float's sign bit is `abs` or `neg`."""
        ids = value.term.ids
        if ids is None or mask.term.ids is not None or not ids.all():
            return None
        sorts, wanted = self.tape.sort[ids], (1 << value.type.bits - 1) - (operation == "and")
        if sorts[0] < FIRST_FLOAT or (sorts != sorts[0]).any() or (mask.term.bits != wanted).any():
            return None
        result = self.real("abs" if operation == "and" else "neg", Value(SORTS[sorts[0]], value.term))
        return Value(value.type, result.term)

    def real(self, operation: str, *operands: Value, rounding: str = "rn") -> Value:
        return self.apply(operation, lambda *xs: CONCRETE.real(operation, *xs, rounding=rounding), *operands)

    def compare(self, relation: str, left: Value, right: Value) -> Value:
        return self.apply(relation, lambda a, b: CONCRETE.compare(relation, a, b), left, right)

    def convert(self, value: Value, type: Type, rounding: str = "rn") -> Value:
        if value.type == type:
            return value
        return self.apply("convert", lambda x: CONCRETE.convert(x, type, rounding), value)

    def composite(self, name: str, expansion: Callable[..., Value], *operands: Value) -> Value:
        ids = operands[0].term.ids
        if name in ("lower", "upper") and ids is not None and (self.tape.are(ids, "pack") | (ids == 0)).all():
            half = expansion(CONCRETE, Value(operands[0].type, operands[0].term.bits))
            parts = self._lanes_of(self.tape.operands[ids, int(name == "upper")])
            return Value(half.type, Lanes(np.where(ids, parts.bits, half.term), parts.ids))
        return self.apply(name, lambda *xs: expansion(CONCRETE, *xs), *operands)

    def _lanes_of(self, ids: Ids) -> Lanes:
        """Constant nodes turn back into known bits."""
        constant, bits = self.tape.are(ids, "constant"), np.zeros(len(ids), np.uint64)
        bits[constant] = [self.tape.steps[step].detail for step in self.tape.step_of[ids[constant]]]
        ids = np.where(constant, 0, ids)
        return Lanes(bits, ids if ids.any() else None)

    def apply(self, name: str, compute: Callable[..., Value], *operands: Value) -> Value:
        present = [operand.term.ids for operand in operands if operand.term.ids is not None]
        if not present:
            return known(compute(*(Value(type, lanes.bits) for type, lanes in operands)))
        count = max(len(array) for _, lanes in operands for array in lanes if array is not None)
        unknown = np.zeros(count, bool)
        for ids in present:
            unknown |= ids != 0
        mixed = not unknown.all()
        result = compute(*(Value(type, lanes.bits if mixed else lanes.bits[:1]) for type, lanes in operands))
        chosen = [Value(type, lanes.take(unknown)) for type, lanes in operands] if mixed else operands
        detail = Operation(tuple(operand.type for operand in operands), result.type, compute)
        nodes = [self.nodes(operand, any_sort=name == "pack") for operand in chosen]
        made = self.tape.append(name, sort_of(result.type), max(map(len, nodes)), *nodes, detail=detail)
        if not mixed:
            return Value(result.type, Lanes(NO_BITS, made))
        ids = np.zeros(count, np.int32)
        ids[unknown] = made
        return Value(result.type, Lanes(result.term, ids))

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        test, a, b = condition.term, if_true.term, if_false.term
        bits = np.where(test.bits, a.bits, b.bits)
        if test.ids is None and a.ids is None and b.ids is None:
            return Value(if_true.type, Lanes(bits))
        arrays = (np.int32(0) if lanes.ids is None else lanes.ids for lanes in (test, a, b))
        tests, firsts, seconds, bits, a_bits, b_bits = np.broadcast_arrays(*arrays, bits, a.bits, b.bits)
        ids = np.where(test.bits, firsts, seconds)
        open_ = (tests != 0) & ((firsts != seconds) | ((firsts == 0) & (a_bits != b_bits)))
        if open_.any():
            # A register does not say what it holds, so a float in either arm makes both floats.
            found = np.maximum(self.tape.sort[firsts], self.tape.sort[seconds])
            sorts = np.where(found >= FIRST_FLOAT, found, sort_of(if_true.type))
            for sort in np.unique(sorts[open_]).tolist():
                lanes = open_ & (sorts == sort)
                arms = (Lanes(x[lanes], y[lanes]) for x, y in ((a_bits, firsts), (b_bits, seconds)))
                ids[lanes] = self._selection(tests[lanes], *(self.nodes(Value(SORTS[sort], arm)) for arm in arms))
        return Value(if_true.type, Lanes(bits, ids if ids.any() else None))

    def _selection(self, tests: Ids, firsts: Ids, seconds: Ids) -> Ids:
        type = SORTS[self.tape.sort[firsts[0]]]
        detail = Operation((PRED, type, type), type, CONCRETE.select)
        return self.tape.append("select", sort_of(type), len(tests), tests, firsts, seconds, detail=detail)

    def nodes(self, value: Value, *, any_sort: bool = False) -> Ids:
        """A node for each lane, of the sort that the value's type asks for."""
        (bits, ids), sort = value.term, sort_of(value.type)
        if ids is None:
            return self._constant_nodes(bits, sort)
        if not ids.all():
            ids, bits = (array.copy() for array in np.broadcast_arrays(ids, bits))
            ids[ids == 0] = self._constant_nodes(bits[ids == 0], sort)
        return ids if any_sort else self.coerced(ids, SORTS[sort])

    def _constant_nodes(self, bits: Bits, sort: int) -> Ids:
        distinct, places = np.unique(bits, return_inverse=True) if len(bits) > 1 else (bits, [0])
        for number in distinct.tolist():
            if (sort, number) not in self._constants:
                self._constants[sort, number] = self.tape.append("constant", sort, 1, detail=number)[0]
        return np.array([self._constants[sort, number] for number in distinct.tolist()], np.int32)[places]

    def coerced(self, ids: Ids, type: Type) -> Ids:
        """The same bits as another sort, with the change pushed down to constants where it can be."""
        other = self.tape.sort[ids] != sort_of(type)
        if not other.any():
            return ids
        done = self._coerced.setdefault(type, {})
        new = np.array([id for id in np.unique(ids[other]).tolist() if id not in done], np.int32)
        for code in np.unique(self.tape.operation[new]):
            same = new[self.tape.operation[new] == code]
            done.update(zip(same.tolist(), self._as(same, type).tolist(), strict=True))
        ids = ids.copy()
        ids[other] = [done[id] for id in ids[other].tolist()]
        return ids

    def _as(self, ids: Ids, type: Type) -> Ids:
        tape = self.tape
        name, (first, second, third) = tape.name(ids[0]), tape.operands[ids].T
        if name == "constant":
            return self._constant_nodes(self._lanes_of(ids).bits, sort_of(type))
        if name == "select":
            return self._selection(first, self.coerced(second, type), self.coerced(third, type))
        if name == "bitcast":
            return self.coerced(first, type)
        if name == "pack" and type == F32 and (low := self._lanes_of(first)).ids is None and not low.bits.any():
            return self.nodes(self.convert(Value(BF16, Lanes(NO_BITS, second)), F32))
        return tape.append("bitcast", sort_of(type), len(ids), ids, detail=Operation((type,), type, lambda x: x))

    def given(self, type: Type, names: Ids, bits: Bits) -> Ids:
        """Leaves: the caller's own numbers for them, and their bits in the real run."""
        return self.tape.append("given", sort_of(type), len(names), detail=(names, bits))

    def evaluate(self, roots: Sequence[Ids]) -> Bits:
        """In the machine's own arithmetic. By node; those that the roots do not need hold zero."""
        values = np.zeros(self.tape.size, np.uint64)
        for step, ids, operands in self.tape.walk(self.tape.cone(*roots)):
            if step.name == "constant":
                values[ids] = step.detail
            elif step.name == "given":
                values[ids] = step.detail[1][ids - step.start]
            else:
                pairs = zip(step.detail.operands, operands, strict=True)
                values[ids] = step.detail.compute(*(Value(type, values[operand]) for type, operand in pairs)).term
        return values
