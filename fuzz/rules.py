"""Infers which sizes fail, such as "dim is not a multiple of 128", by trying those that tell the rules apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

Form = Literal[
    "indivisible", "above", "below", "unequal", "not-power", "exceeds", "short-of", "ragged-above", "equals", "differs"
]
_POWERS = [2**n for n in range(1, 17)]


@dataclass(frozen=True)
class Rule:
    axis: Axis
    form: Form
    number: int = 0
    other: Axis | None = None

    def holds(self, sizes: Sizes) -> bool:
        size, number = self.axis.of(sizes), self.other.of(sizes) if self.other else self.number
        match self.form:
            case "indivisible":
                return size % number != 0
            case "above" | "exceeds":
                return size > number
            case "below" | "short-of":
                return size < number
            case "not-power":
                return size.bit_count() != 1
            case "ragged-above":
                return size > number and size % number != 0
            case "equals":
                return size == number
        return size != number

    def __str__(self) -> str:
        words = {
            "indivisible": "is not a multiple of {}",
            "above": "is above {}",
            "below": "is below {}",
            "unequal": "differs from {}",
            "not-power": "is not a power of two",
            "exceeds": "exceeds {}",
            "short-of": "is less than {}",
            "ragged-above": "is above {0} and not a multiple of {0}",
            "equals": "is {}",
            "differs": "is not {}",
        }
        return f"`{self.axis}` " + words[self.form].format(f"`{self.other}`" if self.other else self.number)


def _rules(axis: Axis, others: list[Axis], numbers: list[int], right: int, wrong: int) -> Iterator[Rule]:
    """The likelier first."""
    yield from (Rule(axis, "indivisible", number) for number in numbers if number > 1)
    yield from (Rule(axis, "unequal", other=other) for other in others)
    yield from (Rule(axis, "exceeds", other=other) for other in others)
    yield from (Rule(axis, "short-of", other=other) for other in others)
    yield from (Rule(axis, "above", number) for number in numbers)
    yield from (Rule(axis, "below", number) for number in numbers)
    yield Rule(axis, "not-power")
    yield from (Rule(axis, "ragged-above", number) for number in numbers if number > 1)
    yield Rule(axis, "equals", wrong)
    yield Rule(axis, "differs", right)


@dataclass
class Inference:
    rule: Rule | None  # None if no rule fits every size tried
    failing: list[int]
    passing: list[int]


def infer(
    axis: Axis,
    others: list[Axis],
    failing: Sizes,
    right: int,
    hints: Iterable[int],
    fails: Callable[[Sizes], bool | None],
    attempts: int,
) -> Inference:
    """`failing` is right once the axis is `right`. `fails` answers None where it cannot tell."""
    wrong = axis.of(failing)
    others = [other for other in others if other.kind != "option" and axis.kind != "option"]
    numbers = sorted(
        {*hints, *_POWERS, 1, 3, right, axis.measured, *(range(axis.high) if axis.kind == "option" else ())}
    )
    alive = list(_rules(axis, others, numbers, right, wrong))
    values = {
        n * times + shift
        for n in (*numbers, wrong, *(o.of(failing) for o in others))
        for times in (1, 2, 3)
        for shift in (-1, 0, 1)
    }
    pool = [axis.set(failing, value) for value in sorted(values - {right, wrong}) if axis.allows(value)]
    # With both moved, "equals the other axis" parts from "is this number".
    pool += [
        other.set(axis.set(failing, size), size)
        for other in others
        if other.of(failing) == right
        for size in (right - 1, right // 2, right - 3)
        if axis.allows(size) and other.allows(size)
    ]
    seen = [(failing, True), (axis.set(failing, right), False)]
    confirmations = 2
    while pool and len(seen) - 2 < attempts:
        alive = [rule for rule in alive if all(rule.holds(sizes) == failed for sizes, failed in seen)]
        if not alive:
            break
        sizes = max(
            pool, key=lambda sizes: min(sum(r.holds(sizes) for r in alive), sum(not r.holds(sizes) for r in alive))
        )
        if len({rule.holds(sizes) for rule in alive}) == 1:  # one rule is left, in effect: test it at its edge
            if not confirmations:
                break
            confirmations -= 1
            edge = alive[0].other.of(failing) if alive[0].other else alive[0].number
            sizes = min(
                pool, key=lambda sizes: (alive[0].holds(sizes) == bool(confirmations), abs(axis.of(sizes) - edge))
            )
        pool.remove(sizes)
        if (failed := fails(sizes)) is not None:
            seen.append((sizes, failed))
    alive = [rule for rule in alive if all(rule.holds(sizes) == failed for sizes, failed in seen)]
    tried = [sorted({axis.of(sizes) for sizes, failed in seen if failed == side}) for side in (True, False)]
    return Inference(alive[0] if alive and len(seen) > 2 else None, *tried)
