"""Integer terms. Each is a 64-bit vector, and a narrower integer is held sign-extended."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.equivalence.prover.reals import BOOLEAN, INTEGER, REAL, Reals
from validator.ptxsim.symbolic.tape import MAX_NODES, Ids

Words = NDArray[np.int64]


def _unsigned(function: Callable[[Any, Any], Any]) -> Callable[[Words, Words], Any]:
    return lambda a, b: function(a.view(np.uint64), b.view(np.uint64)).astype(np.int64)


OPERATIONS: dict[str, Callable[[Words, Words], Any]] = {
    "iadd": np.add,
    "isub": np.subtract,
    "imul": np.multiply,
    "iand": np.bitwise_and,
    "ior": np.bitwise_or,
    "ixor": np.bitwise_xor,
    "ishl": np.left_shift,
    "ishr": np.right_shift,
    "ushr": _unsigned(np.right_shift),
    "idiv": lambda a, b: (a - np.fmod(a, b)) // b,
    "irem": np.fmod,
    "udiv": _unsigned(np.floor_divide),
    "urem": _unsigned(np.remainder),
    "ilt": np.less,
    "ult": _unsigned(np.less),
    "ieq": np.equal,
}
TESTS = ("ilt", "ult", "ieq")


class Integers:
    def __init__(self, reals: Reals) -> None:
        self.reals = reals
        self._limit = np.zeros(MAX_NODES, np.float32)  # a node lies from 0 to below this; 0 where nobody knows

    def constants(self, numbers: NDArray[Any] | int, sort: int = INTEGER) -> Ids:
        distinct, places = np.unique(numbers, return_inverse=True)
        ids = np.array([self.reals.constant(int(number), sort) for number in distinct.tolist()], np.int32)
        self._limit[ids] = np.where(distinct >= 0, distinct + 1.0, 0)
        return ids[places.reshape(-1)].reshape(np.shape(numbers))

    def _larger_limit(self, a: Ids, b: Ids) -> NDArray[np.float32]:
        return np.where(self._limit[a] * self._limit[b], np.maximum(self._limit[a], self._limit[b]), 0)

    def select(self, condition: Ids, a: Ids, b: Ids) -> Ids:
        chosen = self.reals.select(condition, a, b)
        self._limit[chosen] = np.where(self._limit[chosen], self._limit[chosen], self._larger_limit(a, b))
        return chosen

    def _through_flags(self, ids: Ids, apply: Callable[[Ids], Ids]) -> Ids | None:
        """Applies a function to both arms, where every node chooses between two constants."""
        r = self.reals
        condition, a, b = np.moveaxis(r.tape.operands[ids], -1, 0)
        is_flag = r.tape.are(ids, "select") & r.is_constant[a] & r.is_constant[b]
        return self.select(condition, apply(a), apply(b)) if ids.size and is_flag.all() else None

    def binary(self, name: str, a: Ids, b: Ids) -> Ids:
        r, sort = self.reals, BOOLEAN if name in TESTS else INTEGER
        a, b = np.broadcast_arrays(a, b)
        if r.is_constant[b].all():
            if r.is_constant[a].all():
                x, y = (np.array([int(r.exact[id]) for id in ids.reshape(-1).tolist()], np.int64) for ids in (a, b))
                with np.errstate(all="ignore"):
                    return self.constants(OPERATIONS[name](x, y).astype(np.int64).reshape(a.shape), sort)
            if (pushed := self._through_flags(a, lambda arm: self.binary(name, arm, b))) is not None:
                return pushed
        result = r.node(name, sort, a, b)
        if name == "iadd":
            self._limit[result] = np.where(self._larger_limit(a, b), self._limit[a] + self._limit[b], 0)
        return result

    def wrapped(self, ids: Ids, bits: int, *, signed: bool) -> Ids:
        limit = self._limit[ids]
        if bits == 64 or ((limit > 0) & (limit < 2.0 ** (bits - 2))).all():
            return ids
        if not signed:
            return self.binary("iand", ids, self.constants((1 << bits) - 1))
        return self.binary("ishr", self.binary("ishl", ids, self.constants(64 - bits)), self.constants(64 - bits))

    def compare(self, name: str, a: Ids, b: Ids) -> Ids:
        return self.binary(f"i{name}", a, b)

    def to_real(self, ids: Ids) -> Ids:
        r = self.reals
        if r.is_constant[ids].all():
            return r.folded(lambda number: number, REAL, ids.reshape(-1)).reshape(ids.shape)
        pushed = self._through_flags(ids, self.to_real)
        return r.node("to_real", REAL, ids) if pushed is None else pushed

    def of_flag(self, ids: Ids) -> Ids:
        return self.select(ids, self.constants(1), self.constants(0))

    def to_flag(self, ids: Ids) -> Ids:
        return self.reals.not_(self.compare("eq", ids, self.constants(0)))
