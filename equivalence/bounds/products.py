"""Products of sizes and indices, with the linear lemmas that z3 is slow to find for itself."""

from __future__ import annotations

import itertools
import math
from typing import Any

import z3

from validator.equivalence.bounds.fitting import Fitter, Series, expanded


def primitive(series: Series) -> Series:
    common = math.gcd(*series) or 1
    return tuple(n // common for n in series)


class Products:
    def __init__(self, fitter: Fitter, shapes: list[list[Series]]) -> None:
        """An index is held against the extent of some sides of one tensor."""
        self.fitter = fitter
        self.extents: dict[Series, Any] = {}
        self.lemmas: list[Any] = []
        self._factors: dict[int, tuple[Any, Any, Any]] = {}  # each product of an index and a size, and those two
        for shape in dict.fromkeys(map(tuple, shapes)):
            whole = expanded(math.prod(map(fitter.fit, shape), start=z3.IntVal(1)))
            for count in range(1, len(shape) + 1):
                for sides in itertools.combinations(shape, count):
                    part = expanded(math.prod(map(fitter.fit, sides)))
                    self.extents[tuple(map(math.prod, zip(*sides, strict=True)))] = part
                    self.lemmas += [part >= 1, part <= whole]
        self._wholes = {*map(primitive, self.extents)}

    def of(self, a: Any, b: Any) -> tuple[Any, list[Any]]:
        first, second = self.fitter.series_of(a), self.fitter.series_of(b)
        if first and second:
            return expanded(a * b), []
        index, size, series = (b, a, first) if first else (a, b, second)
        if series and (earlier := self._factors.get(index.get_id())):
            return self.of(earlier[1], expanded(earlier[2] * size))
        product = a * b
        if series:
            self._factors[product.get_id()] = product, index, size
        lemmas = [
            z3.Implies(z3.And(x >= 0, y >= 0), z3.And(product >= 0, z3.If(x == 0, product == 0, product >= y)))
            for x, y in ((a, b), (b, a))
        ]
        for sides, extent in self.extents.items() if series else ():
            if series and primitive(tuple(x * y for x, y in zip(sides, series, strict=True))) in self._wholes:
                whole = expanded(extent * size)
                lemmas.append(z3.Implies(size >= 0, z3.If(index < extent, product <= whole - size, product >= whole)))
        return product, lemmas
