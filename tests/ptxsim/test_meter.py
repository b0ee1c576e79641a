"""The cost observer, against counts worked out by hand."""

import numpy as np
import pytest
from harness import HEADER, run

from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program


def work(statements, stride=4, grid=1):
    """One warp for each block. %a and %s are global and shared addresses, `stride` bytes apart for each lane."""
    ptx = f"""{HEADER}.entry k(.param .u64 x) {{
        .reg .u64 %a; .reg .u32 %t, %s, %v; .reg .pred %p; .shared .align 4 .b8 tile[4096];
        ld.param.u64 %a, [x]; mov.u32 %t, %tid.x; mad.wide.u32 %a, %t, {stride}, %a;
        mov.u32 %s, tile; mad.lo.u32 %s, %t, {stride}, %s; {statements} ret; }}"""
    return run(Program(ptx, Memory()), "k", np.zeros(1024, np.uint32), block=32, grid=grid, metered=True).work


@pytest.mark.parametrize(("stride", "sectors", "lines"), [(0, 1, 1), (4, 4, 1), (32, 32, 8), (128, 32, 32)])
def test_coalescing(stride, sectors, lines):
    counted = work("ld.global.u32 %v, [%a]; ld.global.u32 %v, [%a];", stride)
    assert (counted.sectors, counted.missed_sectors, counted.wavefronts) == (2 * sectors, sectors, 2 * lines)
    assert counted.footprint == 4096


@pytest.mark.parametrize(("stride", "turns"), [(0, 1), (4, 1), (8, 2), (128, 32), (132 - 8, 1)])
def test_bank_conflicts(stride, turns):
    assert work("st.shared.u32 [%s], %t;", stride).wavefronts == turns


def test_atomics_on_one_address_add_up_over_a_grid_that_is_only_sampled():
    assert work("red.global.add.u32 [%a], 1;", 0, grid=1000).atomics_on_one_address == pytest.approx(32000)


def test_a_warp_pays_for_its_longest_lane():
    def loop(trips):
        return f"mov.u32 %v, 0; again: add.u32 %v, %v, 1; setp.le.u32 %p, %v, {trips}; @%p bra again;"

    assert work(loop("%t")).issue_cycles == work(loop(31)).issue_cycles == work(loop(0)).issue_cycles + 31 * 3
