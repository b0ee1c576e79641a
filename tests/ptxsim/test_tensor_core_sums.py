"""The native sums against the same rule in exact fractions. benchmarks/tensor_cores.py has the recorded results."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from tensor_cores import TYPES, dot_products

TWO = Fraction(2)


def exponent(x, least):
    return max(math.frexp(x)[1] - 1, least)


def exact(a, b, c, least, group, bits):
    total = float(c)
    for start in range(0, len(a), group):
        pairs = [(x, y) for x, y in zip(a[start : start + group], b[start : start + group], strict=True) if x and y]
        exponents = [exponent(x, least) + exponent(y, least) for x, y in pairs] + [exponent(total, -999)] * bool(total)
        unit = TWO ** (max(exponents, default=0) - bits)
        terms = [Fraction(x) * Fraction(y) for x, y in pairs] + [Fraction(total)]
        whole = sum(math.trunc(term / unit) for term in terms) * unit
        unit = TWO ** (exponent(whole, -126) - min(bits, 23))
        total = float(math.trunc(whole / unit) * unit)
    return total


@pytest.mark.parametrize(
    ("target", "given", "least", "group", "bits"),
    [
        (80, "f16", -14, 8, 24),
        (80, "bf16", -126, 8, 24),
        (89, "e4m3", -6, 16, 13),
        (90, "f16", -14, 16, 25),
        (120, "e5m2", -14, 32, 25),
    ],
)
def test_products_are_cut_to_the_largest_of_their_group(target, given, least, group, bits):
    random = np.random.default_rng(target)
    shape = (2, 60, 32 if "m" in given else 16)
    drawn = random.standard_normal(shape) * 2.0 ** random.integers(-16, 5, shape)
    a, b = torch.tensor(drawn).to(TYPES[given]).float().numpy()
    c = random.standard_normal(60).astype(np.float32)
    wanted = [exact(*row, least, group, bits) for row in zip(a.tolist(), b.tolist(), c, strict=True)]
    assert dot_products(target, given, "f32", a, b, c).tolist() == wanted


def test_what_is_not_finite_spreads_and_a_sum_can_overflow():
    a = np.float32([[np.inf, 1], [np.inf, -np.inf], [256, 256], [1, 1]])
    b = np.float32([[1, 1], [1, 1], [128, 128], [1, 1]])
    got = dot_products(80, "f16", "f16", a, b, np.float32([0, 0, 0, 1]))
    assert np.array_equal(got, [np.inf, np.nan, np.inf, 3], equal_nan=True)


def test_a_warps_fp8_on_hopper_keeps_bits_that_a_warpgroups_drops():
    one = np.ones((1, 1), np.float32)
    small = np.float32([2.0**-20])
    assert dot_products(90, "e4m3", "f32", one, one, small) == 1 + small
    assert dot_products(90, "e4m3", "f32", one, one, small, warpgroup=True) == 1
