import numpy as np
import pytest
from harness import HEADER, run

from validator.ptxsim.jit.stored import STORED
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

# Each thread keeps a running hash across a barrier, and adds it to its own cell.
PTX = f"""{HEADER}.entry k(.param .u64 cells, .param .u32 trips) {{
    .reg .u64 %p; .reg .u32 %n, %x; .reg .pred %more;
    ld.param.u64 %p, [cells]; ld.param.u32 %n, [trips]; mov.u32 %x, %tid.x; mad.wide.u32 %p, %x, 4, %p;
again:
    {"mad.lo.u32 %x, %x, 3, STEP;" * 500}
    bar.sync 0; sub.u32 %n, %n, 1; setp.ne.u32 %more, %n, 0; @%more bra again;
    st.global.u32 [%p], %x; ret; }}"""


@pytest.mark.parametrize(("trips", "optimised"), [(2, False), (3000, True)])
def test_a_long_launch_changes_to_optimised_code_on_its_way(trips, optimised):
    program, cells = Program(PTX.replace("STEP", str(trips)), Memory()), np.zeros(64, np.uint32)
    assert run(program, "k", cells, trips, block=64).ending == "finished"
    power = pow(3, 500 * trips, 2**33)
    assert cells.tolist() == [(n * power + trips * (power - 1) // 2) % 2**32 for n in range(64)]
    variant = program.variant("k", lockstep=False, coverage=False)
    assert (variant.unoptimised.digest in STORED, variant.digest in STORED) == (True, optimised)
