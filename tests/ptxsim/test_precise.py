"""A kernel's own arithmetic in higher precision."""

import numpy as np
import pytest
from harness import HEADER, run

from validator.device.precise import forget_residuals
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program


def outputs(body, values, *, block=1, **options):
    """Of the usual run, and of the precise ones. `%x` holds each thread's value, and `%p` points at the first."""
    ptx = f"""{HEADER}.entry k(.param .u64 data) {{
        .reg .u64 %p, %q; .reg .u32 %i; .reg .f32 %x, %y; .reg .b32 %w; .reg .b16 %h, %g; .reg .pred %more;
        .shared .align 4 .b8 kept[4];
        ld.param.u64 %p, [data]; mov.u32 %i, %tid.x; mad.wide.u32 %q, %i, 4, %p; ld.global.f32 %x, [%q];
        {body} ret; }}"""
    found = []
    for bias in (0, 1, -1):
        forget_residuals()
        data = np.array(values, np.float32)
        result = run(Program(ptx, Memory(), precise=bool(bias)), "k", data, block=block, rounding_bias=bias, **options)
        assert result.ending == "finished", result.detail
        found.append(float(data[0]))
    return found


BIG = "0f47800000"  # 65536, beside which float32 keeps 0.001 as nothing
WAYS = {
    "a register": "",
    "shared memory": "st.shared.f32 [kept], %y; ld.shared.f32 %y, [kept];",
    "global memory": "st.global.f32 [%p], %y; ld.global.b32 %w, [%p]; mov.b32 %y, %w;",
    "a shuffle": "mov.b32 %w, %y; shfl.sync.idx.b32 %w|%more, %w, 0, 31, 1; mov.b32 %y, %w;",
    "a selection": "setp.gt.f32 %more, %y, %x; selp.f32 %y, %y, %x, %more; max.f32 %y, %y, %x;",
}


@pytest.mark.parametrize("way", WAYS)
def test_lost_digits_come_back_through(way):
    body = f"add.f32 %y, %x, {BIG}; {WAYS[way]} sub.f32 %y, %y, {BIG}; st.global.f32 [%p], %y;"
    usual, *precise = outputs(body, [0.001])
    assert usual == 0 and precise == pytest.approx([0.001, 0.001], rel=1e-5)


def test_packed_halves_are_widened():
    body = """cvt.rn.f16x2.f32 %w, %x, %x; mul.f16x2 %w, %w, %w; mov.b32 {%h, %g}, %w;
        cvt.f32.f16 %y, %g; st.global.f32 [%p], %y;"""
    usual, *precise = outputs(body, [1.0004])
    assert usual == 1 and precise == pytest.approx([1.0004**2] * 2, rel=1e-5)


@pytest.mark.parametrize("lockstep", [False, True])
def test_atomic_sums_are_widened_and_stay_atomic(lockstep):
    body = "setp.ne.u32 %more, %i, 0; @%more red.global.add.f32 [%p], %x;"
    usual, *precise = outputs(body, [2**24] + [1] * 32, block=33, lockstep=lockstep)
    assert usual == 2**24 and precise == [2**24 + 32] * 2


def test_rounding_by_a_magic_number_is_kept():
    body = "add.f32 %y, %x, 0f4B400000; sub.f32 %y, %y, 0f4B400000; st.global.f32 [%p], %y;"
    assert outputs(body, [2.75]) == [3, 3, 3]


def test_the_two_runs_differ_where_a_residual_is_lost():
    lost = "mov.b32 %w, %y; xor.b32 %w, %w, 0; mov.b32 %y, %w;"
    _, up, down = outputs(f"add.f32 %y, %x, {BIG}; {lost} sub.f32 %y, %y, {BIG}; st.global.f32 [%p], %y;", [0.001])
    assert down < 0.001 < up
