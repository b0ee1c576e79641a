"""The abstract values that instruction semantics are written over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from validator.ptxsim.syntax import Type


class Value(NamedTuple):
    type: Type
    term: Any  # the domain's own representation


class Domain(Protocol):
    """Primitive operations. Operands share one type, whose kind says whether they are signed."""

    def constant(self, type: Type, number: int | float) -> Value: ...

    def reinterpret(self, value: Value, type: Type) -> Value:
        """The same bits as another type of the same width."""

    def resize(self, value: Value, type: Type) -> Value:
        """Truncates an integer, or extends it by its own signedness."""

    def integer(self, operation: str, *operands: Value) -> Value:
        """Wrapping add, sub, mul, div, rem, and, or, xor, shl, shr, min, max, popc, clz or brev.

        Callers keep shifts below the width, and divisions clear of zero and overflow.
        """

    def real(self, operation: str, *operands: Value, rounding: str = "rn") -> Value:
        """add, sub, mul, div, fma, sqrt, neg, abs, ex2, lg2, sin, cos, tanh, or rni, rzi, rmi, rpi."""

    def compare(self, relation: str, left: Value, right: Value) -> Value:
        """eq, ne, lt, le, gt or ge, all false on a NaN; or nan."""

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value: ...

    def convert(self, value: Value, type: Type, rounding: str = "rn") -> Value:
        """To or from a float. Towards an integer it truncates and saturates, and NaN gives 0."""

    def composite(self, name: str, expansion: Callable[..., Value], *operands: Value) -> Value:
        """`expansion(domain, *operands)`, whose bit tricks have a plain meaning that a proof may use by its name."""
