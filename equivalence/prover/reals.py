"""Terms over the reals, built a whole array at a time. Constants fold, and so do infinities.

Integers are 64-bit vectors. Whatever has no meaning here becomes an `unknown`, which equals nothing else.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.equivalence.prover.constants import Snapper
from validator.ptxsim.symbolic.tape import MAX_NODES, Flags, Ids, Tape

REAL, INTEGER, BOOLEAN = range(3)
Number = Fraction | float  # a float only if it is infinite
_OUT_OF_REACH, _ABSORBING = 1e9, 1e18
_SOFTPLUS_TAIL = 15
_MOST_SNAPPED = 64  # distinct values in one tensor
_EXACT: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": max,
    "min": min,
}
_AT_ZERO = {"exp": 1, "cos": 1, "sqrt": 0, "tanh": 0, "erf": 0, "sin": 0, "atan": 0, "floor": 0, "round": 0}
SENTINELS = "A constant of 1e9 or more in size, which starts a maximum or masks a value, is out of the data's reach."
SOFTPLUS = "Softplus has no threshold; one at 15 or more changes it by under 1e-6."


class _Lanes:
    """The results of one operation: rules settle some lanes, and the rest get new nodes."""

    def __init__(self, *operands: Ids) -> None:
        arrays = np.broadcast_arrays(*operands)
        self.shape, self.operands = arrays[0].shape, [array.reshape(-1) for array in arrays]
        self.result = np.zeros(self.operands[0].size, np.int32)

    def settle(self, where: Flags, outcome: Ids | Callable[..., Ids]) -> bool:
        """A function is given the operands of the lanes that it settles. Returns whether there were any."""
        where = where & (self.result == 0)
        if not where.any():
            return False
        if callable(outcome):
            self.result[where] = outcome(*(operand[where] for operand in self.operands))
        else:
            self.result[where] = outcome[where] if outcome.ndim else outcome
        return True


class Reals:
    def __init__(self, snapper: Snapper) -> None:
        self.tape, self.snapper = Tape(), snapper
        self.assumptions: dict[str, None] = {}
        self.exact: dict[int, Number] = {}
        self.is_constant = np.zeros(MAX_NODES, bool)
        self.value = np.zeros(MAX_NODES)  # of a constant
        self._constants: dict[tuple[int, Number], Ids] = {}
        self._hides_infinity = False
        self.zero, self.one = self.constant(0), self.constant(1)
        self.false, self.true = self.constant(0, BOOLEAN), self.constant(1, BOOLEAN)

    def constant(self, number: Number, sort: int = REAL) -> Ids:
        """Exact. The array has no axes."""
        if number != number:
            return self.unknown("a NaN, or memory that was never written")
        if (sort, number) not in self._constants:
            exact = number if isinstance(number, float) and math.isinf(number) else Fraction(number)
            (id,) = self.tape.append("constant", sort, 1, detail=exact)
            self.exact[int(id)], self.is_constant[id], self.value[id] = exact, True, _rounded(exact)
            self._constants[sort, number] = np.array(id)
        return self._constants[sort, number]

    def rounded(self, values: NDArray[Any] | float, precision: int) -> Ids:
        """Floats with that many bits of mantissa."""
        distinct, places = np.unique(values, return_inverse=True)

        def meaning(value: float) -> Number:
            if not math.isfinite(value):
                return value
            return (
                self.snapper.exactly(value) if len(distinct) > _MOST_SNAPPED else self.snapper.snapped(value, precision)
            )

        ids = np.array([self.constant(meaning(value)) for value in distinct.astype(float).tolist()], np.int32)
        return ids[places.reshape(-1)].reshape(np.shape(values))

    def unknown(self, reason: str, shape: tuple[int, ...] = (), sort: int = REAL) -> Ids:
        return self.tape.append("unknown", sort, math.prod(shape), detail=reason).reshape(shape)

    def node(self, name: str, sort: int, *operands: Ids) -> Ids:
        """With no rule applied."""
        return self._finish(name, sort, _Lanes(*operands))

    def _finish(self, name: str, sort: int, lanes: _Lanes) -> Ids:
        open_ = lanes.result == 0
        if open_.any():
            operands = lanes.operands if open_.all() else [operand[open_] for operand in lanes.operands]
            new = np.zeros(len(operands[0]), bool)  # neighbouring threads often compute the same
            new[0] = True
            for operand in operands:
                new[1:] |= operand[1:] != operand[:-1]
            made = self.tape.append(name, sort, int(new.sum()), *(operand[new] for operand in operands))
            lanes.result[open_] = made[new.cumsum() - 1]
        return lanes.result.reshape(lanes.shape)

    def folded(self, compute: Callable[..., Any], sort: int, *operands: Ids) -> Ids:
        """Of constants."""
        results: dict[tuple[int, ...], Ids] = {}
        rows = list(zip(*(operand.tolist() for operand in operands), strict=True))
        for row in dict.fromkeys(rows):
            try:
                results[row] = self.constant(compute(*(self.exact[id] for id in row)), sort)
            except ZeroDivisionError:
                results[row] = self.unknown("a division by zero", (), sort)
        return np.array([results[row] for row in rows], np.int32)

    def _beyond(self, ids: Ids, size: float) -> Flags:
        """Constants at least that far from zero, on its side."""
        beyond: Flags = self.value[ids] >= size if size > 0 else self.value[ids] <= size
        return beyond

    def _note_sentinels(self, *operands: Ids) -> None:
        sizes = np.abs(self.value[np.concatenate(operands)])
        if (np.isfinite(sizes) & (sizes >= _OUT_OF_REACH)).any():
            self.assumptions[SENTINELS] = None

    def binary(self, name: str, left: Ids, right: Ids) -> Ids:
        """add, sub, mul, div, max or min."""
        lanes = _Lanes(left, right)
        a, b = lanes.operands
        if name in ("max", "min"):
            lanes.settle(a == b, a)
        if name == "sub":
            lanes.settle((a == b) & ~self.is_constant[a] & ~self.tape.are(a, "unknown"), self.zero)
        if self.is_constant[a].any() or self.is_constant[b].any():
            lanes.settle(self.is_constant[a] & self.is_constant[b], lambda *x: self.folded(_EXACT[name], REAL, *x))
            self._with_one_constant(name, lanes)
        return self._finish(name, REAL, lanes)

    def _with_one_constant(self, name: str, lanes: _Lanes) -> None:
        a, b = lanes.operands
        size_a, size_b = np.abs(self.value[a]), np.abs(self.value[b])
        if name in ("add", "sub"):
            lanes.settle(b == self.zero, a)
            lanes.settle((a == self.zero) & (name == "add"), b)
            if lanes.settle(size_a >= _ABSORBING, a) | lanes.settle(
                size_b >= _ABSORBING, lambda _, y: y if name == "add" else self.neg(y)
            ):
                self._note_sentinels(a, b)
        elif name in ("max", "min"):
            losing = -_OUT_OF_REACH if name == "max" else _OUT_OF_REACH
            if lanes.settle(self._beyond(a, losing), b) | lanes.settle(self._beyond(b, losing), a):
                self._note_sentinels(a, b)
        elif name == "div":
            lanes.settle(self.is_constant[b], lambda x, y: self.mul(x, self.div(self.one, y)))
        else:
            for x, y in ((a, b), (b, a)):
                lanes.settle(x == self.one, y)
                lanes.settle((x == self.zero) & ~self.tape.are(y, "unknown"), self.zero)
        lanes.settle(np.isinf(size_a + size_b), lambda x, _: self.unknown("arithmetic on an infinity", x.shape))

    def add(self, a: Ids, b: Ids) -> Ids:
        return self.binary("add", a, b)

    def sub(self, a: Ids, b: Ids) -> Ids:
        return self.binary("sub", a, b)

    def mul(self, a: Ids, b: Ids) -> Ids:
        return self.binary("mul", a, b)

    def div(self, a: Ids, b: Ids) -> Ids:
        return self.binary("div", a, b)

    def neg(self, a: Ids) -> Ids:
        return self.sub(self.zero, a)

    def unary(self, name: str, operand: Ids) -> Ids:
        """exp, log, sqrt, tanh, erf, sin, cos, atan, floor or round."""
        lanes = _Lanes(operand)
        (a,) = lanes.operands
        if self.is_constant[a].any():
            lanes.settle(a == (self.one if name == "log" else self.zero), self.constant(_AT_ZERO.get(name, 0)))
            if name == "exp" and lanes.settle(self._beyond(a, -_OUT_OF_REACH), self.zero):
                self._note_sentinels(a)
            lanes.settle(np.isinf(self.value[a]), lambda x: self.unknown("arithmetic on an infinity", x.shape))
        return self._finish(name, REAL, lanes)

    def compare(self, name: str, left: Ids, right: Ids) -> Ids:
        """lt or eq."""
        lanes = _Lanes(left, right)
        a, b = lanes.operands
        lanes.settle(a == b, self.true if name == "eq" else self.false)
        if self.is_constant[a].any() or self.is_constant[b].any():
            both = self.is_constant[a] & self.is_constant[b]
            lanes.settle(both, lambda *x: self.folded(getattr(operator, name), BOOLEAN, *x))
            far = np.maximum(np.abs(self.value[a]), np.abs(self.value[b])) >= _OUT_OF_REACH
            if self._hides_infinity:
                lanes.settle(far, lambda x, _: self.unknown("a test for an infinity", x.shape, BOOLEAN))
            if lanes.settle(far, np.where((self.value[a] < self.value[b]) & (name == "lt"), self.true, self.false)):
                self._note_sentinels(a, b)
        return self._finish(name, BOOLEAN, lanes)

    def not_(self, operand: Ids) -> Ids:
        lanes = _Lanes(operand)
        (a,) = lanes.operands
        lanes.settle(self.is_constant[a], np.where(a == self.true, self.false, self.true))
        lanes.settle(self.tape.are(a, "not"), self.tape.operands[a, 0])
        return self._finish("not", BOOLEAN, lanes)

    def select(self, condition: Ids, if_true: Ids, if_false: Ids) -> Ids:
        tape, negated = self.tape, self.tape.are(condition, "not")
        lanes = _Lanes(
            np.where(negated, tape.operands[condition, 0], condition),
            np.where(negated, if_false, if_true),
            np.where(negated, if_true, if_false),
        )
        c, a, b = lanes.operands
        lanes.settle((c == self.true) | (a == b), a)
        lanes.settle(c == self.false, b)
        lanes.settle((a == self.true) & (b == self.false), c)
        lanes.settle((a == self.false) & (b == self.true), lambda test, *_: self.not_(test))
        # What an earlier store left for the other side of the same test is never chosen.
        lanes.settle(
            tape.are(a, "select") & (tape.operands[a, 0] == c), lambda x, y, z: self.select(x, tape.operands[y, 1], z)
        )
        lanes.settle(
            tape.are(b, "select") & (tape.operands[b, 0] == c), lambda x, y, z: self.select(x, y, tape.operands[z, 2])
        )
        less, (low, high, _) = tape.are(c, "lt"), tape.operands[c].T
        lanes.settle(less & (a == high) & (b == low), lambda _, x, y: self.binary("max", x, y))
        lanes.settle(less & (a == low) & (b == high), lambda _, x, y: self.binary("min", x, y))
        if less.any():
            self._without_softplus_tails(lanes, less, low, high)
        for arm in (1, 2):
            if (infinite := np.isinf(self.value[lanes.operands[arm]]) & (lanes.result == 0)).any():
                self._hides_infinity, lanes.operands[arm] = True, lanes.operands[arm].copy()
                lanes.operands[arm][infinite] = self.unknown("an infinity that data chooses", (int(infinite.sum()),))
        return self._finish("select", int(tape.sort[a[0]]) if a.size else REAL, lanes)

    def _without_softplus_tails(self, lanes: _Lanes, less: Flags, low: Ids, high: Ids) -> None:
        tape, (_, a, b) = self.tape, lanes.operands

        def is_exp(ids: Ids, x: Ids) -> Flags:
            same: Flags = tape.are(ids, "exp") & (tape.operands[ids, 0] == x)
            return same

        def is_softplus(ids: Ids, x: Ids) -> Flags:
            inner = tape.operands[ids, 0]
            u, v, _ = tape.operands[inner].T
            sums: Flags = (is_exp(u, x) & (v == self.one)) | (is_exp(v, x) & (u == self.one))
            return tape.are(ids, "log") & tape.are(inner, "add") & sums

        for bound, x, above, below in ((low, high, a, b), (high, low, b, a)):
            upper = self._beyond(bound, _SOFTPLUS_TAIL) & less
            lower = self._beyond(bound, -_SOFTPLUS_TAIL) & less
            if (upper.any() and lanes.settle(upper & (above == x) & is_softplus(below, x), below)) | (
                lower.any() and lanes.settle(lower & is_exp(below, x) & is_softplus(above, x), above)
            ):
                self.assumptions[SOFTPLUS] = None

    def reduce(self, combine: Callable[[Ids, Ids], Ids], ids: Ids) -> Ids:
        """Along the last axis."""
        while ids.shape[-1] > 1:
            half = ids.shape[-1] // 2
            ids = np.concatenate([combine(ids[..., :half], ids[..., half : 2 * half]), ids[..., 2 * half :]], axis=-1)
        return ids[..., 0]


def _rounded(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf
