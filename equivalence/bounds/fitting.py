"""Infers how the host code computes a number from the sizes. That code runs natively, so only its results are seen."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import z3

Series = tuple[int, ...]  # one number for each sample
_MOST_SIDES, _MOST_FACTORS = 10, 6
_STRIDES = range(1, 17)
_WIDEST_BORDER = 256


def expanded(expression: Any) -> Any:
    """Equal products of sizes become the same sum of monomials."""
    return z3.simplify(expression, som=True, sort_sums=True)


def _divided(values: Series, dividends: Series, divisor: int) -> tuple[int, int]:
    """The range of b for which each value is (dividend + b) // divisor."""
    gaps = [value * divisor - dividend for value, dividend in zip(values, dividends, strict=True)]
    return max(gaps), min(gaps) + divisor - 1


class Fitter:
    def __init__(
        self, axes: Sequence[tuple[Series, Any]], points: list[list[tuple[Any, Any]]], others: Iterable[Series]
    ) -> None:
        """`points` gives each sample's value of each z3 name.

        Of the `others`, those that follow one axis as a convolution's output does are sides of tensors too.
        """
        self.facts: list[Any] = []
        self.sides = dict(axes)
        self._points = points
        self._known: dict[Series, Any] = {}
        for series in others:
            if len(self.sides) < _MOST_SIDES and len(set(series)) > 1 and series not in self.sides:
                side = next((side for axis in axes if (side := self._side(series, *axis)) is not None), None)
                self.sides |= {} if side is None else {series: side}
        self.products = {
            tuple(math.prod(column) for column in zip(*factors, strict=True)): factors
            for count in reversed(range(1, _MOST_FACTORS + 1))
            for factors in itertools.combinations_with_replacement(self.sides, count)
        }
        self._simplest_first = sorted(self.products, key=lambda series: len(self.products[series]))

    def _side(self, series: Series, axis: Series, symbol: Any) -> Any:
        for scale, stride in [*((n, 1) for n in _STRIDES), *((1, n) for n in _STRIDES)]:
            low, high = _divided(series, tuple(scale * n for n in axis), stride)
            if low <= high and abs(low) <= _WIDEST_BORDER:
                if stride == 1:
                    return scale * symbol + low
                side = z3.FreshInt("side")
                self.facts.append(side == (symbol + self._between(low, high)) / stride)
                for point, value in zip(self._points, series, strict=True):
                    point.append((side, z3.IntVal(value)))
                return side
        return None

    def _between(self, low: int, high: int) -> Any:
        """A proof must hold for every constant that the samples allow."""
        if low == high:
            return low
        constant = z3.FreshInt("border")
        self.facts += [low <= constant, constant <= high]
        for point in self._points:
            point.append((constant, z3.IntVal(low)))
        return constant

    def series_of(self, formula: Any) -> Series | None:
        """None unless it depends on the sizes alone."""
        values = []
        for point in self._points:
            if not z3.is_int_value(value := z3.simplify(z3.substitute(formula, *point))):
                return None
            values.append(value.as_long())
        return tuple(values)

    def _product(self, series: Series) -> Any:
        return expanded(math.prod(self.sides[factor] for factor in self.products[series]))

    def fit(self, series: Series) -> Any:
        """None if no formula fits."""
        if series not in self._known:
            self._known[series] = next(self._formulas(series), None)
        return self._known[series]

    def _formulas(self, series: Series) -> Iterator[Any]:
        if len(set(series)) == 1:
            yield z3.IntVal(series[0])
        if min(series) < 0:
            return
        if series in self.sides:
            yield self.sides[series]
        for product in self._simplest_first:
            if not series[0] % product[0] and all(
                n * product[0] == p * series[0] for n, p in zip(series, product, strict=True)
            ):
                yield series[0] // product[0] * self._product(product)
        yield from self._quotients(series, None)
        yield from self._quotients(series, max(series))
        for product in self._simplest_first:
            if len(self.products[product]) <= 2 and not any(n % p for n, p in zip(series, product, strict=True)):
                rest = tuple(n // p for n, p in zip(series, product, strict=True))
                yield from (self._product(product) * tiles for tiles in self._quotients(rest, None))

    def _quotients(self, series: Series, cap: int | None) -> Iterator[Any]:
        """Such as a grid's side."""
        free = [place for place, value in enumerate(series) if value != cap]
        values, last = tuple(series[place] for place in free), max(free, key=series.__getitem__, default=0)
        for product in self._simplest_first if len(set(values)) > 1 else ():
            ratio = product[last] / series[last]
            for divisor in dict.fromkeys(
                (2 ** max(0, round(math.log2(ratio))), max(1, round(ratio)), math.ceil(ratio))
            ):
                low, high = _divided(values, tuple(product[place] for place in free), divisor)
                low, high = max(low, 0), min(high, divisor if divisor > 1 else 0)
                if low <= high and all(
                    n != cap or (p + high) // divisor >= n for n, p in zip(series, product, strict=True)
                ):
                    quotient = (self._product(product) + self._between(low, high)) / divisor
                    yield quotient if cap is None else z3.If(quotient < cap, quotient, cap)
