"""The simulator's value domain over unbounded integers, where products of sizes stay within z3's reach.

A term is congruent to its register. Where an instruction looks at its size, it gains the need not to have wrapped.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import z3

from validator.equivalence.bounds.products import Products
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.semantics import Value
from validator.ptxsim.symbolic.concrete import CONCRETE
from validator.ptxsim.syntax import PRED, Type

_LOGIC = {"and": z3.And, "or": z3.Or, "xor": z3.Xor}
_WIDTHS = (5, 8, 10, 32)  # bits within which two operands keep a bitwise result


class Term(NamedTuple):
    expression: Any  # an int if it is known; a predicate's is a z3 Bool otherwise
    needs: frozenset[int] = frozenset()  # places in `Unbounded.needs`
    region: int | None = None  # where the memory starts that a pointer points into
    zeros: int = 0  # low bits that are known to be clear


def not_followed() -> NoReturn:
    raise Unsupported("not followed")


def _signed(number: int, bits: int) -> int:
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def as_bool(term: Term) -> Any:
    return z3.BoolVal(bool(term.expression)) if isinstance(term.expression, int) else term.expression


def _masked(x: Any, mask: int) -> Any:
    """`mask` is signed, so its highest run of ones may never end."""
    total, place = 0, 0
    while mask >> place:
        start = place = place + ((mask >> place) & -(mask >> place)).bit_length() - 1
        below = x % (1 << start) if start else 0
        if mask >> place == -1:
            return total + x - below
        place += (~(mask >> place) & (mask >> place) + 1).bit_length() - 1
        total += x % (1 << place) - below
    return total


class Unbounded:
    def __init__(self, products: Products) -> None:
        self.products = products
        self.needs: list[Any] = []
        self.facts: list[Any] = []  # about fresh names; the real values always satisfy them
        self.names: list[Any] = []
        self.quotients: dict[str, tuple[Any, Any]] = {}

    def fresh(self, *, flag: bool = False) -> Any:
        self.names.append(z3.FreshBool() if flag else z3.FreshInt())
        return self.names[-1]

    def need(self, condition: Any) -> frozenset[int]:
        self.needs.append(z3.BoolVal(condition) if isinstance(condition, bool) else condition)
        return frozenset({len(self.needs) - 1})

    def constant(self, type: Type, number: int | float) -> Value:
        if type.is_float:
            not_followed()
        known = int(number) & 1 if type == PRED else _signed(int(number), type.raw.bits)
        return Value(type, Term(known, zeros=(known & -known).bit_length() - 1 if known else type.bits))

    def reinterpret(self, value: Value, type: Type) -> Value:
        return Value(type, value.term)

    def sized(self, value: Value, *, compared: bool = False) -> Term:
        """The number that the bits stand for. Only a comparison takes a negative number for a large one on purpose."""
        term, bits, signed = value.term, value.type.bits, value.type.signed
        x = term.expression
        if isinstance(x, int):
            return Term(x if signed else x % (1 << bits), term.needs, term.region, term.zeros)
        fits = z3.And(x >= (-(1 << bits - 1) if signed or compared else 0), x < 1 << bits - signed)
        number = z3.If(x < 0, x + (1 << bits), x) if compared and not signed else x
        return Term(number, term.needs | self.need(fits), term.region, term.zeros)

    def times(self, a: Any, b: Any) -> Any:
        if isinstance(a, int) or isinstance(b, int):
            return a * b
        product, lemmas = self.products.of(a, b)
        self.facts += lemmas
        return product

    def resize(self, value: Value, type: Type) -> Value:
        term = value.term
        if value.type == PRED and type != PRED:
            return self.select(value, self.constant(type, 1), self.constant(type, 0))
        if type == PRED and value.type != PRED:
            return self.compare(
                "ne", self.integer("and", value, self.constant(value.type, 1)), self.constant(value.type, 0)
            )
        term = self.sized(value) if type.bits > value.type.bits else term
        if isinstance(term.expression, int) and type != PRED:
            term = term._replace(expression=_signed(term.expression, type.bits))
        return Value(type, term)

    def integer(self, operation: str, *operands: Value) -> Value:
        type, terms = operands[0].type, [value.term for value in operands]
        needs, regions = frozenset().union(*(term.needs for term in terms)), {t.region for t in terms} - {None}
        region = regions.pop() if len(regions) == 1 and (operation != "sub" or terms[1].region is None) else None
        if all(isinstance(term.expression, int) for term in terms):
            arrays = (Value(x.type, np.array([x.term.expression % (1 << x.type.bits)], np.uint64)) for x in operands)
            result: Term = self.constant(type, int(CONCRETE.integer(operation, *arrays).term[0])).term
        elif type == PRED and operation in _LOGIC:
            result = Term(z3.simplify(_LOGIC[operation](*map(as_bool, terms))))
        elif len(operands) == 2:
            result = self._binary(operation, *operands)
        else:
            not_followed()
        return Value(type, result._replace(needs=result.needs | needs, region=region))

    def _binary(self, operation: str, left: Value, right: Value) -> Term:
        a, b = left.term, right.term
        if operation in ("add", "sub"):
            return Term(getattr(operator, operation)(a.expression, b.expression), zeros=min(a.zeros, b.zeros))
        if operation == "mul":
            return Term(self.times(a.expression, b.expression), zeros=a.zeros + b.zeros)
        if operation in ("min", "max"):
            chosen: Term = self.select(
                self.compare("lt" if operation == "min" else "gt", left, right), left, right
            ).term
            return chosen
        if operation in _LOGIC:
            return self._bitwise(operation, *((right, left) if isinstance(a.expression, int) else (left, right)))
        if operation == "shl" and isinstance(b.expression, int):
            return Term(a.expression * (1 << b.expression), zeros=a.zeros + b.expression)
        if operation == "shr" and isinstance(b.expression, int):
            x = self.sized(left)
            return Term(x.expression / (1 << b.expression), x.needs)
        if operation not in ("div", "rem"):
            not_followed()
        x, y = self.sized(left), self.sized(right)
        quotient, rest = self._divided(x.expression, y.expression)
        return Term(
            quotient if operation == "div" else rest, x.needs | y.needs | self.need(z3.IntVal(0) < y.expression)
        )

    def _divided(self, top: Any, bottom: Any) -> tuple[Any, Any]:
        """One pair for equal operands, as the compiler divides in 32 bits on one path and in 64 on the other."""
        key = " ".join(z3.simplify(z3.IntVal(0) + x).sexpr() for x in (top, bottom))
        if key not in self.quotients:
            quotient, rest = self.quotients[key] = self.fresh(), self.fresh()
            divides = z3.And(top == self.times(quotient, bottom) + rest, -bottom < rest, rest < bottom)
            signs = z3.If(top >= 0, z3.And(rest >= 0, quotient >= 0), z3.And(rest <= 0, quotient <= 0))
            self.facts.append(z3.Implies(bottom > 0, z3.And(divides, signs)))
        return self.quotients[key]

    def _bitwise(self, operation: str, left: Value, right: Value) -> Term:
        a, b = left.term, right.term
        if isinstance(b.expression, int):
            both = 0 if 0 <= b.expression < 1 << a.zeros else _masked(a.expression, b.expression)
            if operation == "and":
                return Term(both, zeros=max(a.zeros, b.zeros))
            return Term(a.expression + b.expression - both * (1 if operation == "or" else 2))
        both, x, y = self.fresh(), a.expression, b.expression
        self.facts += [
            z3.If(z3.And(x < 0, y < 0), z3.And(both <= x, both <= y), both >= 0),
            *(z3.Implies(z >= 0, both <= z) for z in (x, y)),
            *(z3.Implies(z3.And(z >= 0, z < 1 << other.zeros), both == 0) for z, other in ((x, b), (y, a))),
            *(z3.Implies(z3.And(x >= 0, y >= 0, x < 1 << n, y < 1 << n), x + y - both < 1 << n) for n in _WIDTHS),
        ]
        return Term(both if operation == "and" else x + y - both * (1 if operation == "or" else 2))

    def compare(self, relation: str, left: Value, right: Value) -> Value:
        if left.type.is_float:
            not_followed()
        a, b = left.term, right.term
        if left.type == PRED:
            return Value(PRED, Term(getattr(operator, relation)(as_bool(a), as_bool(b)), a.needs | b.needs))
        needs, apart = a.needs | b.needs, a.expression - b.expression
        if relation not in ("eq", "ne"):
            a, b = self.sized(left, compared=True), self.sized(right, compared=True)
            needs = a.needs | b.needs
        elif not isinstance(apart, int):
            needs |= self.need(z3.And(apart > -(1 << left.type.bits), apart < 1 << left.type.bits))
        holds = getattr(operator, relation)(a.expression, b.expression)
        return Value(PRED, Term(int(holds) if isinstance(holds, bool) else holds, needs))

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        test, a, b = condition.term, if_true.term, if_false.term
        if isinstance(test.expression, int):
            chosen = a if test.expression else b
            return Value(if_true.type, chosen._replace(needs=chosen.needs | test.needs))
        needs = test.needs | a.needs & b.needs
        for side, holds in ((a.needs - b.needs, test.expression), (b.needs - a.needs, z3.Not(test.expression))):
            needs |= (
                self.need(z3.Implies(holds, z3.And([self.needs[n] for n in sorted(side)]))) if side else frozenset()
            )
        arms = (as_bool(term) if if_true.type == PRED else term.expression for term in (a, b))
        region = a.region if a.region == b.region else None
        chosen = z3.If(test.expression, *arms)
        if z3.simplify(chosen.arg(1)).eq(z3.simplify(chosen.arg(2))):
            chosen = chosen.arg(1)
        return Value(if_true.type, Term(chosen, needs, region, min(a.zeros, b.zeros)))

    def real(self, operation: str, *operands: Value, rounding: str = "rn") -> NoReturn:
        not_followed()

    def convert(self, value: Value, type: Type, rounding: str = "rn") -> NoReturn:
        not_followed()

    def composite(self, name: str, expansion: Callable[..., Value], *operands: Value) -> Value:
        return expansion(self, *operands)
