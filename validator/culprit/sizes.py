"""The numbers of a passing trial and a failing one, side by side. Two that were equal may have been confused."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

Shapes = Sequence[Sequence[int]]
_MOST_AXES = 12


@dataclass(frozen=True)
class Size:
    name: str
    passing: int
    failing: int


def of_axes(passing: Mapping[str, int], failing: Mapping[str, int]) -> list[Size]:
    return [Size(f"`{name}`", passing[name], failing[name]) for name in passing]


def of_tensors(passing: Shapes, failing: Shapes, axes: Sequence[Size]) -> Iterator[Size]:
    """Each side, and each product of neighbouring sides, as a stride or a count is; then products of two axes."""
    names = {(axis.passing, axis.failing): axis.name for axis in reversed(axes)}
    for good, bad in zip(passing, failing, strict=False):
        spans = combinations(range(len(good) + 1), 2) if len(good) == len(bad) else ()
        for start, stop in sorted(spans, key=lambda span: span[1] - span[0]):
            sides = list(zip(good[start:stop], bad[start:stop], strict=True))
            name = " * ".join(names.get(side, "a tensor's side") for side in sides)
            yield Size(name, math.prod(good[start:stop]), math.prod(bad[start:stop]))
    for a, b in combinations(axes[:_MOST_AXES], 2):
        yield Size(f"{a.name} * {b.name}", a.passing * b.passing, a.failing * b.failing)


def meant(used: int, passing: set[int], sizes: Sequence[Size]) -> list[Size]:
    """Those that could belong where the failing trial uses a number. `passing`: what it may have been there."""
    found: dict[int, Size] = {}
    for size in sizes:
        if size.passing in passing and size.failing != used:
            found.setdefault(size.failing, size)
    return list(found.values())
