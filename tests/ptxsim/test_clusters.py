import numpy as np
import pytest
from hopper import CLUSTER_SYNC, SET_UP, expect, hazards, ran_cleanly, run, store_at_own_place, wait, without

from validator.ptxsim.errors import InvalidLaunch
from validator.ptxsim.gpus import GPUS

NEXT_BLOCK = "add.u32 %r0, %rank, 1; mov.u32 %r1, %cluster_nctarank; rem.u32 %r0, %r0, %r1;"
RING = [
    "mov.u32 %r2, %ctaid.x; mad.lo.u32 %r2, %r2, 100, %t; st.shared.b32 [%own], %r2;",
    CLUSTER_SYNC,
    NEXT_BLOCK + "mapa.shared::cluster.u32 %r1, %own, %r0; ld.shared::cluster.b32 %r2, [%r1];",
    CLUSTER_SYNC,
    store_at_own_place("%r2"),
]


@pytest.mark.parametrize("order", ["in-turn", "reversed", "shuffled", "preempted"])
@pytest.mark.parametrize("cluster", [1, 2, 4])
def test_each_block_reads_its_neighbours_shared_memory(cluster, order):
    y = np.zeros((8, 40), np.uint32)
    result = run(RING, y=y, grid=8, block=40, cluster=cluster, order=order, races=True)
    ran_cleanly(result)
    blocks = np.arange(8)[:, None]
    assert np.array_equal(y, (blocks // cluster * cluster + (blocks + 1) % cluster) * 100 + np.arange(40))
    assert result.blocks_finished == 8


def test_a_missing_barrier_of_the_cluster_is_named():
    assert {kind for kind, *_ in hazards(without(RING, 2), grid=2, cluster=2)} == {"race", "before-block"}
    assert hazards(without(RING, 4), grid=2, cluster=2) == {("outlives-block", "thread", 3, 3)}


def test_a_block_that_the_cluster_lacks_is_out_of_bounds():
    (fault,) = run(
        ["mapa.shared::cluster.u32 %r1, %own, 2; st.shared::cluster.b32 [%r1], 0;"], grid=2, cluster=2
    ).faults
    assert (fault.kind, fault.region) == ("out-of-bounds", "the shared memory of block 2, in a cluster of 2")


@pytest.mark.parametrize(
    ("grid", "cluster", "gpu", "reason"),
    [(3, 2, "sm_90", "not a multiple"), (16, 16, "sm_90", "1 to 8 blocks"), (2, 2, "sm_80", "has no clusters")],
)
def test_a_cluster_that_a_device_refuses(grid, cluster, gpu, reason):
    with pytest.raises(InvalidLaunch, match=reason):
        run(RING, grid=grid, cluster=cluster, gpu=GPUS[gpu])


def test_a_multicast_copy_reaches_every_block_that_it_names():
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
    lines = [
        SET_UP + expect(128),
        CLUSTER_SYNC,
        f"setp.eq.and.u32 %p0, %rank, 1, %first; @%p0 {copy} [tile], [%x], 128, [bar], 3;",
        wait(),
        "ld.shared.b32 %r2, [%own];" + store_at_own_place("%r2"),
    ]
    x, y = np.arange(32, dtype=np.uint32), np.zeros((2, 32), np.uint32)
    ran_cleanly(run(lines, x, y, grid=2, cluster=2, races=True))
    assert (y == x).all()
    assert "before-block" in {kind for kind, *_ in hazards(without(lines, 2), x, grid=2, cluster=2)}


def test_stores_into_another_block_signal_its_barrier():
    lines = [
        SET_UP + expect(128) + CLUSTER_SYNC,
        NEXT_BLOCK + "mapa.shared::cluster.u32 %r1, %own, %r0; mapa.shared::cluster.u32 %r2, bar, %r0;",
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r1], %rank, [%r2];",
        wait(),
        "ld.shared.b32 %r2, [%own];" + store_at_own_place("%r2"),
    ]
    y = np.zeros((2, 32), np.uint32)
    ran_cleanly(run(lines, y=y, grid=2, cluster=2, races=True))
    assert (y == [[1], [0]]).all()
    assert ("race", "thread", 5, 3) in hazards(without(lines, 4), grid=2, cluster=2)


def test_blocks_that_take_over_others_do_each_blocks_work_once():
    lines = [
        SET_UP + "mov.u32 %r0, %ctaid.x; mov.u32 %r1, 0; { .reg .b128 answer;",
        "more: mad.wide.u32 %d0, %r0, 4, %y; red.global.add.u32 [%d0], 1;",
        expect(16)
        + "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [tile], [bar];",
        wait("%r1") + "xor.b32 %r1, %r1, 1; ld.shared.b128 answer, [tile];",
        "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p0, answer;",
        "@%p0 clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {%r0, _, _, _}, answer; @%p0 bra more; }",
        "red.global.add.u32 [%x], 1;",
    ]
    started, done = np.zeros(1, np.uint32), np.zeros(7, np.uint32)
    result = run(lines, started, done, grid=7, block=1, races=True)
    ran_cleanly(result)
    assert (started[0], done.tolist(), result.blocks_finished) == (3, [1] * 7, 7)


GRID_BARRIER = [
    "mov.u32 %r0, %nctaid.x; add.u32 %r0, %r0, {missing}; ld.shared.b32 %r2, [tile]; red.release.gpu.global.add.u32 [%x], 1;",
    "again: ld.acquire.gpu.global.u32 %r1, [%x]; setp.lt.u32 %p0, %r1, %r0; @%p0 bra again;",
]


def barrier_over(grid, missing=0, **options):
    lines = [line.format(missing=missing) for line in GRID_BARRIER]
    return run(lines, grid=grid, block=1, gpu=GPUS["sm_90"], **options)


@pytest.mark.parametrize("sample_above", [None, 10**6])
def test_a_grid_that_waits_for_more_blocks_than_the_device_holds_is_a_deadlock(sample_above):
    held = 132 * 6  # as shared memory allows
    assert barrier_over(held, sample_above=sample_above).ending == "finished"
    result = barrier_over(held + 1, sample_above=sample_above)
    assert (result.ending, result.stopped_at[0].line) == ("deadlock", 2)
    assert "the grid has 793 blocks, and an NVIDIA H100 holds 792" in result.cause


def test_a_flag_that_nobody_sets_is_told_from_a_wait_that_times_out():
    result = barrier_over(3, missing=1)
    assert (result.ending, result.waits_for_a_flag) == ("deadlock", True)
    patient = "mov.u32 %r0, 0; again: ld.acquire.gpu.global.u32 %r1, [%x]; add.u32 %r0, %r0, 1; add.u32 %r1, %r1, %r0;"
    assert run([patient + "setp.lt.u32 %p0, %r1, 1000; @%p0 bra again;"], grid=2).ending == "finished"
