import numpy as np
import pytest
from hopper import F16, F32, SET_UP, expect, hazards, ran_cleanly, run, store_at_own_place, wait, without

COPY_IN = "@%first cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile+{0}], [%x+{0}], 64, [bar];"
LOAD = [
    SET_UP,
    expect(128),
    COPY_IN.format(0),
    COPY_IN.format(64),
    wait(),
    "ld.shared.b32 %r0, [%own];" + store_at_own_place("%r0"),
]
STORE = [
    "st.shared.b32 [%own], %t;",
    "fence.proxy.async;",
    "bar.sync 0;",
    "@%first cp.async.bulk.global.shared::cta.bulk_group [%y], [tile], 128; cp.async.bulk.commit_group;",
    "cp.async.bulk.wait_group.read 0;",
    "bar.sync 0;",
    "st.shared.b32 [%own], 99;",
]
NUMBERS = np.arange(32, dtype=np.uint32)


def changed(lines, old, new):
    return [line.replace(old, new) for line in lines]


@pytest.mark.parametrize("options", [{"races": True}, {"delays_units": True}, {"order": "preempted"}], ids=str)
@pytest.mark.parametrize("lines", [LOAD, STORE], ids=["load", "store"])
def test_a_copy_that_is_awaited_is_right_under_any_schedule(lines, options):
    y = np.zeros(32, np.uint32)
    ran_cleanly(run(lines, NUMBERS.copy(), y, **options))
    assert (y == NUMBERS).all()


@pytest.mark.parametrize(
    ("lines", "hazard"),
    [
        (without(LOAD, 5), ("race", "copy_in", 3, 6)),
        (changed(LOAD, "[bar], 0", "[bar], 1"), ("race", "copy_in", 3, 6)),
        (changed(LOAD, "[bar], 128", "[bar], 64"), ("race", "copy_in", 4, 6)),
        (LOAD[:4], ("outlives-block", "copy_in", 4, 4)),
        (without(STORE, 2), ("no-proxy-fence", "thread", 1, 4)),
        (without(STORE, 3), ("race", "copy_out_reads", 4, 1)),
        (without(STORE, 5), ("race", "copy_out_reads", 4, 7)),
        (changed(STORE, "read 0", "read 1"), ("race", "copy_out_reads", 4, 7)),
        (without(STORE, 6), ("race", "copy_out_reads", 4, 7)),
        (STORE[:4], ("outlives-block", "copy_out_reads", 4, 4)),
        ([*STORE, "ld.global.b32 %r0, [%y];"], ("race", "copy_out_writes", 4, 8)),
    ],
)
def test_each_missing_wait_is_found(lines, hazard):
    assert hazard in hazards(lines, NUMBERS.copy())


def test_the_issuer_may_fence_for_the_writers_and_wait_for_the_store_itself():
    lines = [STORE[0], STORE[2], "@%first fence.proxy.async;", *changed(STORE[3:], ".read", "")]
    assert not hazards([*lines, "ld.global.b32 %r0, [%y];"])


@pytest.mark.parametrize("lines", [without(LOAD, 5), without(STORE, 5)], ids=["load", "store"])
def test_delaying_a_copy_shows_the_wrong_result(lines):
    usual, delayed = np.zeros((2, 32), np.uint32)
    run(lines, NUMBERS.copy(), usual)
    run(lines, NUMBERS.copy(), delayed, delays_units=True)
    assert (usual == NUMBERS).all()
    assert (delayed != NUMBERS).all()


def test_too_many_bytes_hang_and_too_many_arrivals_trap():
    hung = run(changed(LOAD, "[bar], 128", "[bar], 144"))
    assert (hung.ending, hung.stopped_at[0].line, hung.waits_for_a_flag) == ("deadlock", 5, False)
    trapped = run([SET_UP, "mbarrier.arrive.shared.b64 _, [bar], 2;"])
    assert (trapped.ending, trapped.stopped_at[0].line, "no more arrivals" in trapped.cause) == ("trap", 2, True)


def test_a_wait_learns_nothing_from_arrivals_in_the_phase_that_is_still_open():
    lines = [
        "@%first mbarrier.init.shared.b64 [bar], 2; bar.sync 0;",
        "@%first st.shared.b32 [tile], 1; @%first mbarrier.arrive.shared.b64 _, [bar];",
        wait(1),
        "ld.shared.b32 %r0, [tile];",
    ]
    assert hazards(lines) == {("race", "thread", 2, 4)}


def box_in_shared_memory(x, tensor, coordinates, size, form="2d"):
    copy = f"cp.async.bulk.tensor.{form}.shared::cta.global.mbarrier::complete_tx::bytes"
    lines = [SET_UP, expect(size), f"@%first {copy} [tile], [%map, {{{coordinates}}}], [bar];", wait(), LOAD[-1]]
    y = np.zeros(256, np.uint32)
    result = run(lines, x, y, block=256, tensor=(0, *tensor))
    assert result.ending == "finished", result
    return y


@pytest.mark.parametrize("swizzle", [0, 1, 2, 3])
def test_a_box_is_swizzled_and_has_zeros_outside_the_tensor(swizzle):
    columns, x = 4 << swizzle, np.arange(1, 6 * 40 + 1, dtype=np.uint32).reshape(6, 40)
    rows = 256 // columns
    got = box_in_shared_memory(x, (F32, (38, 6), (160,), (columns, rows), swizzle, 0), "36, -1", 1024)
    wanted = np.zeros((rows, columns), np.uint32)
    wanted[1:7, :2] = x[:, 36:38]
    chunk = np.arange(64)
    assert np.array_equal(got.reshape(64, 4)[chunk ^ chunk // 8 % (1 << swizzle)], wanted.reshape(64, 4))


def test_a_box_may_gather_rows_skip_them_or_fill_with_nan():
    x = np.arange(32, dtype=np.float32).reshape(8, 4)
    gathered = box_in_shared_memory(x, (F32, (4, 8), (16,), (4, 1), 0, 1), "0, 5, 2, 9, 0", 64, "2d.tile::gather4")
    assert np.array_equal(gathered[:16].view(np.float32), [*x[5], *x[2], *[np.nan] * 4, *x[0]], equal_nan=True)
    skipping = box_in_shared_memory(x, (F32, (4, 8), (16,), (4, 5), 0, 0, (1, 2)), "0, 1", 48)
    assert np.array_equal(skipping[:12].view(np.float32), x[1:6:2].reshape(-1))


def test_a_box_may_be_added_to_a_tensor_whose_edge_cuts_it():
    y = np.ones((2, 8), np.float16)
    add = "@%first cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%map, {0, 0}], [tile];"
    lines = ["st.shared.b32 [%own], 0x40004000;", *STORE[1:3], add, "cp.async.bulk.commit_group;", STORE[4]]
    ran_cleanly(run(lines, y=y, grid=2, tensor=(1, F16, (5, 2), (16,), (8, 8), 0, 0), races=True))
    assert y.tolist() == [[5] * 5 + [1] * 3] * 2


PRODUCT = [
    "st.shared.b32 [%own], 0; fence.proxy.async; bar.sync 0;",
    "mov.u32 %r4, tile; bfe.u32 %r4, %r4, 4, 14; cvt.u64.u32 %d0, %r4; wgmma.fence.sync.aligned;",
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1, 0, 0;",
    "wgmma.commit_group.sync.aligned; mov.b32 %r5, %r0;",
    "wgmma.wait_group.sync.aligned 0;",
    "bar.sync 0; st.shared.b32 [%own], 1;",
    store_at_own_place("%r5"),
]


@pytest.mark.parametrize("lines", [without(PRODUCT, 5), changed(PRODUCT, "aligned 0", "aligned 1")])
def test_wgmma_reads_its_operands_and_fills_its_registers_until_it_is_awaited(lines):
    assert not hazards(PRODUCT, block=128, target=90)
    assert hazards(lines, block=128, target=90) == {("race", "warpgroup", 3, 6), ("early-use", "thread", 3, 7)}


def test_a_whole_warp_may_issue_one_store():
    assert not hazards(changed(STORE, "@%first ", ""))


def test_a_persistent_grid_whose_later_blocks_are_idle_runs_whole():
    lines = ["mov.u32 %r0, %ctaid.x; setp.gt.u32 %p0, %r0, 1; @%p0 exit;", *LOAD]
    busy = run(lines, grid=1).instructions
    assert run(lines, grid=148, sample_above=busy * 60).ending == "finished"
    assert run(LOAD, y=np.zeros(148 * 32, np.uint32), grid=148, sample_above=busy * 60).ending == "sampled"
