"""The chance of a false alarm is what the tests on distributions state."""

import itertools
import math

import numpy as np
import pytest

from validator.engine import distribution, ranks
from validator.engine.distribution import _Sample


@pytest.mark.parametrize("chance", [0.0001, 0.01, 0.2])
def test_the_critical_value_against_every_ordering(chance):
    size = 7
    false_alarms = 0
    for places in itertools.combinations(range(2 * size), size):
        first = np.array(places)
        false_alarms += ranks.is_larger(first, np.setdiff1d(np.arange(2 * size), first), chance)
    assert chance * 0.5 - 0.0001 < false_alarms / math.comb(2 * size, size) <= chance


def test_the_fewest_draws_can_reach_the_stated_chance():
    each = distribution.FALSE_ALARM / distribution.MOST_COMPARISONS / distribution._TESTS / 100
    assert ranks.most_pairs_out_of_order(distribution._FEWEST_DRAWS, each) >= 0


@pytest.mark.parametrize("kind", ["dropout", "noise", "categories", "nearly constant"])
def test_equal_distributions_with_a_rounding_error_stay_within_the_chance(kind):
    random = np.random.default_rng(0)
    x = random.standard_normal(64)
    draw = {
        "dropout": lambda: x * (random.random((24, 64)) > 0.25),
        "noise": lambda: x + random.standard_normal((24, 64)),
        "categories": lambda: random.integers(0, 3, (24, 64)).astype(float),
        "nearly constant": lambda: x + 1e-9 * random.standard_normal((24, 64)),
    }[kind]
    samples = (_Sample(draw() + 0.9e-4, draw(), draw(), np.full(64, 1e-4), 8, 0.001) for _ in range(150))
    assert sum(bool(sample.difference()) for sample in samples) <= 150 * distribution._TESTS * 0.001 * 2
