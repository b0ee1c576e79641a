"""An exact normal form, under a budget: sums of rational multiples of products of atoms to rational powers.

A sum that is divided by, or rooted, becomes an atom. exp(2x + y) is exp(x)^2 exp(y).
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from fractions import Fraction
from typing import Any

from validator.equivalence.prover.reals import INTEGER
from validator.equivalence.prover.templates import Node, Template

Rational = Fraction | int
Monomial = tuple[tuple[int, Rational], ...]  # by atom
Sum = dict[Monomial, Rational]
_ONE: Sum = {(): 1}
_HALF = Fraction(1, 2)


class OutOfBudget(Exception):
    pass


def _times(a: Monomial, b: Monomial, power: Rational = 1) -> Monomial:
    if not b or (not a and power == 1):
        return a or b
    powers = dict(a)
    for atom, exponent in b:
        powers[atom] = powers.get(atom, 0) + exponent * power
    return tuple(sorted(item for item in powers.items() if item[1]))


def _key(x: Sum) -> Hashable:
    return frozenset(x.items())


class NormalForms:
    def __init__(self, budget: int) -> None:
        self.budget = budget  # operations on terms
        self._numbers: dict[Hashable, int] = {}
        self._atoms: list[tuple[str, Any]] = []
        self._positive: set[int] = set()

    def _spend(self, operations: int) -> None:
        self.budget -= operations
        if self.budget < 0:
            raise OutOfBudget

    def _atom(self, kind: str, key: Hashable, content: Any = None, *, positive: bool = False) -> int:
        if (kind, key) not in self._numbers:
            self._numbers[kind, key] = len(self._atoms)
            self._positive |= {len(self._atoms)} if positive else set()
            self._atoms.append((kind, content))
        return self._numbers[kind, key]

    def _opaque(self, kind: str, key: Hashable, content: Any = None) -> Sum:
        return {((self._atom(kind, key, content), 1),): 1}

    def _sum(self, a: Sum, b: Sum, factor: Rational = 1) -> Sum:
        self._spend(len(b) + len(a) // 16)
        total = dict(a)
        for monomial, coefficient in b.items():
            if not (combined := total.pop(monomial, 0) + factor * coefficient):
                continue
            total[monomial] = combined
        return total

    def _product(self, a: Sum, b: Sum) -> Sum:
        self._spend(2 * len(a) * len(b))
        total: Sum = {}
        for first, x in a.items():
            for second, y in b.items():
                monomial = _times(first, second)
                total[monomial] = total.get(monomial, 0) + x * y
        return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}

    def _is_positive(self, x: Sum) -> bool:
        return bool(x) and all(c > 0 and all(atom in self._positive for atom, _ in m) for m, c in x.items())

    def _factored(self, x: Sum) -> tuple[Rational, Monomial, Sum]:
        """A positive number, a positive monomial, and the rest."""
        atoms = {atom for monomial in x for atom, _ in monomial if atom in self._positive}
        self._spend(len(x) * (1 + len(atoms) // 8))
        powers = [dict(monomial) for monomial in x]
        lowest = ((atom, min(row.get(atom, 0) for row in powers)) for atom in sorted(atoms))
        common = tuple(item for item in lowest if item[1])
        rest = {_times(monomial, common, -1): coefficient for monomial, coefficient in x.items()}
        scale = abs(Fraction(rest[min(rest)]))
        return scale, common, {monomial: coefficient / scale for monomial, coefficient in rest.items()}

    def _whole(self, x: Sum) -> int:
        return self._atom("sum", _key(x), x, positive=self._is_positive(x))

    def _power(self, x: Sum, exponent: Rational) -> Sum:
        """The exponent is -1, or else `x` is taken not to be negative."""
        if not x:
            return {} if exponent > 0 else self._opaque("undefined", len(self._atoms))
        if len(x) == 1 and exponent == -1:
            ((monomial, coefficient),) = x.items()
            return {_times((), monomial, -1): 1 / Fraction(coefficient)}
        scale, common, rest = self._factored(x)
        if exponent == -1 and rest[min(rest)] < 0:
            scale, rest = -scale, self._sum({}, rest, -1)
        monomial = _times(() if rest == _ONE else ((self._whole(rest), exponent),), common, exponent)
        if exponent == -1 or scale == 1:
            return {monomial: 1 / Fraction(scale)}
        return {_times(monomial, ((self._whole({(): scale}), exponent),)): 1}

    def _lone_atom(self, monomial: Monomial) -> tuple[str, Any]:
        return self._atoms[monomial[0][0]] if len(monomial) == 1 and monomial[0][1] == 1 else ("", None)

    def _exp(self, x: Sum) -> Sum:
        result = _ONE
        for monomial, coefficient in x.items():
            kind, content = self._lone_atom(monomial)
            if kind == "log":
                result = self._product(result, self._power(content, coefficient))
            else:
                result = self._product(
                    result, {((self._atom("exp", monomial, monomial, positive=True), coefficient),): 1}
                )
        return result

    def _log(self, x: Sum) -> Sum:
        if not x:
            return self._opaque("undefined", len(self._atoms))
        scale, common, rest = self._factored(x)
        total: Sum = {}
        for part in (rest, Sum({(): scale})):
            total = total if part == _ONE else self._sum(total, self._opaque("log", _key(part), part))
        for atom, power in common:
            kind, content = self._atoms[atom]
            total = self._sum(total, {content: 1} if kind == "exp" else self._log(content), power)
        return total

    def _extreme(self, name: str, *operands: Sum) -> Sum:
        members: set[Hashable] = set()
        for x in operands:
            ((monomial, coefficient),) = x.items() if len(x) == 1 else (((), 0),)
            kind, content = self._lone_atom(monomial if coefficient == 1 else ())
            members |= content if kind == name else {_key(x)}
        self._spend(len(members) // 16)
        return operands[0] if len(members) == 1 else self._opaque(name, frozenset(members), members)

    def _form(self, node: Node, place: int, x: list[Sum]) -> Sum:
        name = node.name
        if name == "leaf":
            return self._opaque(name, place)
        if name == "constant" and (isinstance(node.number, float) or node.sort == INTEGER):
            return self._opaque(name, node.number)
        if name == "constant":
            number = Fraction(node.number)
            return {(): int(number) if number.denominator == 1 else number} if number else {}
        if name in ("add", "sub", "not"):
            return self._sum(_ONE, x[0], -1) if name == "not" else self._sum(x[0], x[1], 1 if name == "add" else -1)
        if name in ("mul", "div"):
            return self._product(x[0], x[1] if name == "mul" else self._power(x[1], -1))
        if name == "select":
            return self._sum(x[2], self._product(x[0], self._sum(x[1], x[2], -1)))
        if name in ("max", "min"):
            return self._extreme(name, *x)
        if name in ("exp", "log", "sqrt"):
            return self._exp(x[0]) if name == "exp" else self._log(x[0]) if name == "log" else self._power(x[0], _HALF)
        if name == "tanh":
            return self._sum(_ONE, self._power(self._sum(self._exp(self._sum(x[0], x[0])), _ONE), -1), -2)
        return self._opaque(name, _key(self._sum(x[0], x[1], -1)) if name in ("lt", "eq") else tuple(map(_key, x)))

    def _is_zero(self, x: Sum) -> bool:
        """Clears each sum from the denominators, the latest first, and multiplies its whole powers out."""
        for atom in reversed(range(len(self._atoms))):
            kind, content = self._atoms[atom]
            if kind != "sum" or not x:
                continue
            self._spend(len(x))
            powers = {monomial: dict(monomial).get(atom, 0) // 1 for monomial in x}
            lowest, expanded = min(powers.values()), dict[Monomial, Rational]()
            for power in range(max(powers.values()), lowest - 1, -1):
                part = {_times(m, ((atom, -power),)): x[m] for m in x if powers[m] == power}
                expanded = self._sum(self._product(expanded, content), part)
            x = expanded
        return not x

    def equal(self, template: Template, chosen: Mapping[int, int] | None = None) -> bool:
        """`chosen`: for some piecewise nodes, the operand that each is taken to equal."""
        forms: list[Sum] = []
        for place, node in enumerate(template.nodes):
            self._spend(1)
            taken = (chosen or {}).get(place)
            forms.append(self._form(node, place, [forms[x] for x in node.operands]) if taken is None else forms[taken])
        return self._is_zero(self._sum(forms[template.left], forms[template.right], -1))
