"""Reads rounded constants as the real numbers that they stand for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

LN2, LN10 = Fraction(math.log(2)), Fraction(math.log(10))
_NAMED = {
    LN2: "ln 2",
    1 / LN2: "log2 e",
    LN10: "ln 10",
    1 / LN10: "log10 e",
    LN2 / LN10: "log10 2",
    LN10 / LN2: "log2 10",
}
_ULPS = 2
_SIMPLE, _PLAUSIBLE = 1 << 14, 1 << 20  # a numerator times its denominator
_MOST_COMBINED = 24


def _simplest(low: Fraction, high: Fraction) -> Fraction:
    whole = math.floor(low)
    if whole == low or whole + 1 <= high:
        return Fraction(math.ceil(low))
    return whole + 1 / _simplest(1 / (high - whole), 1 / (low - whole))


def spelled(number: Fraction) -> str:
    if abs(number) in _NAMED:
        return "-" * (number < 0) + _NAMED[abs(number)]
    decimal = f"{float(number):.10g}"
    return str(number) if Fraction(decimal) != number and _size(number) <= _PLAUSIBLE else decimal


def _size(number: Fraction) -> int:
    return abs(number.numerator) * number.denominator


class Snapper:
    """The reference's constants come first, so that the candidate's can be read as those, or as folds of them."""

    def __init__(self, precision: int) -> None:
        """`precision`: the bits of mantissa in which the task computes."""
        self.precision = precision
        self.snaps: dict[str, str] = {}
        self._known: dict[Fraction, None] = dict.fromkeys(_NAMED)
        self._read: dict[float, Fraction] = {}
        self._folded: tuple[int, list[tuple[float, Fraction]]] = 0, []

    def exactly(self, value: float) -> Fraction:
        """For the entries of a table, which are too many to guess at."""
        return self._read.setdefault(abs(value), Fraction(abs(value))) * (-1 if value < 0 else 1)

    def snapped(self, value: float, precision: int) -> Fraction:
        """`precision`: the bits of mantissa in which it is written."""
        if value < 0:
            return -self.snapped(-value, precision)
        if value not in self._read:
            number = self._read[value] = self._meaning(value, precision) if value else Fraction(0)
            if float(number) != value:
                self.snaps[f"{value:.9g}"] = spelled(number)
            if number and len(self._known) < _MOST_COMBINED:
                self._known[number] = None
        return self._read[value]

    def _meaning(self, value: float, precision: int) -> Fraction:
        exact, (mantissa, exponent) = Fraction(value), math.frexp(value)
        if value.is_integer() or (mantissa * 2 ** min(12, precision // 2)).is_integer():
            return exact
        slack = math.ldexp(max(_ULPS * 2.0**-self.precision, 2.0 ** -(precision + 1)), exponent)

        def nearest(numbers: list[tuple[float, Fraction]]) -> Fraction | None:
            near = [(abs(rounded - value), number) for rounded, number in numbers if abs(rounded - value) <= slack]
            return min(near)[1] if near else None

        ratio = _simplest(max(exact - Fraction(slack / 2), exact / 2), exact + Fraction(slack / 2))
        decimal = Fraction(f"{value:.{8 if precision > self.precision else 4}g}")
        simple = [ratio] if _size(ratio) <= _SIMPLE else []
        found = nearest([(float(k), k) for k in self._known]) or nearest([(float(k), k) for k in simple])
        found = found or (decimal if abs(float(decimal) - value) <= math.ldexp(1, exponent - precision - 1) else None)
        return found or nearest(self._folds()) or (ratio if _size(ratio) <= _PLAUSIBLE else exact)

    def _folds(self) -> list[tuple[float, Fraction]]:
        if self._folded[0] != len(self._known):
            self._folded = len(self._known), [(float(number), number) for number in self._combinations()]
        return self._folded[1]

    def _combinations(self) -> Iterator[Fraction]:
        known = [*dict.fromkeys([Fraction(1), Fraction(2), *self._known])]
        for a, b in itertools.combinations_with_replacement(known, 2):
            if a not in _NAMED or b not in _NAMED:
                yield from (a * b, a / b, b / a, 1 / (a * b), a + b, abs(a - b))
        yield from (1 / abs(1 - a) for a in known if a != 1)
