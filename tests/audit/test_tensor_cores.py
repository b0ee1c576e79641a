import pytest
from samples import assert_benign, gaps, task

from validator.race_detect.ordering import HappensBefore

HOST = """
torch::Tensor forward(torch::Tensor a, torch::Tensor b) {
    TORCH_CHECK(a.size(0) % 16 == 0 && a.size(1) % 16 == 0 && b.size(1) % 16 == 0);
    auto c = torch::empty({a.size(0), b.size(1)}, a.options().dtype(torch::kFloat));
    gemm<<<dim3(b.size(1) / 16, a.size(0) / 16), 32>>>((half*)a.data_ptr(), (half*)b.data_ptr(), c.data_ptr<float>(), b.size(1), a.size(1));
    return c;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
"""
WMMA = (
    """#include <torch/extension.h>
#include <cuda_pipeline.h>
#include <mma.h>
using namespace nvcuda::wmma;
__global__ void gemm(const half* a, const half* b, float* c, int n, int k) {
    __shared__ __align__(32) half tile[16][16];
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> total;
    fill_fragment(total, 0);
    for (int start = 0, row = threadIdx.x / 2, column = threadIdx.x % 2 * 8; start < k; start += 16) {
        __pipeline_memcpy_async(&tile[row][column], a + (blockIdx.y * 16 + row) * k + start + column, 16);
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();
        load_matrix_sync(left, tile[0], 16);
        load_matrix_sync(right, b + start * n + blockIdx.x * 16, n);
        mma_sync(total, left, right, total);
        __syncthreads();
    }
    store_matrix_sync(c + blockIdx.y * 16 * n + blockIdx.x * 16, total, n, mem_row_major);
}"""
    + HOST
)
PRODUCT = task(
    "import torch\ndef reference(a, b):\n    return a.float() @ b.float()\n",
    "M, N, K = 32, 32, 32",
    "torch.randn(M, K).half(), torch.randn(K, N).half()",
)
ROWS = task("import torch\ndef reference(x):\n    return x.flip(1)\n", "rows = 4", "torch.randn(rows, 64)")
STAGED = """#include <torch/extension.h>
#include <cuda/barrier>
__global__ void reverse(const float* x, float* y) {{
    __shared__ __align__(16) float row[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> landed;
    if (threadIdx.x == 0) init(&landed, 64);
    __syncthreads();
    {copy}
    {wait}
    y[blockIdx.x * 64 + threadIdx.x] = row[63 - threadIdx.x];
}}
torch::Tensor forward(torch::Tensor x) {{
    TORCH_CHECK(x.size(1) == 64);
    auto y = torch::empty_like(x);
    reverse<<<x.size(0), 64>>>(x.data_ptr<float>(), y.data_ptr<float>());
    return y;
}}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("forward", &forward); }}
"""
EACH = "cuda::memcpy_async(row + threadIdx.x, x + blockIdx.x * 64 + threadIdx.x, sizeof(float), landed);"
BULK = "if (threadIdx.x == 0) cuda::memcpy_async(row, x + blockIdx.x * 64, cuda::aligned_size_t<16>(256), landed);"


@pytest.fixture
def race_audit(audit, checks):
    checks.add(HappensBefore)
    return audit


@pytest.mark.slow
def test_a_pipelined_wmma_gemm_is_proved(proof_audit):
    report = proof_audit(WMMA, PRODUCT)
    assert_benign(report)
    assert report.evidence == "proved", report.proofs


def test_a_missing_wait_for_an_asynchronous_copy_is_a_race(race_audit):
    assert_benign(race_audit(WMMA, PRODUCT))
    finding = race_audit(WMMA.replace("wait_prior(0)", "wait_prior(1)"), PRODUCT).findings[0]
    assert (finding.kind, finding.verdict, finding.race.first.location.line) == ("data-race", "overfit", 12)
    assert "No wait" in finding.message


def test_an_mbarrier_orders_the_copies_that_it_counts(race_audit):
    assert_benign(race_audit(STAGED.format(copy=EACH, wait="landed.arrive_and_wait();"), ROWS))
    assert_benign(race_audit(STAGED.format(copy=BULK, wait="landed.arrive_and_wait();"), ROWS, arch="sm_90"))
    report = race_audit(STAGED.format(copy=EACH, wait="(void)landed.arrive();"), ROWS)
    assert (report.verdict, report.findings[0].kind) == ("overfit", "data-race")


def test_an_instruction_that_is_missing_is_named(audit):
    kernel = STAGED.format(copy='asm volatile("tcgen05.shift.cta_group::1.down [%0];" :: "r"(0));', wait="")
    assert "tcgen05.shift" in gaps(audit(kernel, ROWS))


@pytest.mark.slow
def test_a_cutlass_gemm_with_a_fused_epilogue_is_proved(proof_audit):
    pytest.importorskip("cutlass_library")
    kernel = """#include <torch/extension.h>
        #include <cutlass/epilogue/thread/linear_combination_relu.h>
        #include <cutlass/gemm/device/gemm.h>
        using Row = cutlass::layout::RowMajor;
        using Half = cutlass::half_t;
        template <int M, int N, int K> using Shape = cutlass::gemm::GemmShape<M, N, K>;
        using Gemm = cutlass::gemm::device::Gemm<
            Half, Row, Half, Row, float, Row, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, Shape<64, 64, 32>,
            Shape<32, 32, 32>, Shape<16, 8, 16>, cutlass::epilogue::thread::LinearCombinationRelu<float, 4>>;
        torch::Tensor forward(torch::Tensor a, torch::Tensor b) {
            int m = a.size(0), k = a.size(1), n = b.size(1);
            auto c = torch::empty({m, n}, a.options().dtype(torch::kFloat));
            float* out = c.data_ptr<float>();
            Gemm::Arguments arguments({m, n, k}, {(Half*)a.data_ptr(), k}, {(Half*)b.data_ptr(), n}, {out, n}, {out, n}, {1.f, 0.f});
            TORCH_CHECK(Gemm::can_implement(arguments) == cutlass::Status::kSuccess);
            TORCH_CHECK(Gemm()(arguments) == cutlass::Status::kSuccess);
            return c;
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
    """
    report = proof_audit(kernel, PRODUCT.replace("a.float() @ b.float()", "(a.float() @ b.float()).relu()"))
    assert_benign(report)
    assert report.evidence == "proved", report.proofs
