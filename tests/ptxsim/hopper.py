"""Short kernels for Hopper and Blackwell, written as PTX."""

import struct

import numpy as np

from validator.ptxsim.launch import Options, launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.lowering import tensor_maps
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

# %x and %y point at the two arrays, %map at a tensor map, and %own at this thread's word of the tile.
_KERNEL = """.version 8.7
.target sm_{target}a
.address_size 64
.file 1 "kernel.cu"
.shared .align 1024 .b8 tile[32768];
.shared .align 8 .b8 bar[64];
.visible .entry k(.param .u64 x, .param .u64 y, .param .u64 map) {{
    .reg .b32 %t, %rank, %own, %r<64>; .reg .b64 %x, %y, %map, %d<16>; .reg .b16 %h<4>; .reg .pred %first, %p<4>;
    ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u64 %map, [map];
    mov.u32 %t, %tid.x; mov.u32 %rank, %cluster_ctarank; setp.eq.u32 %first, %t, 0;
    mov.u32 %own, tile; mad.lo.u32 %own, %t, 4, %own;
    {body}
    ret;
}}"""
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
SET_UP = "@%first mbarrier.init.shared.b64 [bar], 1; bar.sync 0;"
F16, F32 = 6, 7  # as the driver numbers them


def wait(parity=0, barrier="bar"):
    return f"{{ again: mbarrier.try_wait.parity.shared.b64 %p3, [{barrier}], {parity}; @!%p3 bra again; }}"


def expect(size):
    return f"@%first mbarrier.arrive.expect_tx.shared.b64 _, [bar], {size};"


def store_at_own_place(register):
    place = "mov.u32 %r62, %ctaid.x; mov.u32 %r63, %ntid.x; mad.lo.u32 %r63, %r62, %r63, %t;"
    return f"{place} mad.wide.u32 %d15, %r63, 4, %y; st.global.b32 [%d15], {register};"


def program_of(lines, target=100):
    """Each of the lines has its own number, from 1."""
    body = "\n".join(f".loc 1 {number} 0\n{line}" for number, line in enumerate(lines, 1))
    return Program(_KERNEL.format(body=body, target=target), Memory())


def run(lines, x=None, y=None, *, grid=1, block=32, cluster=1, target=100, tensor=None, **options):
    """`tensor` is which of the arrays the map describes, and the rest of `tensor_maps.encoded`."""
    program = program_of(lines, target)
    arrays = [np.zeros(1024, np.uint32) if array is None else array for array in (x, y)]
    addresses = [program.memory.map(array.reshape(-1).view(np.uint8), "an array").address for array in arrays]
    encoded = tensor_maps.encoded(addresses[tensor[0]], *tensor[1:]) if tensor else bytes(128)
    addresses.append(program.memory.map(np.frombuffer(encoded, np.uint8).copy(), "the map").address)
    shape = Shape((grid, 1, 1), (block, 1, 1), cluster=(cluster, 1, 1))
    return launch(program, "k", shape, struct.pack("3Q", *addresses), Options(**options))


def ran_cleanly(result):
    assert (result.ending, result.detail, result.faults, result.conflicts) == ("finished", "", [], [])


def hazards(lines, *arrays, **settings):
    """Each as its kind, who made the first access, and the two lines."""
    result = run(lines, *arrays, races=True, **settings)
    assert result.ending == "finished", result
    return {(c.hazard, c.first.agent, c.first.lines[0].line, c.second.lines[0].line) for c in result.conflicts}


def without(lines, number):
    return [line * (place != number) for place, line in enumerate(lines, 1)]
