"""Evaluates terms at one random point of a finite field. Terms that agree there are almost surely equal.

A value is a pair of residues, modulo P and modulo Q, where Q divides P - 1. So exp(x) can be G to the power of x's
second residue, which keeps exp(a + b) = exp(a) exp(b). A function without such a model gives a hash of its operands.
"""

from __future__ import annotations

import zlib
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.equivalence.prover.reals import INTEGER
from validator.ptxsim.symbolic.tape import Ids, Step, Tape, Undecidable

Residues = NDArray[np.int64]  # one row for each modulus
Q = 281474976711419
P = 2 * Q + 1
_G = 4  # a square, so its order is Q
_MODULI = np.array([[P], [Q]])
_WINDOW = 10  # bits of an exponent for each table
_SCALAR_INVERSES = 128
_COMMUTATIVE = ("iadd", "imul", "iand", "ior", "ixor", "ieq")


def product(a: Residues, b: Residues, modulus: Any = _MODULI) -> Residues:
    """A double gives the quotient to within one, and the rest then fits 64 bits."""
    rest: Residues = (a * b - (a * (b / modulus)).astype(np.int64) * modulus) % modulus
    return rest


def _inverse(a: Residues) -> Residues:
    """Of non-zero residues: halves pair up, so that only a few need a real inversion."""
    count = a.shape[1]
    if count <= _SCALAR_INVERSES:
        return np.array([[pow(x, -1, modulus) for x in row] for row, modulus in zip(a.tolist(), (P, Q), strict=True)])
    half = (count + 1) // 2
    left, right = a[:, :half], np.concatenate([a[:, half:], np.ones((2, count % 2), np.int64)], 1)
    both = _inverse(product(left, right))
    return np.concatenate([product(both, right), product(both, left)], 1)[:, :count]


@cache
def _powers() -> list[Residues]:
    bases = (pow(_G, 1 << shift, P) for shift in range(0, Q.bit_length(), _WINDOW))
    return [np.array([pow(base, n, P) for n in range(1 << _WINDOW)]) for base in bases]


def _mixed(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


class Field:
    def __init__(self, tape: Tape, seed: int) -> None:
        self.tape, self.seed = tape, seed
        self.values = np.zeros((2, tape.size), np.int64)
        self.prints = self.values[0]

    def _hashed(self, label: str, *words: NDArray[Any]) -> Residues:
        state = _mixed(np.array([self.seed << 32 & (1 << 64) - 1 ^ zlib.crc32(label.encode())], np.uint64))
        for word in words:
            state = _mixed(state + word.astype(np.uint64))
        hashed: Residues = (np.stack([state, _mixed(~state)]) >> np.uint64(1)).astype(np.int64) % _MODULI
        return hashed

    def exp(self, x: Residues) -> Residues:
        result, mask = self._hashed("exp", x[0]), (1 << _WINDOW) - 1
        result[0] = 1
        for place, table in enumerate(_powers()):
            result[0] = product(result[0], table[x[1] >> place * _WINDOW & mask], P)
        return result

    def _quotient(self, a: Residues, b: Residues) -> Residues:
        """Dividing by zero may happen on a path that is not taken."""
        undefined = (b == 0).any(axis=0)
        result = product(a, _inverse(np.where(undefined, 1, b)))
        return np.where(undefined, self._hashed("over zero", a[0]), result) if undefined.any() else result

    def extreme(self, name: str, a: Residues, b: Residues) -> Residues:
        """The mean, plus or minus a function of the distance."""
        apart = (a[0] - b[0]) % P
        distance = self._hashed("distance", np.minimum(apart, P - apart)) * (apart != 0)
        return product((a + b + (distance if name == "max" else -distance)) % _MODULI, (_MODULI + 1) // 2)

    def evaluate(self, step: Step, ids: Ids, operands: list[Ids]) -> None:
        self.values[:, ids] = self._value(step, ids, [self.values.take(operand, 1) for operand in operands]) % _MODULI
        if step.name == "select":
            self._rescalings(ids, *operands)

    def _value(self, step: Step, ids: Ids, x: list[Residues]) -> Any:
        name = step.name
        if name == "constant":
            return self._constant(step.detail, self.tape.sort[step.start])
        if step.inputs is not None:
            whole = self._hashed(step.detail[0], np.arange(len(step.inputs)), self.prints[step.inputs])[0]
            return self._hashed(name, whole.view(np.uint64).sum(keepdims=True), ids - step.start)
        if not x:
            return self._hashed("leaf", ids)
        if name in ("add", "sub", "not"):
            return x[0] + x[1] if name == "add" else x[0] - x[1] if name == "sub" else 1 - x[0]
        if name in ("mul", "div"):
            return product(x[0], x[1]) if name == "mul" else self._quotient(x[0], x[1])
        if name == "select":  # the flag is as free as any variable, so this holds for both of its values
            return x[2] + product(x[0], (x[1] - x[2]) % _MODULI)
        if name in ("max", "min"):
            return self.extreme(name, *x)
        if name == "exp":
            return self.exp(x[0])
        if name == "tanh":
            doubled = self.exp(2 * x[0] % _MODULI)
            return self._quotient((doubled - 1) % _MODULI, (doubled + 1) % _MODULI)
        if name in ("lt", "eq"):
            apart = (x[0][0] - x[1][0]) % P
            return self._hashed(name, apart if name == "lt" else np.minimum(apart, P - apart))
        words = [operand[0] for operand in x]
        return self._hashed(name, *(np.sort(words, axis=0) if name in _COMMUTATIVE else words))

    def _constant(self, number: Fraction | float, sort: int) -> Residues:
        if isinstance(number, float):
            return self._hashed(str(number))
        if sort == INTEGER:
            return self._hashed("integer", np.array([int(number)], np.int64))
        if not number.denominator % P or not number.denominator % Q:
            raise Undecidable("a constant has no value in the field")
        return np.array([[number.numerator * pow(number.denominator, -1, modulus) % modulus] for modulus in (P, Q)])

    def _rescalings(self, ids: Ids, tests: Ids, firsts: Ids, seconds: Ids) -> None:
        """Where A exp(b) = B exp(a), `a < b ? A : B` is A exp(b - max(a, b)): an online softmax with a branch."""
        tape = self.tape
        possible = tape.are(tests, "lt") & tape.are(firsts, "add") | tape.are(tests, "lt") & tape.are(seconds, "add")
        if possible.any():
            a, b = (self.values.take(tape.operands[tests[possible], side], 1) for side in (0, 1))
            first, second = self.values.take(firsts[possible], 1), self.values.take(seconds[possible], 1)
            holds = product(first, self.exp(b))[0] == product(second, self.exp(a))[0]
            rescaled = product(first, self.exp((b - self.extreme("max", a, b)) % _MODULI))
            self.values[:, ids[possible][holds]] = rescaled[:, holds]
