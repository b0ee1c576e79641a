"""The instruction table against exact rationals, rounded as IEEE 754 says, and against numpy."""

import itertools
import math
import operator
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from harness import HEADER, evaluate, run
from hypothesis import given
from hypothesis import strategies as st

from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

FORMATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
MODES = ["rn", "rz", "rm", "rp"]


def infinity(type):
    exponent, fraction = FORMATS[type]
    return (1 << exponent) - 1 << fraction


def sign_bit(type):
    return 1 << sum(FORMATS[type])


def value(bits, type):
    exponent, fraction = FORMATS[type]
    scale, rest = divmod(bits & ~sign_bit(type), 1 << fraction)
    size = (rest + (bool(scale) << fraction)) * Fraction(2) ** (max(scale, 1) - (1 << exponent - 1) + 1 - fraction)
    return -size if bits & sign_bit(type) else size


def rounded(exact, type, mode):
    """Finds the two neighbours by bisection over the bit patterns, which shares nothing with the simulator."""
    low, high = 0, infinity(type)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if value(middle, type) <= abs(exact) else (low, middle)
    below, above = abs(exact) - value(low, type), value(high, type) - abs(exact)
    if mode == "rn":
        up = above < below or (above == below and low % 2)
    else:
        up = below and mode == ("rm" if exact < 0 else "rp")
    return (high if up else low) | (sign_bit(type) if exact < 0 else 0)


def rows_of(data, type, count):
    one, top = rounded(1, type, "rn"), infinity(type) - 1
    size = st.integers(0, top) | st.integers(one - 40, one + 40) | st.integers(0, 9)
    number = st.builds(operator.or_, size, st.sampled_from([0, sign_bit(type)]))
    edges = itertools.product([1, one + 1, top, one | sign_bit(type)], repeat=count)
    return [
        *itertools.islice(edges, 0, None, count),
        *data.draw(st.lists(st.tuples(*[number] * count), min_size=6, max_size=6)),
    ]


def assert_rounds(instruction, result, sources, rows, exact, mode):
    for row, answer, got in zip(rows, exact, evaluate(instruction, result, sources, rows), strict=True):
        if answer:
            assert got == rounded(answer, result, mode), (instruction, row)
        else:
            assert got & ~sign_bit(result) == 0, (instruction, row)


@pytest.mark.parametrize(("type", "mode"), [*itertools.product(["f32", "f64"], MODES), ("f16", "rn"), ("bf16", "rn")])
@given(data=st.data())
def test_arithmetic_is_correctly_rounded(type, mode, data):
    operations = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "fma": lambda a, b, c: a * b + c}
    if "16" not in type:
        operations["div"] = operator.truediv
    for opcode, operation in operations.items():
        count = 3 if opcode == "fma" else 2
        rows = [row for row in rows_of(data, type, count) if opcode != "div" or value(row[1], type)]
        exact = [operation(*(value(bits, type) for bits in row)) for row in rows]
        assert_rounds(f"{opcode}.{mode}.{type}", type, [type] * count, rows, exact, mode)


@pytest.mark.parametrize("mode", MODES)
@given(data=st.data())
def test_conversions_are_correctly_rounded(mode, data):
    for target, source in [
        ("f32", "f64"),
        ("f16", "f32"),
        ("bf16", "f32"),
        ("f16", "f64"),
        ("f32", "f16"),
        ("f64", "bf16"),
    ]:
        rows = rows_of(data, source, 1)
        assert_rounds(
            f"cvt.{mode}.{target}.{source}", target, [source], rows, [value(r[0], source) for r in rows], mode
        )
    numbers = [-(2**63), 2**63 - 1, 2**24 + 1, *data.draw(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=8))]
    for target in ("f16", "f32", "f64"):
        assert_rounds(f"cvt.{mode}.{target}.s64", target, ["s64"], [(n,) for n in numbers], numbers, mode)


@pytest.mark.parametrize(
    ("mode", "oracle"), [("rni", round), ("rzi", math.trunc), ("rmi", math.floor), ("rpi", math.ceil)]
)
@given(numbers=st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), max_size=20))
def test_conversion_to_integer_saturates(mode, oracle, numbers):
    numbers = [0.5, 1.5, -2.5, 2.0**31, *numbers]
    wanted = [max(-(2**31), min(oracle(number), 2**31 - 1)) % 2**32 for number in numbers]
    assert evaluate(f"cvt.{mode}.s32.f32", "s32", ["f32"], [(bits(n),) for n in [*numbers, math.nan]]) == [*wanted, 0]


def bits(number):
    return int(np.float32(number).view(np.uint32))


def floats(instruction, *rows):
    results = evaluate(instruction, "f32", ["f32"] * len(rows[0]), [tuple(map(bits, row)) for row in rows])
    return np.array(results, np.uint32).view(np.float32)


@given(numbers=st.lists(st.floats(2**-6, 60, width=32), min_size=1, max_size=20))
def test_approximate_functions_agree_with_numpy(numbers):
    oracles = {"ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "sqrt": np.sqrt}
    for opcode, oracle in (oracles | {"rcp": np.reciprocal, "rsqrt": lambda x: x**-0.5}).items():
        got = floats(f"{opcode}.approx.f32", *((number,) for number in numbers))
        np.testing.assert_allclose(got, oracle(np.array(numbers)), rtol=3e-7, atol=1e-12)


def test_nan_zero_and_subnormal_rules():
    nan, tiny = math.nan, 1e-40
    np.testing.assert_array_equal(floats("max.f32", (nan, 1), (1, nan), (nan, nan), (2, 3)), [1, 1, nan, 3])
    np.testing.assert_array_equal(floats("min.NaN.f32", (nan, 1), (1, nan), (2, 3)), [nan, nan, 2])
    assert np.signbit(floats("min.f32", (0.0, -0.0), (-0.0, 0.0))).all()
    assert np.signbit(floats("add.rm.f32", (1, -1)))[0]
    np.testing.assert_array_equal(floats("add.sat.f32", (nan, 0), (5, 0), (-5, 0), (0.25, 0)), [0, 1, 0, 0.25])
    assert np.signbit(floats("fma.rm.f32", (1, 1, -1)))[0]
    extremes = [(nan,), (-math.inf,), (math.inf,), (128,), (-140,), (3,)]
    np.testing.assert_array_equal(floats("ex2.approx.f32", *extremes), [nan, 0, math.inf, math.inf, 2.0**-140, 8])
    assert floats("mul.ftz.f32", (tiny, 1e30))[0] == 0 < floats("mul.f32", (tiny, 1e30))[0]
    assert evaluate("setp.ltu.f32", "pred", ["f32"] * 2, [(bits(nan), 0), (bits(1), 0)]) == [1, 0]
    assert evaluate("setp.ne.f32", "pred", ["f32"] * 2, [(bits(nan), 0), (bits(1), 0)]) == [0, 1]


@pytest.mark.parametrize("mode", MODES[1:])
@given(data=st.data())
def test_directed_fma_on_a_processor_without_avx512(mode, data):
    rows = rows_of(data, "f32", 3)
    exact = [value(a, "f32") * value(b, "f32") + value(c, "f32") for a, b, c in rows]
    with mock.patch("validator.ptxsim.jit.engine.rounds_in_one_instruction", return_value=False):
        assert_rounds(f"mad.{mode}.f32", "f32", ["f32"] * 3, rows, exact, mode)  # mad: not yet compiled by another test


def test_downward_fma_near_its_addend_on_a_processor_without_avx512():
    factors = [0.0, -0.0, 1.0, -1.0, 0.3, -0.3, 252.0, 1e-30, -1e-30, 1e-45]
    addends = [12582913.0, 2.0**23, 1.0, -1.0, 1.1754944e-38, 1e-40, 3.4e38]
    rows = np.array([*itertools.product(factors, factors, addends)], np.float32).view(np.uint32).tolist()
    exact = [value(a, "f32") * value(b, "f32") + value(c, "f32") for a, b, c in rows]
    with mock.patch("validator.ptxsim.jit.engine.rounds_in_one_instruction", return_value=False):
        assert_rounds("mad.rm.f32", "f32", ["f32"] * 3, rows, exact, "rm")


def test_packed_halves_work_lane_by_lane():
    def packed(low, high):
        return int(np.array([low, high], np.float16).view(np.uint32)[0])

    assert evaluate("mul.f16x2", "f16x2", ["f16x2"] * 2, [(packed(2, 3), packed(5, 7))]) == [packed(10, 21)]
    assert evaluate("cvt.rn.f16x2.f32", "f16x2", ["f32"] * 2, [(bits(1), bits(2))]) == [packed(2, 1)]


def test_a_float_atomic_flushes_subnormals_in_global_memory_only():
    ptx = f"""{HEADER}.entry k(.param .u64 words) {{
        .reg .u64 %p; .reg .f32 %f; .shared .f32 s; ld.param.u64 %p, [words];
        red.global.add.f32 [%p], 0f00000001;
        st.shared.f32 [s], 0f00000001; red.shared.add.f32 [s], 0f00000001; ld.shared.f32 %f, [s]; st.global.f32 [%p+4], %f;
        red.global.add.v2.f32 [%p+8], {{0f3F800000, 0f40000000}}; ret; }}"""
    words = np.uint32([1, 0, 0, 0])
    run(Program(ptx, Memory()), "k", words)
    assert words.tolist() == [0, 2, 0x3F800000, 0x40000000]


def test_a_subnormal_is_rounded_to_a_half_as_it_is():
    assert evaluate("cvt.rp.ftz.f16.f32", "f16", ["f32"], [[1]]) == [1]


def test_the_symmetric_clamp_of_sm_90():
    rows = np.array([[-7, 2], [1.5, 2], [-1, -2], [np.nan, 2]], np.float32).view(np.uint32)
    got = evaluate("min.xorsign.abs.f32", "f32", ["f32", "f32"], rows)
    assert np.array(got, np.uint32).view(np.float32).tolist() == [-2, 1.5, 1, 2]
