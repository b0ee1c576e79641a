"""The instruction table against Python's exact integers."""

import itertools

import pytest
from harness import evaluate
from hypothesis import given
from hypothesis import strategies as st

from validator.ptxsim.syntax import TYPES

INTEGERS = ["u16", "s16", "u32", "s32", "u64", "s64"]


def limits(type):
    bits, signed = TYPES[type].bits, TYPES[type].signed
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def check(data, instruction, result, sources, oracle):
    edges = [sorted({low, max(low, -1), 0, 1, min(high, 32), high}) for low, high in map(limits, sources)]
    drawn = st.tuples(*(st.integers(*limits(t)) | st.integers(0, min(70, limits(t)[1])) for t in sources))
    rows = [*itertools.product(*edges), *data.draw(st.lists(drawn, min_size=20, max_size=20))]
    rows = [row for row in rows if oracle(*row) is not None]
    wanted = [int(oracle(*row)) % (1 << TYPES[result].bits) for row in rows]
    assert dict(zip(rows, evaluate(instruction, result, sources, rows), strict=True)) == dict(
        zip(rows, wanted, strict=True)
    )


def quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


@pytest.mark.parametrize("type", INTEGERS)
@given(data=st.data())
def test_arithmetic(type, data):
    bits = TYPES[type].bits
    for opcode, oracle in {
        "add": lambda a, b: a + b,
        "sub": lambda a, b: a - b,
        "mul.lo": lambda a, b: a * b,
        "mul.hi": lambda a, b: a * b >> bits,
        "div": lambda a, b: quotient(a, b) if b else None,
        "rem": lambda a, b: a - quotient(a, b) * b if b else None,
        "min": min,
        "max": max,
    }.items():
        check(data, f"{opcode}.{type}", type, [type] * 2, oracle)
    check(data, f"mad.hi.{type}", type, [type] * 3, lambda a, b, c: (a * b >> bits) + c)
    check(data, f"sad.{type}", type, [type] * 3, lambda a, b, c: abs(a - b) + c)
    if bits < 64:
        wide = f"{type[0]}{2 * bits}"
        check(data, f"mad.wide.{type}", wide, [type, type, wide], lambda a, b, c: a * b + c)


@pytest.mark.parametrize("type", INTEGERS)
@given(data=st.data())
def test_shifts_clamp_and_comparisons_follow_the_sign(type, data):
    check(data, f"shr.{type}", type, [type, "u32"], lambda a, n: a >> min(n, 64))
    check(data, f"shl.b{TYPES[type].bits}", type, [type, "u32"], lambda a, n: a << min(n, 64))
    check(data, f"setp.lt.{type}", "pred", [type] * 2, lambda a, b: a < b)
    check(data, f"setp.ge.xor.{type}", "pred", [type, type, "pred"], lambda a, b, c: (a >= b) ^ c)


def field(value, position, length, bits, signed):
    if bits == 32:
        position, length = position & 0xFF, length & 0xFF
    sign = signed and length and value >> min(position + length - 1, bits - 1) & 1
    return sum((value >> position + i & 1 if i < length and position + i < bits else sign) << i for i in range(bits))


def inserted(value, base, position, length):
    mask = (1 << (length & 0xFF)) - 1 << (position & 0xFF)
    return base & ~mask | value << (position & 0xFF) & mask


def packed(a, b, c):
    return c << 16 | min(max(a, 0), 255) << 8 | min(max(b, 0), 255)


def permuted(a, b, selectors):
    pool = (b << 32 | a).to_bytes(8, "little")
    nibbles = [selectors >> 4 * n & 15 for n in range(4)]
    return int.from_bytes(bytes(255 * (pool[n & 7] >> 7) if n & 8 else pool[n] for n in nibbles), "little")


@given(data=st.data())
def test_bit_fields(data):
    words = ["u32"] * 4
    check(data, "bfe.u32", "u32", words[:3], lambda a, p, n: field(a, p, n, 32, False))
    check(data, "bfe.s64", "s64", ["s64", "u32", "u32"], lambda a, p, n: field(a, p, n, 64, True))
    check(data, "bfi.b32", "u32", words, inserted)
    check(data, "prmt.b32", "u32", words[:3], permuted)
    check(data, "prmt.b32.f4e", "u32", words[:3], lambda a, b, n: (b << 32 | a) >> 8 * (n & 3))
    check(data, "prmt.b32.rc8", "u32", words[:3], lambda a, b, n: (a >> 8 * (n & 3) & 255) * 0x01010101)
    check(data, "cvt.pack.sat.u8.s32.b32", "u32", ["s32", "s32", "u32"], packed)
    check(data, "popc.b64", "u32", ["u64"], int.bit_count)
    check(data, "clz.b32", "u32", ["u32"], lambda a: 32 - a.bit_length())
    check(data, "brev.b32", "u32", ["u32"], lambda a: int(f"{a:032b}"[::-1], 2))
    check(data, "bfind.s32", "u32", ["s32"], lambda a: (~a if a < 0 else a).bit_length() - 1)
    check(data, "shf.l.wrap.b32", "u32", words[:3], lambda a, b, n: (b << 32 | a) << n % 32 >> 32)
    check(data, "shf.r.clamp.b32", "u32", words[:3], lambda a, b, n: (b << 32 | a) >> min(n, 32))
    check(data, "add.sat.s32", "s32", ["s32"] * 2, lambda a, b: max(-(2**31), min(a + b, 2**31 - 1)))


@pytest.mark.parametrize("source", ["s8", "u16", "s32", "u64"])
@given(data=st.data())
def test_conversions_wrap_or_saturate(source, data):
    for target in ("u8", "s16", "u32", "s64"):
        low, high = limits(target)
        check(data, f"cvt.{target}.{source}", target, [source], lambda a: a)
        check(
            data, f"cvt.sat.{target}.{source}", target, [source], lambda a, low=low, high=high: max(low, min(a, high))
        )


def test_packed_halves_do_not_carry_into_each_other():
    rows = [[0x0001_FFFF, 0x8000_0001]]
    assert evaluate("add.s16x2", "u32", ["u32"] * 2, rows) == [0x8001_0000]
    assert evaluate("max.s16x2", "u32", ["u32"] * 2, rows) == [0x0001_0001]
    assert evaluate("max.u16x2", "u32", ["u32"] * 2, rows) == [0x8000_FFFF]
