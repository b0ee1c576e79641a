"""A median with its 95% interval, from order statistics, which assume nothing of the noise."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

FEWEST_SAMPLES = 6  # with fewer, even the extremes give no such interval
_TAIL = 0.025


class Estimate(NamedTuple):
    low: float
    value: float
    high: float

    @property
    def spread(self) -> float:
        return (self.high - self.low) / self.value if self.value else 0.0

    def over(self, other: Estimate) -> Estimate:
        return Estimate(self.low / other.high, self.value / other.value, self.high / other.low)


def median_of(samples: Sequence[float]) -> Estimate:
    ordered, count = sorted(samples), len(samples)
    chances = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    dropped = max(0, sum(chance <= _TAIL for chance in chances) - 1)
    return Estimate(ordered[dropped], statistics.median(ordered), ordered[-1 - dropped])
