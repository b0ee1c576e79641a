"""Exact tests on two samples, which assume only that all draws are independent and from one distribution."""

from __future__ import annotations

import itertools
import math
from functools import cache
from typing import Any

from numpy.typing import NDArray


@cache
def most_pairs_out_of_order(size: int, chance: float) -> int:
    """Mann and Whitney's critical value for two samples of one size; -1 if no outcome is that unlikely."""
    # The orderings by their count of such pairs are the coefficients of a Gaussian binomial. Half of them suffice.
    ways = [1] + [0] * (size * size // 2)
    for step in range(1, size + 1):
        for count in range(len(ways) - 1, size + step - 1, -1):
            ways[count] -= ways[count - size - step]
        for count in range(step, len(ways)):
            ways[count] += ways[count - step]
    allowed = chance * math.comb(2 * size, size)
    return sum(total <= allowed for total in itertools.accumulate(ways)) - 1


def is_larger(first: NDArray[Any], second: NDArray[Any], chance: float) -> bool:
    """Whether the first sample lies above the second. A tie counts against that, so `chance` bounds a false yes."""
    out_of_order = int((~(first[:, None] > second[None, :])).sum())
    return out_of_order <= most_pairs_out_of_order(len(first), chance)


def chance_of_all_alike(draws: int, others: int, others_alike: int) -> float:
    """Fisher's test: that all of `draws` have a value which only `others_alike` of `others` have."""
    return math.comb(draws + others_alike, draws) / math.comb(draws + others, draws)
