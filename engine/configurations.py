"""Finds valid, affordable configurations near the ones that a search wants."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable

from validator.tasks.shrink import Sizes, smaller
from validator.tasks.space import Axis, Space
from validator.tasks.task import Outline

LIGHT = 0.1  # the effort of an ordinary trial
_TINY = (1, 2, 3, 5, 9, 17, 33, 65)
_FURTHEST = 2000  # values looked at on the way to an allowed one


class Configurations:
    def __init__(self, space: Space, price_of: Callable[[Outline], float], is_avoided: Callable[[Sizes], bool]) -> None:
        """`is_avoided` says which sizes are known to fail or be refused."""
        self.space = space
        self.is_avoided = is_avoided
        self._price_of = price_of

    @property
    def sizes_axes(self) -> list[Axis]:
        return [axis for axis in self.space.axes if axis.kind != "option"]

    def price(self, sizes: Sizes) -> float:
        """Infinite outside the envelope."""
        outline = self.space.outline(sizes)
        return self._price_of(outline) if outline else float("inf")

    def moved(self, sizes: Sizes, axis: Axis, value: int) -> Sizes | None:
        """With the axis at the nearest value that is valid and not known to fail."""
        nearby = (axis.set(sizes, size) for size in itertools.islice(axis.near(value), _FURTHEST))
        open_ = itertools.islice(itertools.filterfalse(self.is_avoided, nearby), 2)
        return next((moved for moved in open_ if self.space.outline(moved)), None)

    def towards(self, sizes: Sizes, wanted: Iterable[tuple[Axis, int]]) -> Sizes:
        """As many of the changes as the reference accepts."""
        wanted, whole = list(wanted), sizes
        for axis, value in wanted:
            whole = axis.set(whole, next(axis.near(value)))
        if not self.is_avoided(whole) and self.space.outline(whole):
            return whole
        for axis, value in wanted:
            if (moved := self.moved(sizes, axis, value)) is not None:
                sizes = moved
        return sizes

    def tiny(self, sizes: Sizes, axes: Iterable[Axis], floor: int = 1) -> Sizes:
        for axis in axes:
            for value in (size for size in _TINY if floor <= size < axis.of(sizes)):
                if (moved := self.moved(sizes, axis, value)) is not None and axis.of(moved) < axis.of(sizes):
                    sizes = moved
                    break
        return sizes

    def for_one_model(self, sizes: Sizes) -> list[Sizes]:
        """With one data axis halved, for each that a model which is built at these sizes can take so."""
        own = self.space.task.outline(sizes)
        found = []
        for axis in (axis for axis in self.space.axes if axis.kind == "data" and axis.of(sizes) > 1):
            other = axis.set(sizes, next(axis.near(axis.of(sizes) // 2)))
            if own and own.builds_same_model(self.space.outline(other)):
                found.append(other)
        return found

    def cheapened(self, sizes: Sizes, allowance: float, keep: Collection[Axis] = ()) -> Sizes:
        """Halves the largest axis in turn, keeping its divisibility, until the price fits or nothing shrinks."""
        for floor in (32, 8, 2, 1):
            axes = [axis for axis in self.sizes_axes if axis not in keep]
            while axes and self.price(sizes) > allowance:
                axis = max(axes, key=lambda axis: axis.of(sizes))
                size = smaller(axis.of(sizes), axis.of(sizes), floor)
                # Equal sides stay equal where they can, since a kernel may count on that.
                equal = [a for a in axes if (a.of(sizes), a.measured) == (axis.of(sizes), axis.measured)]
                moved = self.towards(sizes, [(a, size) for a in equal]) if size else sizes
                if axis.of(moved) < axis.of(sizes):
                    sizes = moved
                else:
                    axes.remove(axis)
        return sizes
