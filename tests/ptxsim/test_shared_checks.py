"""Loads that share one bounds check, or one guess at their region, are still judged one by one."""

import numpy as np
import pytest
from harness import HEADER, run
from hypothesis import given, settings
from hypothesis import strategies as st

from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program


def kernel(body):
    return Program(
        f"""{HEADER}.entry k(.param .u64 x, .param .u64 y, .param .u64 z) {{
            .reg .u64 %x, %y, %z, %p; .reg .u32 %v;
            ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u64 %z, [z];
            {body} ret; }}""",
        Memory(),
    )


@pytest.mark.parametrize("lockstep", [False, True])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(-3, 9) | st.sampled_from([2047, 2048, 5000]), st.booleans()), min_size=1, max_size=8)
)
def test_just_the_stray_loads_of_a_group_are_faults(lockstep, loads):
    lines, places, moved = [], [], 0
    for number, (place, then_moves) in enumerate(loads):
        lines += [f"ld.global.u32 %v, [%x+{4 * place}];", f"st.global.u32 [%y+{4 * number}], %v;"]
        lines += ["add.u64 %x, %x, 4;"] * then_moves
        places.append(place + moved)
        moved += then_moves
    x, y = np.arange(1, 9, dtype=np.int32), np.zeros(8, np.int32)
    result = run(kernel("\n".join(lines)), "k", x, y, y, lockstep=lockstep)
    assert y[: len(places)].tolist() == [place + 1 if 0 <= place < 8 else 0 for place in places]
    assert [fault.offset // 4 for fault in result.faults] == [place for place in places if not 0 <= place < 8]


@pytest.mark.parametrize(("place", "faults"), [(3, []), (4, [("argument 2", 16)])])
def test_a_pointer_that_is_rebased_on_another_keeps_that_ones_bounds(place, faults):
    body = f"""sub.u64 %p, %z, %x; mul.lo.u64 %p, %p, 1; add.u64 %p, %x, %p;
        ld.global.u32 %v, [%p+{4 * place}]; st.global.u32 [%y], %v;"""
    x, y, z = np.full(8, 1, np.int32), np.zeros(1, np.int32), np.full(4, 2, np.int32)
    result = run(kernel(body), "k", x, y, z)
    assert [(fault.region, fault.offset) for fault in result.faults] == faults
    assert y[0] == (0 if faults else 2)
