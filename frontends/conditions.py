"""The values of a symbolic walk over source code, shared by every language."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

import z3

from validator.ptxsim.syntax import SourceLine

BITS = 64
MAX_TESTS = 600
_MAX_VISITS, _MAX_KEYS, _MAX_DEPTH = 200_000, 64, 5
Names = dict[str, Any]
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": z3.SRem,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "min": lambda a, b: z3.If(a < b, a, b),
    "max": lambda a, b: z3.If(a > b, a, b),
}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class TooLarge(Exception):
    pass


@dataclass(frozen=True)
class Leaf:
    """A number that comes from the configuration."""

    kind: Literal["side", "count", "stride", "argument", "anything", "loaded", "parameter"]
    owner: str  # the tensor or the variable
    index: int = 0  # of a side or stride; a parameter's offset
    value: int = 0  # a parameter's, in the launch
    size: int = 0


@dataclass(frozen=True)
class Unknown:
    """Perhaps a tensor. With a `kind`, perhaps a number from outside."""

    name: str = ""
    kind: Literal["argument", "anything"] | None = None


@dataclass(frozen=True)
class Sides:
    owner: str
    kind: Literal["side", "stride"] = "side"


@dataclass
class Table:
    keys: list[Any]


@dataclass
class Test:
    condition: Any
    lines: tuple[SourceLine, ...]
    text: str
    kernel: str = ""


@dataclass
class Walk:
    """A value is a z3 term, a list of values, `Sides`, a `Table` or `Unknown`."""

    leaves: dict[Leaf, Any] = field(default_factory=dict)
    tests: list[Test] = field(default_factory=list)
    path: list[Any] = field(default_factory=list)  # the known conditions under which the current code runs
    returns: list[list[tuple[Any, Any]]] = field(default_factory=list)  # for each open call: conditions and values
    visits: int = 0

    def visit(self) -> None:
        self.visits += 1
        if self.visits > _MAX_VISITS or len(self.tests) > MAX_TESTS:
            raise TooLarge

    def leaf(self, leaf: Leaf) -> Any:
        return self.leaves.setdefault(leaf, z3.BitVec(f"leaf{len(self.leaves)}", BITS))

    def number(self, value: Any) -> Any:
        """None if it is not known as one."""
        if isinstance(value, Unknown) and value.kind:
            return self.leaf(Leaf(value.kind, value.name))
        return z3.If(value, constant(1), constant(0)) if z3.is_bool(value) else value if z3.is_bv(value) else None

    def truth(self, value: Any) -> Any:
        if z3.is_bool(value):
            return value
        return value != 0 if z3.is_bv(value) else None

    def item(self, value: Any, index: Any) -> Any:
        place = literal(index)
        if place is not None and isinstance(value, Sides):
            return self.leaf(Leaf(value.kind, value.owner, place))
        if place is not None and isinstance(value, list) and -len(value) <= place < len(value):
            return value[place]
        if place is not None and isinstance(value, Unknown) and value.kind:
            return Unknown(f"{value.name}[{place}]", value.kind)
        return Unknown()

    def member(self, owner: Any, name: str, arguments: list[Any], text: str) -> Any:
        """What both languages ask of a tensor; None for anything else."""
        key = owner.name if isinstance(owner, Unknown) and owner.name else text
        if name in ("size", "sizes", "shape", "stride", "strides") and not isinstance(owner, list | Sides | Table):
            sides = Sides(key, "stride" if name.startswith("stride") else "side")
            return self.item(sides, arguments[0]) if arguments else sides
        if name in ("numel", "nelement"):
            return self.leaf(Leaf("count", owner.owner if isinstance(owner, Sides) else key))
        return Unknown(text, "anything") if name == "item" else None

    def binary(self, symbol: str, left: Any, right: Any) -> Any:
        if symbol in ("==", "!="):
            equal = self.equal(left, right)
            return Unknown() if equal is None else equal if symbol == "==" else z3.Not(equal)
        if symbol in ("&&", "||") or (symbol in ("&", "|") and z3.is_bool(left) and z3.is_bool(right)):
            known = [truth for truth in map(self.truth, (left, right)) if truth is not None]
            return (z3.And if symbol[0] == "&" else z3.Or)(known) if known else Unknown()
        a, b, apply = self.number(left), self.number(right), _ARITHMETIC.get(symbol) or _ORDER.get(symbol)
        return Unknown() if a is None or b is None or apply is None else apply(a, b)

    def negative(self, value: Any) -> Any:
        return self.binary("-", constant(0), value)

    def absolute(self, value: Any) -> Any:
        return self.binary("max", value, self.negative(value))

    def not_(self, value: Any) -> Any:
        return Unknown() if (truth := self.truth(value)) is None else z3.Not(truth)

    def equal(self, left: Any, right: Any) -> Any:
        listed = next((side for side in (left, right) if isinstance(side, list)), None)
        if listed is not None:
            if isinstance(left, list) and isinstance(right, list) and len(left) != len(right):
                return None
            pairs = (
                self.equal(self.item(left, constant(n)), self.item(right, constant(n))) for n in range(len(listed))
            )
            known = [pair for pair in pairs if pair is not None]
            return z3.And(known) if known else None
        a, b = self.number(left), self.number(right)
        return None if a is None or b is None else a == b

    def record(self, value: Any, line: SourceLine, text: str) -> Any:
        """Also with the conditions around it, since two thresholds make a window."""
        if (condition := self.truth(value)) is not None:
            self.tests.append(Test(condition, (line,), text))
            if self.path:
                self.tests += [
                    Test(z3.And(*self.path[-2:], side), (line,), text) for side in (condition, z3.Not(condition))
                ]
        return value

    def lookup(self, table: Any, key: Any, line: SourceLine, text: str) -> Any:
        """Each entry is a test. Gives whether any of them matches."""
        keys = table.keys if isinstance(table, Table) else table if isinstance(table, list) else []
        matches = [match for entry in keys[:_MAX_KEYS] if (match := self.equal(key, entry)) is not None]
        self.tests += [Test(match, (line,), text) for match in matches]
        return z3.Or(matches) if matches else Unknown()

    @contextmanager
    def under(self, condition: Any, holds: bool) -> Iterator[None]:
        truth = self.truth(condition)
        known = [] if truth is None else [truth if holds else z3.Not(truth)]
        self.path += known
        yield
        del self.path[len(self.path) - len(known) :]

    def choice(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if if_true is if_false:
            return if_true
        truth = self.truth(condition)
        if truth is not None and z3.is_bool(if_true) and z3.is_bool(if_false):
            return z3.If(truth, if_true, if_false)
        known = truth is not None and z3.is_bv(if_true) and z3.is_bv(if_false)
        return z3.If(truth, if_true, if_false) if known else Unknown()

    def branch(self, names: Names, condition: Any, *arms: Callable[[Names], None]) -> None:
        """Walks both arms of a condition, and merges what they assign."""
        copies = [dict(names), dict(names)]
        for holds, arm, copy in zip((True, False), arms, copies, strict=True):
            with self.under(condition, holds):
                arm(copy)
        for name in copies[0].keys() | copies[1].keys():
            first, second = (copy.get(name, other.get(name)) for copy, other in (copies, copies[::-1]))
            names[name] = self.choice(condition, first, second)

    def call(self, body: Callable[[], None]) -> Any:
        """Walks a function's body, and merges what it returns."""
        if len(self.returns) >= _MAX_DEPTH:
            return Unknown()
        self.returns.append([])
        outer, self.path = self.path, []
        body()
        self.path, returns = outer, self.returns.pop()
        last = returns[-1][1] if returns else Unknown()
        return reduce(lambda later, pair: self.choice(pair[0], pair[1], later), returns[-2::-1], last)

    def return_(self, value: Any) -> None:
        self.returns[-1].append((z3.And(self.path) if self.path else Unknown(), value))


def constant(number: int) -> Any:
    return z3.BitVecVal(number, BITS)


def literal(value: Any) -> int | None:
    simple = z3.simplify(value) if z3.is_bv(value) else None
    return int(simple.as_signed_long()) if simple is not None and z3.is_bv_value(simple) else None
