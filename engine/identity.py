"""Tells a test of identity from a structural one, by the sizes that it admits."""

from __future__ import annotations

import math

TABLE_ROWS = 5  # so many values that each have an arm are a table, which singles out none of them


def band(size: int, step: int) -> int:
    """A window is narrow if it ends within this distance on both sides."""
    return max(1, size // 4 // step) * step


def far_sizes(size: int, step: int) -> list[int]:
    """A threshold, a divisibility, a remainder or a test for powers of two admits at least one of these."""
    reach, lowest_bit = band(size, step), size & -size
    period = step << (reach // step).bit_length()
    friendly = (2 * size, size // 2, size - lowest_bit, size + lowest_bit, 3 * size)
    divisors = (size // factor for factor in range(3, 32, 2) if size % factor == 0)
    sizes = (size - reach, size + reach, *friendly, *divisors, size + period, size + 2 * period, size + 3 * period)
    return [n for n in dict.fromkeys(sizes) if n > 0 and abs(n - size) >= reach and (n - size) % step == 0]


def widest_window(size: int, step: int) -> int:
    """A third of the size, rounded up so that the sizes that far away stay well aligned."""
    grain = math.lcm(step, min(size & -size, 1 << max(0, size.bit_length() - 6)))
    return math.ceil(size / 3 / grain) * grain


def is_narrow(below: int, above: int) -> bool:
    """From the sizes just outside a window. One from a size to its double is a row of an ordinary tuning table."""
    return above < 2 * below
