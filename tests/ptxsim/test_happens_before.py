"""The memory model's rules, two blocks of one thread at a time."""

import numpy as np
import pytest
from harness import HEADER, run

from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

WRITE, READ = "st.global.u32 [%p], 7;", "ld.global.u32 %v, [%p]; st.global.u32 [%p+8], %v;"


def hazards(first, second, **options):
    ptx = f"""{HEADER}.entry k(.param .u64 x) {{
        .reg .u64 %p; .reg .u32 %b, %v; .reg .pred %q;
        ld.param.u64 %p, [x]; mov.u32 %b, %ctaid.x; setp.ne.u32 %q, %b, 0; @%q bra other;
        {first} ret; other: {second} ret; }}"""
    result = run(Program(ptx, Memory()), "k", np.zeros(4, np.uint32), grid=2, races=True, budget=10**6, **options)
    assert result.ending == "finished"
    return {conflict.hazard for conflict in result.conflicts}


def waiting(load):
    return f"again: {load} setp.eq.u32 %q, %v, 0; @%q bra again;"


SIGNAL, POLL = "atom.global.exch.b32 %v, [%p+4], 1;", waiting("atom.global.add.u32 %v, [%p+4], 0;")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (WRITE, READ, {"race"}),
        (WRITE, WRITE, {"same-value"}),
        ("st.global.u8 [%p], 1;", "st.global.u8 [%p+1], 2;", set()),
        ("st.global.u8 [%p+3], 1;", READ, {"race"}),
        ("red.global.add.u32 [%p], 1;", "red.global.add.u32 [%p], 1;", set()),
        ("red.global.add.u32 [%p], 1;", READ, {"race"}),
        ("red.global.add.u32 [%p], 1;", WRITE.replace("st.", "st.volatile."), {"race"}),
        ("red.global.cta.add.u32 [%p], 1;", "red.global.add.u32 [%p], 1;", {"race"}),
        ("red.global.add.u64 [%p], 1;", "red.global.add.u32 [%p], 1;", {"race"}),
        (f"{WRITE} membar.gl; {SIGNAL}", f"{POLL} membar.gl; {READ}", set()),
        (f"{WRITE} membar.gl; {SIGNAL}", f"{POLL} {READ}", {"no-acquire"}),
        (f"{WRITE} membar.gl; {SIGNAL}", f"{POLL} membar.gl; st.global.u32 [%p+4], 0;", set()),
        (f"{WRITE} {SIGNAL}", f"{POLL} membar.gl; {READ}", {"race"}),
        (f"{WRITE} membar.cta; {SIGNAL}", f"{POLL} membar.gl; {READ}", {"race"}),
        (f"membar.gl; {WRITE} {SIGNAL}", f"{POLL} membar.gl; {READ}", {"race"}),
        (f"{WRITE} membar.gl;", f"membar.gl; {READ}", {"race"}),
        (
            f"{WRITE} st.release.gpu.global.u32 [%p+4], 1;",
            waiting("ld.acquire.gpu.global.u32 %v, [%p+4];") + READ,
            set(),
        ),
        (
            f"{WRITE} membar.gl; st.volatile.global.u32 [%p+4], 1;",
            waiting("ld.volatile.global.u32 %v, [%p+4];") + f"membar.gl; {READ}",
            set(),
        ),
        (WRITE.replace("st.", "st.volatile."), READ.replace("ld.", "ld.volatile."), {"race"}),
    ],
)
@pytest.mark.parametrize("order", ["in-turn", "reversed", "preempted"])
def test_the_rules_hold_in_any_order(first, second, expected, order):
    assert hazards(first, second, order=order) == expected


@pytest.mark.parametrize(("written", "expected", "is_cut_short"), [(0, set(), True), (17 * 2**20 - 1, {"race"}, False)])
def test_reads_past_the_shadows_size_matter_only_where_something_writes(written, expected, is_cut_short):
    """One block reads 17 MB, of which 16 can be shadowed. The other then writes one byte."""
    ptx = f"""{HEADER}.entry k(.param .u64 x) {{
        .reg .u64 %p, %end; .reg .u32 %b, %v, %sum; .reg .pred %q;
        ld.param.u64 %p, [x]; mov.u32 %b, %ctaid.x; setp.ne.u32 %q, %b, 0; @%q bra other;
        add.u64 %end, %p, {17 * 2**20}; mov.u32 %sum, 0;
        more: ld.global.u8 %v, [%p+511]; add.u32 %sum, %sum, %v; add.u64 %p, %p, 512; setp.lt.u64 %q, %p, %end;
        @%q bra more; st.global.u32 [%end], %sum; ret;
        other: st.global.u8 [%p+{written | 511}], 1; ret; }}"""
    result = run(Program(ptx, Memory()), "k", np.zeros(17 * 2**20 + 4, np.uint8), grid=2, races=True)
    assert ({conflict.hazard for conflict in result.conflicts}, result.shadow_overflowed) == (expected, is_cut_short)


@pytest.mark.parametrize(
    ("trips", "is_awaited", "expected", "is_cut_short"),
    [(1, True, set(), False), (40, True, set(), True), (40, False, {"race"}, False)],
)
def test_past_its_memory_for_releasing_sums_it_accuses_only_where_none_is_read(
    trips, is_awaited, expected, is_cut_short
):
    """A float sum serves as a flag, after many others. Where its release was not kept, nothing can be said."""
    load = "ld.acquire.gpu.global.u32 %v, [%p+4];" if is_awaited else "ld.acquire.gpu.global.u32 %v, [%p+16];"
    ptx = f"""{HEADER}.entry k(.param .u64 x) {{
        .reg .u64 %p; .reg .u32 %b, %t, %v, %n; .reg .pred %q;
        ld.param.u64 %p, [x]; mov.u32 %b, %ctaid.x; mov.u32 %t, %tid.x; setp.ne.u32 %q, %b, 0; @%q bra other;
        mov.u32 %n, 0;
        sum: red.release.gpu.global.add.f32 [%p+12], 0f3F800000; add.u32 %n, %n, 1;
        setp.lt.u32 %q, %n, {trips}; @%q bra sum;
        bar.sync 0; setp.ne.u32 %q, %t, 0; @%q ret;
        {WRITE} red.release.gpu.global.add.f32 [%p+4], 0f3F800000; ret;
        other: setp.ne.u32 %q, %t, 0; @%q ret; {waiting(load) if is_awaited else load} {READ} ret; }}"""
    result = run(Program(ptx, Memory()), "k", np.zeros(5, np.uint32), grid=2, block=1024, races=True)
    assert ({conflict.hazard for conflict in result.conflicts}, result.shadow_overflowed) == (expected, is_cut_short)
