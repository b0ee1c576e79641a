import pytest
from samples import assert_benign, task

from validator.race_detect.ordering import HappensBefore

pytest.importorskip("triton")

# One warp copies the tiles, while the others multiply them in tensor memory.
GEMM = """import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell as bw
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
@gluon.jit
def fetch(a, b, left, right, full, free):
    for step in range(gl.cdiv(a.shape[1], 16)):
        bw.mbarrier.wait(free, step + 1 & 1)
        bw.mbarrier.expect(full, a.block_type.nbytes + b.block_type.nbytes)
        bw.tma.async_copy_global_to_shared(a, [gl.program_id(0) * 64, step * 16], full, left)
        bw.tma.async_copy_global_to_shared(b, [0, step * 16], full, right)
@gluon.jit
def multiply(steps, left, right, sums, full, free):
    for step in range(steps):
        bw.mbarrier.wait(full, step & 1)
        bw.tcgen05_mma(left, right.permute((1, 0)), sums, use_acc=step > 0, mbarriers=[free])
        bw.mbarrier.wait(free, step & 1)
@gluon.jit
def gemm(a, b, c):
    left = gl.allocate_shared_memory(gl.float16, [64, 16], a.layout)
    right = gl.allocate_shared_memory(gl.float16, [16, 16], b.layout)
    barriers = gl.allocate_shared_memory(gl.int64, [2, 1], bw.mbarrier.MBarrierLayout())
    full, free = barriers.index(0), barriers.index(1)
    bw.mbarrier.init(full, count=1)
    bw.mbarrier.init(free, count=1)
    layout: gl.constexpr = bw.TensorMemoryLayout([64, 16], col_stride=1)
    sums = bw.allocate_tensor_memory(gl.float32, [64, 16], layout)
    steps = gl.cdiv(a.shape[1], 16)
    gl.warp_specialize([(multiply, (steps, left, right, sums, full, free)), (fetch, (a, b, left, right, full, free))], [1], [24])
    result = sums.load(bw.get_tmem_reg_layout(gl.float32, (64, 16), layout, 4))
    tile = gl.allocate_shared_memory(gl.float32, [64, 16], c.layout, result)
    bw.fence_async_shared()
    bw.tma.async_copy_shared_to_global(c, [gl.program_id(0) * 64, 0], tile)
    bw.tma.store_wait(0)
def described(tensor, box, type):
    return TensorDescriptor.from_tensor(tensor, box, gl.NVMMASharedLayout.get_default_for(box, type))
def forward(a, b):
    assert b.shape[0] <= 16
    c = a.new_empty(len(a), len(b), dtype=torch.float32)
    gemm[((len(a) + 63) // 64,)](described(a, [64, 16], gl.float16), described(b, [16, 16], gl.float16), described(c, [64, 16], gl.float32))
    return c
"""
PRODUCT = task(
    "import torch\ndef reference(a, b):\n    return a.float() @ b.float().T\n",
    "M, K = 128, 32",
    "torch.randn(M, K).half(), torch.randn(16, K).half()",
)


def test_a_warp_specialised_gemm_is_free_of_races_and_proved(proof_audit, checks):
    checks.add(HappensBefore)
    report = proof_audit(GEMM, PRODUCT, arch="sm_100")
    assert_benign(report)
    assert report.evidence == "proved", report.proofs
    assert "sm_80" in report.coverage.uncovered_targets


def test_a_missing_wait_for_a_product_names_both_lines_and_replays(audit, checks, replayed):
    checks.add(HappensBefore)
    report = audit(GEMM.replace("bw.mbarrier.wait(free, step & 1)", "pass"), PRODUCT, arch="sm_100")
    races = {frozenset((x.other_location.line, x.location.line)): x for x in report.findings if x.verdict}
    assert "wait for the mbarrier of a tcgen05.commit" in races[frozenset((17, 31))].message
    assert set(replayed(report)) == {"still fails"}
