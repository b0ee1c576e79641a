"""Whole kernels, as nvcc compiles them."""

import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import HEADER, run

from validator.frontends.cuda.toolchain import find_nvcc
from validator.ptxsim.errors import InvalidLaunch, ParseError
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

SOURCE = Path(__file__).with_name("kernels.cu")
both_schedules = pytest.mark.parametrize("lockstep", [False, True])


@pytest.fixture(scope="module")
def program():
    command = [find_nvcc(), "--ptx", "-arch=compute_80", "-lineinfo", "-w", SOURCE, "-o", "-"]
    return Program(subprocess.run(command, capture_output=True, text=True, check=True).stdout, Memory())


def line_marked(comment):
    return next(n for n, text in enumerate(SOURCE.read_text().split("\n"), 1) if text.endswith(f"// {comment}"))


def ints(count):
    return np.zeros(count, np.int32)


def floats(count):
    return np.zeros(count, np.float32)


def faults(result):
    return [(fault.kind, fault.access, fault.offset) for fault in result.faults]


@pytest.mark.parametrize(("at", "found"), [(0, None), (9, None), (10, 40), (-1, -4), (2**31 - 1, 2**33 - 4)])
def test_bounds_are_exact(program, at, found):
    result = run(program, "read_at", floats(10), floats(1), at)
    assert faults(result) == ([] if found is None else [("out-of-bounds", "read", found)])
    for fault in result.faults:
        assert (fault.region, fault.lines[0].line) == ("argument 0", line_marked("read_at"))


def test_a_stray_store_harms_nothing(program):
    whole = floats(8)
    assert faults(run(program, "write_at", whole[:4], 4)) == [("out-of-bounds", "write", 16)]
    assert not whole.any()


def test_vector_accesses_need_alignment_and_room(program):
    x, y = np.arange(10, dtype=np.float32), floats(4)
    assert faults(run(program, "vector_at", x, y, 4)) == []
    assert faults(run(program, "vector_at", x, y, 8)) == [("out-of-bounds", "read", 32)]
    assert faults(run(program, "vector_at", x, y, 1)) == [("misaligned", "read", 4)]
    assert y.tolist() == [1, 2, 3, 4]


def test_initialisation_is_tracked_by_byte(program):
    assert faults(run(program, "byte_at", np.zeros(4, np.uint8), ints(1), 0, fresh=[0])) == []
    assert faults(run(program, "byte_at", np.zeros(4, np.uint8), ints(1), 1, fresh=[0])) == [
        ("uninitialized-read", "read", 1)
    ]


def test_each_shared_array_has_its_own_bounds(program):
    assert faults(run(program, "shared_at", floats(8), 7, block=8)) == []
    (fault,) = run(program, "shared_at", floats(8), 8, block=8).faults
    assert (fault.kind, fault.region_size, fault.count) == ("out-of-bounds", 32, 8)
    assert "first" in fault.region
    assert {kind for kind, _, _ in faults(run(program, "shared_at", floats(8), 0, block=2))} == {"uninitialized-read"}


@pytest.mark.parametrize(("shared", "faulty"), [(256, False), (252, True)])
def test_dynamic_shared_memory_overflows_kindly(program, shared, faulty):
    x = np.arange(64, dtype=np.int32)
    assert bool(run(program, "dynamic_reverse", x, block=64, shared=shared).faults) == faulty
    assert x.tolist() == list(range(64))[::-1]


def test_local_arrays(program):
    y = ints(1)
    assert (faults(run(program, "local_at", y, 16, 7)), y[0]) == ([], 49)
    assert faults(run(program, "local_at", y, 4, 7)) == [("uninitialized-read", "read", 28)]
    assert faults(run(program, "local_at", y, 16, 500)) == [("out-of-bounds", "read", 2000)]


def test_constant_and_device_variables(program):
    run(program, "variables", y := ints(4), block=4)
    assert y.tolist() == [12, 13, 15, 17]


@both_schedules
def test_calls_with_structs_barriers_pointers_and_recursion(program, lockstep):
    result = run(program, "calls", y := ints(2), 5, block=2, lockstep=lockstep)
    assert (y.tolist(), result.faults) == ([101 + 6 + 10, 100 + 6 + 120], [])


def test_deep_recursion_is_refused_by_name(program):
    result = run(program, "calls", ints(2), 500, block=2)
    assert result.ending == "unsupported"
    assert "recursion" in result.detail


@both_schedules
def test_warp_operations(program, lockstep):
    run(program, "warp_operations", y := np.zeros(64 * 8, np.uint32), block=64, lockstep=lockstep)
    for t, row in enumerate(y.reshape(64, 8).tolist()):
        warp = range(t // 32 * 32, t // 32 * 32 + 32)
        assert row == [
            t + 3 if t % 32 < 29 else t,
            t - 2 if t % 8 >= 2 else t,
            t ^ 5,
            t // 16 * 16 + 9,
            sum(1 << lane % 32 for lane in warp if lane % 3 == 0),
            15 << t % 32 // 4 * 4,
            sum(warp),
            40 + 100 * (t >= 32),
        ]


def test_lanes_reconverge_after_loops_and_branches(program):
    run(program, "active_masks", y := np.zeros(96, np.uint32), block=32)
    assert set(y[1:32:2]) == {0xAAAAAAAA}
    assert set(y[32:64]) == {0xFFFFFFFF}


def test_atomics(program):
    run(program, "atomics", counts := ints(3), total := floats(1), halves := np.zeros(2, np.float16), grid=2, block=16)
    assert (counts.tolist(), total[0], halves.tolist()) == ([32, 10, 2], 16, [0, 32])


@both_schedules
def test_spinning_threads_let_others_run(program, lockstep):
    result = run(program, "spin_lock", ints(1), total := ints(1), block=64, lockstep=lockstep)
    assert (result.ending, total[0]) == ("finished", sum(range(64)))
    assert run(program, "wait_for_last_thread", ints(1), block=64, lockstep=lockstep, budget=10**6).ending == "finished"


def test_only_lockstep_saves_a_warp_tail(program):
    run(program, "warp_tail", kind := ints(1), block=64, lockstep=True)
    run(program, "warp_tail", harsh := ints(1), block=64)
    assert harsh[0] != kind[0] == sum(range(64))


def test_a_thread_resumes_from_any_of_many_steps(program):
    run(program, "many_steps", y := ints(61), block=2, lockstep=True)
    assert y.tolist() == list(range(61))


def test_in_lockstep_the_lowest_lane_wins_a_contested_store(program):
    run(program, "one_address", y := ints(1), block=64, lockstep=True)
    assert y[0] == 1


def test_barriers_do_not_wait_for_exited_threads_but_can_deadlock(program):
    y = ints(8)
    assert run(program, "early_exit", y, block=64).ending == "finished"
    assert y.sum() == 5
    assert run(program, "two_barrier_ids", block=64).ending == "deadlock"


def test_inlined_maths_functions(program):
    x = np.random.default_rng(0).uniform(-8, 8, 256).astype(np.float32)
    y = floats(256 * 6)
    assert not run(program, "maths", x, y, block=256).faults
    v = x.astype(float)
    wanted = [np.exp(v), np.tanh(v), list(map(math.erf, v)), np.sin((x * np.float32(1e5)).astype(float))]
    np.testing.assert_allclose(y.reshape(-1, 6).T, [*wanted, np.abs(v) ** 1.7, np.log1p(v * v)], rtol=1e-6)


def test_asserts_traps_and_endless_loops_stop_the_launch(program):
    assert run(program, "asserting", 1).ending == "finished"
    failed = run(program, "asserting", 0)
    assert (failed.ending, failed.stopped_at[0].line) == ("assert", line_marked("asserting"))
    assert run(program, "trapping").ending == "trap"
    endless = run(program, "endless", ints(1), 5, budget=10**6)
    assert endless.ending == "out-of-budget"
    assert 10**6 < endless.longest_unfinished_block < 10**6 + 100


def test_an_unknown_instruction_matters_only_when_reached(program):
    assert run(program, "exotic", ints(1), 0).ending == "finished"
    result = run(program, "exotic", ints(1), 1)
    assert (result.ending, result.detail) == ("unsupported", "the PTX instruction vadd4.u32.u32.u32")


def test_an_unknown_modifier_is_never_ignored():
    body = ".entry k() { .reg .b32 %r; cvt.unheard.f32.f32 %r, %r; ret; }"
    assert run(Program(HEADER + body, Memory()), "k").ending == "unsupported"


def test_sampling_runs_the_first_the_last_and_a_few_blocks_between(program):
    result = run(program, "mark_block", y := ints(100_000), grid=100_000, sample_above=10_000)
    assert (result.ending, y[0], y[-1]) == ("sampled", 1, 1)
    assert 3 < y.sum() == result.blocks_finished < 20


def test_coverage_names_source_lines(program):
    for n, wanted in ((0, False), (9, True)):
        reached = run(program, "branch", ints(2), n, coverage=True).reached
        assert any(lines[0].line == line_marked("rare") for lines in reached) == wanted


@pytest.mark.parametrize(
    ("kernel", "shape", "words"),
    [
        ("trapping", {"block": (64, 32)}, "2048 threads"),
        ("trapping", {"block": (1, 1, 65)}, "block.z"),
        ("trapping", {"grid": 0}, "grid.x"),
        ("trapping", {"grid": (1, 65536)}, "grid.y"),
        ("trapping", {"shared": 49153}, "shared memory"),
        ("bounded", {"block": 65}, "limit of 64"),
    ],
)
def test_launch_limits(program, kernel, shape, words):
    with pytest.raises(InvalidLaunch, match=words):
        run(program, kernel, **shape)


@pytest.mark.parametrize("text", [".entry k( {", ".entry k() { add.u32 %r %r; }", "nonsense", ".entry k() {" * 2])
def test_malformed_ptx_is_a_parse_error(text):
    with pytest.raises(ParseError):
        Program(HEADER + text, Memory())


def test_a_store_that_the_compiler_merged_takes_the_line_before_it():
    ptx = f"""{HEADER}.file 1 "k.cu"
        .entry k(.param .u64 y) {{ .reg .u64 %y;
        .loc 1 4 5
        ld.param.u64 %y, [y];
        .loc 1 0 0
        st.global.u32 [%y+8], 1;
        .loc 1 9 5
        ret; }}"""
    [fault] = run(Program(ptx, Memory()), "k", np.zeros(2, np.int32)).faults
    assert fault.lines == (("k.cu", 4),)


def test_a_barrier_over_the_grid_costs_in_proportion_to_its_blocks(program):
    few, many = (run(program, "grid_barrier", ints(1), grid=blocks, block=1) for blocks in (32, 512))
    assert (many.ending, many.instructions < 32 * few.instructions) == ("finished", True)


@pytest.mark.parametrize("lanes", [32, 8])
@pytest.mark.parametrize(
    ("form", "wanted"),
    [
        ("max", np.nanmax),
        ("min", np.nanmin),
        ("max.NaN", np.max),
        ("min.NaN", np.min),
        ("min.abs", lambda x, axis: np.nanmin(abs(x), axis)),
    ],
)
def test_the_extreme_float_of_a_warp_or_of_its_parts(form, wanted, lanes):
    ptx = f"""{HEADER}.entry k(.param .u64 x) {{
        .reg .u64 %p; .reg .u32 %t, %m; .reg .f32 %v;
        ld.param.u64 %p, [x]; mov.u32 %t, %tid.x; mad.wide.u32 %p, %t, 4, %p; ld.global.f32 %v, [%p];
        and.b32 %t, %t, {32 - lanes}; shl.b32 %m, {2**lanes - 1}, %t;
        redux.sync.{form}.f32 %v, %v, %m; st.global.f32 [%p], %v; ret; }}"""
    values = np.random.default_rng(0).standard_normal(64, np.float32) - 1
    values[3] = np.nan
    expected = np.repeat(wanted(values.reshape(-1, lanes), 1), lanes)
    assert run(Program(ptx, Memory()), "k", values, block=64).ending == "finished"
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("instruction", "wanted"),
    [
        ("fma.rn.f32.bf16 %v, %a, %a, %v;", 1002.25),
        ("fma.rn.f32.f16 %v, %a, %a, %v;", 1000 + 1.9375**2),
        ("add.f32.bf16 %v, %a, %v;", 1001.5),
        ("sub.rn.f32.f16 %v, %a, %v;", 1.9375 - 1000),
        ("mul.f32.bf16 %v, %a, %v;", None),
    ],
)
def test_arithmetic_of_mixed_precision(instruction, wanted):
    ptx = f"""{HEADER}.entry k(.param .u64 x) {{
        .reg .u64 %p; .reg .b16 %a; .reg .f32 %v;
        ld.param.u64 %p, [x]; ld.global.f32 %v, [%p]; mov.b16 %a, 0x3FC0; {instruction} st.global.f32 [%p], %v; ret; }}"""
    values = np.array([1000], np.float32)
    ending = run(Program(ptx, Memory()), "k", values).ending
    assert (ending, values[0]) == (("finished", wanted) if wanted else ("unsupported", 1000))


def test_registers_share_their_place_in_a_frame_only_when_never_live_together():
    """Each of 200 values outlives one barrier. Another is read only in the loop's next trip, after them all."""
    steps = "".join(f"add.u32 %v{n + 1}, %v{n}, 1; bar.sync 0; " for n in range(200))
    ptx = f"""{HEADER}.entry k(.param .u64 x) {{
        .reg .u64 %p; .reg .u32 %v<201>, %kept, %sum; .reg .pred %q;
        ld.param.u64 %p, [x]; mov.u32 %sum, %tid.x; add.u32 %kept, %sum, 7;
        again: add.u32 %v0, %sum, %kept; {steps}
        mov.u32 %sum, %v200; setp.lt.u32 %q, %sum, 600; @%q bra again;
        st.global.u32 [%p], %sum; ret; }}"""
    program, total = Program(ptx, Memory()), np.zeros(1, np.uint32)
    run(program, "k", total)
    assert total[0] == 3 * 207
    assert program.compiled(program.variant("k", lockstep=False, coverage=False))[0].frame_size < 64
