"""Chooses the sizes of the reduced kernel: small, yet with the measured configuration's code paths."""

from __future__ import annotations

import math
from collections.abc import Iterator

from validator.engine.lab import Lab
from validator.tasks.shrink import Sizes, smaller
from validator.tasks.space import Axis

COMFORTABLE = 80_000  # operations of the reference
_MOST_OPERATIONS, _MOST_ELEMENTS = 50_000_000, 400_000  # where nothing smaller can be had
_WIDEST_TILE = 1024
_WARP = 32


class Reducer:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.nearest = lab, lab.nearest.trial.sizes
        self.axes = [axis for axis in lab.space.axes if axis.kind != "option"]

    def operations(self, sizes: Sizes) -> float:
        outline = self.lab.space.outline(sizes)
        return outline.operations if outline else math.inf

    def is_feasible(self, sizes: Sizes) -> bool:
        outline = self.lab.space.outline(sizes)
        return (
            outline is not None and outline.operations <= _MOST_OPERATIONS and outline.largest_result <= _MOST_ELEMENTS
        )

    def aligned(self, allowance: float) -> Sizes:
        """Halves the largest axis in turn, and keeps the measured size's divisibility for as long as it can."""
        sizes = self.nearest
        for floor in (_WARP, 8, 4, 2):
            axes = list(self.axes)
            while axes and self.operations(sizes) > allowance:
                axis = max(axes, key=lambda axis: axis.of(sizes))
                size = smaller(axis.of(sizes), axis.measured, floor)
                equal = [a for a in axes if (a.of(sizes), a.measured) == (axis.of(sizes), axis.measured)]
                moved = self.lab.configurations.towards(sizes, [(a, size) for a in equal]) if size else sizes
                if axis.of(moved) < axis.of(sizes):
                    sizes = moved
                else:
                    axes.remove(axis)
        return sizes

    def _two_tiles(self, axis: Axis) -> int:
        widths = self.lab.nearest.widths
        tiles = [n for n in (_WARP, *widths.tiles) if n <= min(_WIDEST_TILE, axis.measured - 1)]
        return min(axis.measured, 2 * max(tiles, default=axis.measured))

    def stretched(self) -> Iterator[Sizes]:
        """Every axis gets two tiles and a ragged tail, some at a time, while the others stay tiny."""
        tiny, pending = self.lab.configurations.tiny(self.nearest, self.axes, 2), self.axes[::-1]
        while pending:
            sizes = tiny
            for axis in list(pending):
                wanted = self._two_tiles(axis) + 3
                longer = self.lab.configurations.towards(
                    sizes, [(axis, wanted if wanted < axis.measured else max(2, axis.measured - 1))]
                )
                if sizes is tiny or self.operations(longer) <= COMFORTABLE:
                    pending.remove(axis)
                    sizes = dict(longer) if self.operations(longer) <= 4 * COMFORTABLE else sizes
            if sizes is not tiny:
                yield sizes

    def nearer_measured(self) -> Iterator[Sizes]:
        """For lines that those do not reach: each axis at its measured size, and then larger ones all round."""
        tiny = self.lab.configurations.tiny(self.nearest, self.axes, 2)
        for axis in reversed(self.axes):
            if (
                self.operations(sizes := self.lab.configurations.towards(tiny, [(axis, axis.of(self.nearest))]))
                <= 8 * COMFORTABLE
            ):
                yield sizes
        yield from (self.aligned(factor * COMFORTABLE) for factor in (4, 16))
