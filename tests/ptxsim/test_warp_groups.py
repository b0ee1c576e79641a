"""`wgmma` on operands that are laid out by hand, in the core matrices of the PTX manual."""

import struct

import numpy as np
import pytest

from validator.ptxsim import matrices
from validator.ptxsim.launch import launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

PTX = """.version 8.0
.target sm_90a
.address_size 64
.shared .align 128 .b8 tiles[4096];
.visible .entry product(.param .u64 given, .param .u64 sums) {{
    .reg .b32 %r<9>; .reg .b64 %d<8>; .reg .f32 %f<{count}>;
    ld.param.u64 %d0, [given]; ld.param.u64 %d1, [sums];
    mov.u32 %r0, %tid.x; mov.u32 %r1, tiles;
    mad.wide.u32 %d0, %r0, 32, %d0; mad.lo.u32 %r2, %r0, 32, %r1; mad.wide.u32 %d1, %r0, {bytes}, %d1;
    ld.global.v4.b32 {{%r3, %r4, %r5, %r6}}, [%d0]; st.shared.v4.b32 [%r2], {{%r3, %r4, %r5, %r6}};
    ld.global.v4.b32 {{%r3, %r4, %r5, %r6}}, [%d0+16]; st.shared.v4.b32 [%r2+16], {{%r3, %r4, %r5, %r6}};
    fence.proxy.async; bar.sync 0;
    bfe.u32 %r1, %r1, 4, 14; cvt.u64.u32 %d2, %r1; or.b64 %d2, %d2, {steps}; add.u64 %d3, %d2, 128;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16 {{{registers}}}, %d2, %d3, 0, 1, 1, {a}, {b};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    {stores}
    ret;
}}"""
STEPS = (128 >> 4) << 16 | (256 >> 4) << 32  # from one core matrix to the next: along k, and along the rows


def in_core_matrices(rows, transposed):
    cores = rows.reshape(-1, 8, 2, 8).transpose(0, 2, 1, 3)
    return np.ascontiguousarray(cores.swapaxes(2, 3) if transposed else cores).reshape(-1)


@pytest.mark.parametrize(("n", "a", "b"), [(8, 0, 1), (24, 1, 0), (24, 0, 1), (32, 0, 0), (48, 1, 1)])
def test_a_product_of_any_width_with_operands_that_lie_either_way(n, a, b):
    draw, count = np.random.default_rng(n), n // 2
    left, right = (draw.integers(-9, 9, (rows, 16)).astype(np.float16) for rows in (64, n))
    given, sums = np.zeros(2048, np.float16), np.zeros((4, 32, count), np.float32)
    given[:1024], given[1024 : 1024 + 16 * n] = in_core_matrices(left, a), in_core_matrices(right, b)
    registers = ", ".join(f"%f{i}" for i in range(count))
    stores = " ".join(f"st.global.f32 [%d1+{4 * i}], %f{i};" for i in range(count))
    ptx = PTX.format(n=n, a=a, b=b, count=count, bytes=4 * count, steps=STEPS, registers=registers, stores=stores)
    memory = Memory()
    program = Program(ptx, memory)
    addresses = [memory.map(array.reshape(-1).view(np.uint8), "").address for array in (given, sums)]
    result = launch(program, "product", Shape.of(1, 128, 0, None), struct.pack("2Q", *addresses))
    assert (result.ending, result.faults) == ("finished", [])
    wanted = (left.astype(np.float32) @ right.T.astype(np.float32)).reshape(4, -1)
    assert np.array_equal(sums, wanted[:, matrices.places("c", 16, n, 32)])
