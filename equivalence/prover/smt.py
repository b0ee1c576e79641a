"""Puts a template to z3. A function such as exp is a fresh variable there, with a few true facts about it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import z3

from validator.equivalence import solving
from validator.equivalence.prover.reals import BOOLEAN, INTEGER
from validator.equivalence.prover.templates import Node, Template

_EFFORT = 1_500_000  # z3's own count, so that one seed gives one result on any machine
_BACKSTOP_SECONDS = 4
_MOST_RELATED = 32  # applications of one function that are compared pair by pair
_INCREASING = {"exp": (0, 1), "tanh": (0, 0), "erf": (0, 0), "atan": (0, 0), "log": (1, 0), "sqrt": (0, 0)}
_DIRECT: dict[str, Callable[..., Any]] = {
    **{prefix + name: getattr(operator, name) for prefix in ("", "i") for name in ("add", "sub", "lt", "eq")},
    "imul": operator.mul,
    "iand": operator.and_,
    "ior": operator.or_,
    "ixor": operator.xor,
    "ishl": operator.lshift,
    "ishr": operator.rshift,
    "idiv": operator.truediv,
    "ushr": z3.LShR,
    "irem": z3.SRem,
    "udiv": z3.UDiv,
    "urem": z3.URem,
    "ult": z3.ULT,
    "not": z3.Not,
    "select": z3.If,
    "max": lambda a, b: z3.If(a < b, b, a),
    "min": lambda a, b: z3.If(a < b, a, b),
}


def _fresh(sort: int) -> Any:
    return z3.FreshConst(z3.BitVecSort(64) if sort == INTEGER else z3.BoolSort() if sort == BOOLEAN else z3.RealSort())


class Question:
    def __init__(self, template: Template, *, linear: bool) -> None:
        """If `linear`, products and quotients of two unknowns are functions of which nothing is known."""
        self.template, self.linear = template, linear
        self.facts: list[Any] = []
        self.terms: list[Any] = []
        self._applied: dict[str, list[tuple[list[Any], Any]]] = {}
        for node in template.nodes:
            self.terms.append(self._term(node, [self.terms[operand] for operand in node.operands]))

    def _term(self, node: Node, x: list[Any]) -> Any:
        name = node.name
        if name == "leaf" or isinstance(node.number, float):
            return _fresh(node.sort)
        if name == "constant":
            if node.sort == INTEGER:
                return z3.BitVecVal(int(node.number), 64)
            return z3.BoolVal(bool(node.number)) if node.sort == BOOLEAN else z3.RealVal(str(node.number))
        if name in _DIRECT:
            return _DIRECT[name](*x)
        if name == "mul" and (not self.linear or any(map(z3.is_rational_value, x))):
            return x[0] * x[1]
        if name == "mul":
            times = z3.Function("times", z3.RealSort(), z3.RealSort(), z3.RealSort())
            self.facts.append(times(x[0], x[1]) == times(x[1], x[0]))
            return times(x[0], x[1])
        if name == "div":
            return self._term(Node("mul", node.sort), [x[0], self._application("inverse", node.sort, x[1:])])
        return self._application(name, node.sort, x)

    def _application(self, name: str, sort: int, x: list[Any]) -> Any:
        y, a, earlier = _fresh(sort), x[0], self._applied.setdefault(name, [])
        for others, other in earlier[-_MOST_RELATED:]:
            self.facts.append(z3.Implies(z3.And([u == v for u, v in zip(x, others, strict=True)]), y == other))
            if name in _INCREASING:
                self.facts += self._ordered(name, a, y, others[0], other)
            elif name == "inverse":
                self.facts.append(z3.Implies(z3.And(a > 0, others[0] > 0), (a < others[0]) == (y > other)))
        earlier.append((x, y))
        if name in _INCREASING:
            self.facts += self._ordered(name, a, y, *_INCREASING[name])
        if name == "exp":
            self.facts.append(y > 0)
        elif name in ("tanh", "erf", "sin", "cos"):
            self.facts += [y >= -1, y <= 1]
        elif name == "floor":
            self.facts += [y <= a, a < y + 1]
        elif name == "inverse":
            self.facts += [z3.Implies(a > 0, y > 0), z3.Implies(a >= 1, y <= 1)]
            self.facts += [] if self.linear else [z3.Implies(a != 0, a * y == 1)]
        elif name == "sqrt" and not self.linear:
            self.facts.append(z3.Implies(a >= 0, y * y == a))
        return y

    @staticmethod
    def _ordered(name: str, a: Any, y: Any, b: Any, z: Any) -> list[Any]:
        defined = z3.And(a > 0, b > 0) if name == "log" else z3.And(a >= 0, b >= 0) if name == "sqrt" else True
        return [z3.Implies(defined, z3.And((a < b) == (y < z), (a > b) == (y > z)))]

    def always_equal(self, given: Iterable[Any] = ()) -> bool:
        solver = z3.Solver()
        solver.set(rlimit=_EFFORT)
        solver.add(*self.facts, *given, self.terms[self.template.left] != self.terms[self.template.right])
        return bool(solving.check(solver, _BACKSTOP_SECONDS) == z3.unsat)

    def cases(self, places: list[int]) -> Iterable[tuple[dict[int, int], list[Any]]]:
        """For each choice of an arm at these piecewise nodes: the arms, and when they are the ones taken."""
        nodes = [self.template.nodes[place] for place in places]
        for arms in itertools.product((-2, -1), repeat=len(places)):
            chosen = {place: node.operands[arm] for place, node, arm in zip(places, nodes, arms, strict=True)}
            yield chosen, [self.terms[place] == self.terms[arm] for place, arm in chosen.items()]
