"""Rules, shrinking and words, against made-up oracles."""

import numpy as np
import pytest

from validator.engine.where import region
from validator.fuzz.rules import infer
from validator.fuzz.simplest import simplest
from validator.tasks.space import Axis

N, M = (Axis((name,), 768, "data", 1, 1, 4096) for name in "nm")


@pytest.mark.parametrize(
    ("fails", "size", "words"),
    [
        (lambda n, m: n % 4, 701, "is not a multiple of 4"),
        (lambda n, m: n % 96, 701, "is not a multiple of 96"),
        (lambda n, m: n > 1000, 4001, "is above 1000"),
        (lambda n, m: n < 32, 1, "is below 32"),
        (lambda n, m: n != m, 701, "differs from `m`"),
        (lambda n, m: n != 768, 701, "is not 768"),
        (lambda n, m: n == 701, 701, "is 701"),
    ],
)
def test_the_rule_behind_a_failure(fails, size, words):
    found = infer(N, [M], {"n": size}, 768, [96, 1000], lambda sizes: bool(fails(N.of(sizes), M.of(sizes))), 12)
    assert str(found.rule) == f"`n` {words}"


def test_no_rule_is_claimed_where_none_fits():
    found = infer(
        N, [], {"n": 701}, 768, [], lambda sizes: N.of(sizes) * 2654435761 % 7 in (701 * 2654435761 % 7, 0, 1), 12
    )
    assert found.rule is None
    assert 701 in found.failing


@pytest.mark.parametrize("least", [[0], [9], [4, 0], [3, 9, 6], [1, 1, 8]])
def test_shrinking_reaches_the_smallest_failure(least):
    def fails(rungs):
        return all(rung >= bound for rung, bound in zip(rungs, least, strict=True))

    assert simplest([range(10)] * len(least), fails, 60) == least


def test_shrinking_keeps_to_its_attempts():
    asked = []
    assert simplest([range(50)] * 4, lambda rungs: asked.append(rungs), 5) == [49] * 4
    assert len(asked) == 5


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (np.s_[..., -5:], "the last 5 columns"),
        (np.s_[:, :1], "the first row"),
        (np.s_[-1], "the last slice of axis 0"),
        (np.s_[:], ""),
        (np.s_[1, 2, 3], ""),
    ],
)
def test_where_an_output_is_wrong(part, words):
    flags = np.zeros((3, 6, 20), bool)
    flags[part] = True
    assert region(flags) == words
