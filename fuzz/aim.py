"""The sizes at which a candidate is likeliest to break, read from its own PTX, launches and source."""

from __future__ import annotations

import random
import re

from validator.ptxsim.widths import Widths
from validator.tasks.space import Axis

_LITERAL = re.compile(r"(?<![\w.])(\d{1,8})[uUlL]*(?![\w.])")
_WARP = 32


def literals_of(source: str) -> set[int]:
    return {int(digits) for digits in _LITERAL.findall(source)}


def numbers_of(widths: Widths, source: str) -> list[int]:
    """The most telling first."""
    literals = literals_of(source)
    groups = (widths.capacities, widths.tiles, {_WARP}, widths.bounds & literals, literals, widths.bounds)
    return list(dict.fromkeys(n for group in groups for n in sorted(group, reverse=True) if n > 1))


def targets(axis: Axis, numbers: list[int], draw: random.Random) -> list[int]:
    """Each number plus one, then minus one, then exact, then a multiple; a few numbers at a time."""
    inside = [number for number in numbers if number <= axis.high]
    found = []
    for start in range(0, len(inside), 4):
        for variant in (lambda n: n + 1, lambda n: n - 1, lambda n: n, lambda n: n * draw.choice((2, 3, 5))):
            found += draw.sample([*map(variant, inside[start : start + 4])], len(inside[start : start + 4]))
    return [size for size in dict.fromkeys(found) if axis.low <= size <= axis.high and size != axis.measured]


def awkward(low: int, high: int, draw: random.Random, taken: set[int]) -> int:
    """A prime in the range that no other axis has, or failing that any number in it."""
    drawn = [draw.randint(low, high) for _ in range(64)]
    primes = [n for n in drawn if n > 2 and all(n % d for d in range(2, min(n, int(n**0.5) + 1, 2000)))]
    size = next((n for n in (*primes, *drawn) if n not in taken), drawn[0])
    taken.add(size)
    return size
