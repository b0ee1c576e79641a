"""`tcgen05`, on operands that are laid out by hand as the PTX manual draws them."""

import numpy as np
import pytest
from hopper import CLUSTER_SYNC, SET_UP, expect, hazards, ran_cleanly, run, wait, without

from validator.ptxsim import matrices

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
STEPS = (128 >> 4) << 16 | (256 >> 4) << 32  # from one core matrix to the next: along k, and along the rows
RIGHT, SCALES, BYTES = 4096, 8192, 9216  # where B and the scales start in the tile, and how much is copied there


def in_core_matrices(rows):
    return rows.view(np.uint8).reshape(-1, 8, 2, 16).transpose(0, 2, 1, 3).reshape(-1)


def tile_of(left, right, scales=()):
    tile = np.zeros(BYTES, np.uint8)
    for start, data in ((0, in_core_matrices(left)), (RIGHT, in_core_matrices(right)), (SCALES, scales)):
        tile[start : start + len(data)] = data
    return tile


def kernel(product, blocks=1):
    """Each thread stores the first 16 columns of its lane."""
    group, sums = f"cta_group::{blocks}", ", ".join(f"%r{16 + n}" for n in range(16))
    stores = " ".join(f"st.global.b32 [%d3+{4 * n}], %r{16 + n};" for n in range(16))
    multicast = ".multicast::cluster.b64 [bar+8], 3" if blocks == 2 else ".b64 [bar+8]"
    return [
        f"setp.lt.u32 %p0, %t, 32; @%p0 tcgen05.alloc.{group}.sync.aligned.shared::cta.b32 [bar+16], 32;",
        f"@%first mbarrier.init.shared.b64 [bar+8], 1; {SET_UP} ld.shared.b32 %r0, [bar+16]; {expect(BYTES)}",
        f"mad.wide.u32 %d0, %rank, {BYTES}, %x; setp.eq.and.u32 %p1, %rank, 0, %first;"
        f"@%first cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%d0], {BYTES}, [bar];",
        wait() + CLUSTER_SYNC,
        f"mov.u32 %r1, tile; bfe.u32 %r1, %r1, 4, 14; cvt.u64.u32 %d1, %r1; or.b64 %d1, %d1, {STEPS | 1 << 46};"
        f"add.u64 %d2, %d1, {RIGHT >> 4}; {product}",
        f"@%p1 tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster{multicast};",
        wait(0, "bar+8"),
        f"tcgen05.ld.sync.aligned.32x32b.x16.b32 {{{sums}}}, [%r0];",
        f"mad.lo.u32 %r2, %rank, 128, %t; mad.wide.u32 %d3, %r2, 64, %y; {stores}",
        "bar.sync 0;",
        f"@%p0 tcgen05.dealloc.{group}.sync.aligned.b32 %r0, 32;",
    ]


def half_product(m, n, blocks=1):
    descriptor = 1 << 4 | n >> 3 << 17 | m >> 4 << 24
    return " ".join(
        f"@%p1 tcgen05.mma.cta_group::{blocks}.kind::f16 [%r0], %d1, %d2, {descriptor}, {adds};" for adds in (0, 1)
    )


def operands(m, n):
    draw = np.random.default_rng(m + n)
    left, right = (draw.integers(-9, 9, (rows, 16)).astype(np.float16) for rows in (m, n))
    return left, right, 2 * left.astype(np.float32) @ right.T.astype(np.float32)


@pytest.mark.parametrize("options", [{"races": True}, {"delays_units": True}], ids=str)
@pytest.mark.parametrize("blocks", [1, 2])
def test_each_row_of_a_product_lies_in_one_lane(blocks, options):
    (left, right, wanted), y = operands(128 * blocks, 16), np.zeros((128 * blocks, 16), np.float32)
    x = np.stack(list(map(tile_of, np.split(left, blocks), np.split(right, blocks))))
    lines = kernel(half_product(128 * blocks, 16, blocks), blocks)
    ran_cleanly(run(lines, x, y, grid=blocks, cluster=blocks, block=128, **options))
    assert np.array_equal(y, wanted)


def test_a_product_of_64_rows_fills_half_of_each_warps_lanes():
    (left, right, wanted), y = operands(64, 16), np.zeros((4, 32, 16), np.float32)
    run(kernel(half_product(64, 16)), tile_of(left, right), y, block=128)
    assert np.array_equal(y[:, :16].reshape(64, 16), wanted)


@pytest.mark.parametrize(
    ("line", "hazard"),
    [(4, ("race", "copy_in", 3, 5)), (7, ("race", "tensor_load", 8, 5)), (10, ("race", "thread", 11, 8))],
)
def test_each_missing_wait_is_found(line, hazard):
    x, y = tile_of(*operands(128, 16)[:2]), np.zeros((128, 16), np.float32)
    assert hazard in hazards(without(kernel(half_product(128, 16)), line), x, y, block=128)


@pytest.mark.parametrize(
    ("lines", "ending", "words"),
    [
        (without(kernel(half_product(128, 16)), 11), "trap", "has not been freed"),
        (kernel(half_product(128, 64)), "trap", "not allocated"),
        (kernel(half_product(32, 16)), "trap", "not valid"),
        (without(kernel(half_product(128, 16)), 6), "deadlock", "thread (0, 0, 0)"),
        (kernel("tcgen05.shift.cta_group::1.down [%r0];"), "unsupported", "tcgen05.shift"),
    ],
)
def test_misuse_stops_the_launch(lines, ending, words):
    result = run(lines, np.zeros(BYTES, np.uint8), np.zeros((128, 16), np.float32), block=128)
    assert (result.ending, words in result.detail + result.cause) == (ending, True)


def fp4_operands(m, n):
    """Each has its codes, its scales' exponents, and the values that those stand for."""
    draw = np.random.default_rng(4)
    sides = [(draw.integers(0, 16, (rows, 64)), draw.integers(125, 130, (rows, 2))) for rows in (m, n)]
    return [(codes, scales, FP4[codes] * np.repeat(2.0 ** (scales - 127), 32, axis=1)) for codes, scales in sides]


def test_fp4_operands_are_scaled_by_blocks():
    sides, y = fp4_operands(128, 16), np.zeros((128, 16), np.float32)
    scales = np.zeros((32, 8, 4), np.uint8)  # by lane and column: A's in the first four, and B's in the fifth
    scales[:, :4, 2:] = sides[0][1].reshape(4, 32, 2).transpose(1, 0, 2)
    scales[:16, 4, :2] = sides[1][1]
    packed = [(codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8) for codes, _, _ in sides]
    descriptor = 1 << 7 | 1 << 10 | 16 >> 3 << 17 | 1 << 23 | 128 >> 4 << 24 | 2 << 29
    copies = " ".join(
        f"add.u64 %d4, %d1, {SCALES + 128 * side >> 4}; @%p1 tcgen05.cp.cta_group::1.32x128b.warpx4 [%r0+{16 + 4 * side}], %d4;"
        for side in (0, 1)
    )
    product = (
        f"@%p1 tcgen05.mma.cta_group::1.kind::mxf4.block_scale [%r0], %d1, %d2, {descriptor}, [%r0+16], [%r0+20], 0;"
    )
    x = tile_of(*packed, in_core_matrices(scales.reshape(32, 32)))
    ran_cleanly(run(kernel(copies + product), x, y, block=128, races=True))
    assert np.array_equal(y, sides[0][2] @ sides[1][2].T)


def test_a_warps_product_of_scaled_fp4():
    (a, a_scales, left), (b, b_scales, right) = fp4_operands(16, 8)
    x, y = np.zeros((32, 8), np.uint32), np.zeros((32, 4), np.float32)
    held = np.hstack([a.reshape(-1)[matrices.places("a", 16, 64, 4)], b.T.reshape(-1)[matrices.places("b", 64, 8, 4)]])
    x[:, :6] = (held.reshape(32, 6, 8) << 4 * np.arange(8)).sum(axis=2)
    x[2::4, 6], x[3::4, 6] = (a_scales @ [1, 256]).reshape(2, 8)
    x[1::4, 7] = b_scales @ [1, 256] << 16
    lines = [
        "mad.wide.u32 %d0, %t, 32, %x; ld.global.v8.b32 {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}, [%d0];",
        "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0 {%r8, %r9, %r10, %r11},"
        "{%r0, %r1, %r2, %r3}, {%r4, %r5}, {0, 0, 0, 0}, %r6, {0, 1}, %r7, {2, 1};",
        "mad.wide.u32 %d0, %t, 16, %y; st.global.v4.b32 [%d0], {%r8, %r9, %r10, %r11};",
    ]
    ran_cleanly(run(lines, x, y, target=120))
    assert np.array_equal(y, (left @ right.T).reshape(-1)[matrices.places("c", 16, 8, 32)])


def test_conversions_to_fp4_and_to_a_scale_round_as_the_manual_says():
    x = np.array([0.25, 0.26, 0.75, 1.25, 2.5, 5, 5.1, 100, -3.5, np.nan], np.float32)
    y = np.zeros((len(x), 2), np.uint32)
    lines = [
        "mad.wide.u32 %d0, %t, 4, %x; ld.global.b32 %r0, [%d0]; mad.wide.u32 %d1, %t, 8, %y;",
        "{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %r0, 0f3F800000; cvt.rn.f16x2.e2m1x2 %r1, pair; }",
        "cvt.rp.satfinite.ue8m0x2.f32 %h0, %r0, 0f3F800000; cvt.rn.bf16x2.ue8m0x2 %r2, %h0;",
        "st.global.v2.b32 [%d1], {%r1, %r2};",
    ]
    ran_cleanly(run(lines, x, y, block=len(x)))
    assert y.view(np.float16)[:, :2].tolist() == [[1, n] for n in (0, 0.5, 1, 1, 2, 4, 6, 6, -4, 6)]
    scales = (y[:, 1] & 0xFFFF0000).view(np.float32)
    assert np.array_equal(scales, [0.25, 0.5, 1, 2, 4, 8, 8, 128, 4, np.nan], equal_nan=True)
