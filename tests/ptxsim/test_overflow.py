import struct

import numpy as np
import pytest
from harness import HEADER

from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.overflow import overflows
from validator.ptxsim.program import Program

ROWS, WIDTH = 1024, 64


def elements_at_overflow(offset, axis="x"):
    """`offset` makes %bytes from the row %i and the stride %n."""
    program = Program(
        f"""{HEADER}.entry k(.param .u64 x, .param .u32 stride) {{
            .reg .u64 %p, %bytes; .reg .u32 %i, %n, %o;
            ld.param.u64 %p, [x]; ld.param.u32 %n, [stride]; mov.u32 %i, %ctaid.{axis};
            {offset} add.s64 %p, %p, %bytes; st.global.u32 [%p], 0; ret; }}""",
        Memory(),
    )
    x = program.memory.map(np.zeros(ROWS * WIDTH * 4, np.uint8), "x")
    grid = tuple(ROWS if name == axis else 1 for name in "xyz")
    found = overflows(
        program.kernel("k"), Shape(grid, (1, 1, 1), 0), struct.pack("Qi", x.address, WIDTH), program.memory
    )
    return [overflow.growth * ROWS * WIDTH for overflow in found]


@pytest.mark.parametrize(("sign", "limit"), [("s", 2**31), ("u", 2**32)])
def test_a_narrow_product_overflows_at_the_limit_of_its_type(sign, limit):
    assert elements_at_overflow(f"mul.lo.s32 %o, %i, %n; mul.wide.{sign}32 %bytes, %o, 4;") == [limit]


def test_a_wide_product_never_does():
    assert not elements_at_overflow("mul.wide.s32 %bytes, %i, %n; shl.b64 %bytes, %bytes, 2;")


def test_the_limits_of_a_grid_bound_a_product():
    offset = f"mul.lo.s32 %o, %i, {WIDTH}; mul.wide.s32 %bytes, %o, 4;"
    assert (bool(elements_at_overflow(offset, "x")), bool(elements_at_overflow(offset, "y"))) == (True, False)
