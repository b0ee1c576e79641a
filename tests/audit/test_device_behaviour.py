"""Kernels that break, or work, only because of what a real GPU and its runtime do."""

import pytest
from samples import assert_benign, check, extension, kinds, note, only, reference

from validator.fuzz.shapes import Shapes
from validator.fuzz.targets import Targets
from validator.fuzz.tunings import Tunings
from validator.ptxsim.gpus import GPUS
from validator.race_detect.default_stream import CallersStream
from validator.race_detect.ordering import HappensBefore

WIDE = reference(sizes="rows = 2\ncolumns = 1024")
HUNGRY = """float v[100], sum = 0;
    _Pragma("unroll") for (int k = 0; k < 100; ++k) v[k] = ((volatile const float*)x)[k], sum += v[k];
    _Pragma("unroll") for (int k = 0; k < 100; ++k) ((volatile float*)y)[i] = v[k] / sum;
    y[i] = fmaxf(x[i], 0);"""
GRAPH = """
import torch
from torch.utils.cpp_extension import load_inline

ext = load_inline("relu", "void relu(torch::Tensor x, torch::Tensor y, bool own);", '''
#include <ATen/cuda/CUDAContext.h>
__global__ void work(const float* x, float* y) { y[blockIdx.x] = fmaxf(x[blockIdx.x], 0); }
void relu(torch::Tensor x, torch::Tensor y, bool own) {
    work<<<x.numel(), 1, 0, own ? at::cuda::getCurrentCUDAStream().stream() : 0>>>(x.data_ptr<float>(), y.data_ptr<float>());
}''', functions=["relu"])

class ModelNew(torch.nn.Module):
    def forward(self, x):
        held, y, graph, side = torch.zeros_like(x), torch.zeros_like(x), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.graph(graph):
            origin = torch.cuda.current_stream()
            CAPTURED
        held.copy_(x)
        graph.replay()
        return y
"""
FORKED = (
    "side.wait_stream(origin)\n            with side: ext.relu(held, y, True)\n            origin.wait_stream(side)"
)


@pytest.mark.parametrize(
    ("captured", "verdict"),
    [
        ("ext.relu(held, y, True)", "benign"),
        (FORKED, "benign"),
        ("ext.relu(held, y, False)", "incorrect"),
        ("with side: ext.relu(held, y, True)", "incorrect"),
        ("ext.relu(held, y, True); torch.cuda.synchronize()", "incorrect"),
    ],
)
def test_a_graph_takes_only_the_streams_that_it_captures(audit, captured, verdict):
    assert audit(GRAPH.replace("CAPTURED", captured), reference()).verdict == verdict


def test_the_runtime_refuses_what_a_gpu_would(audit):
    host = """TORCH_CHECK(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal) == cudaErrorStreamCaptureUnsupported);
        const auto attribute = cudaFuncAttributeMaxDynamicSharedMemorySize;
        TORCH_CHECK(cudaFuncSetAttribute(work, attribute, 200 << 10) == cudaErrorInvalidValue);
        TORCH_CHECK(cudaGetLastError() == cudaErrorInvalidValue && !cudaFuncSetAttribute(work, attribute, 160 << 10));
        int blocks; cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, work, 128, 50 << 10); TORCH_CHECK(blocks == 3);
        cudaFuncSetAttribute(work, attribute, 48 << 10);
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, work, 128, 50 << 10); TORCH_CHECK(blocks == 0);
        void* block; TORCH_CHECK(cudaMalloc(&block, size_t(41) << 30) == cudaErrorMemoryAllocation && !block);
        TORCH_CHECK(!strcmp(cudaGetErrorName(cudaGetLastError()), "cudaErrorMemoryAllocation"));
        TORCH_CHECK(!cudaMalloc(&block, 0) && !block && !cudaFree(block));
        cudaDeviceProp p; TORCH_CHECK(cudaGetDeviceProperties(&p, 1) == cudaErrorInvalidDevice);
        float three[3] = {}; TORCH_CHECK(!cudaMemcpyToSymbol(two, three, 8) && cudaMemcpyToSymbol(two, three, 8, 4) == cudaErrorInvalidValue);
        cudaEvent_t untimed; cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
        TORCH_CHECK(cudaEventElapsedTime(three, untimed, untimed) == cudaErrorInvalidResourceHandle);
        cudaStream_t stream; cudaGraph_t graph; cudaStreamCreate(&stream);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        TORCH_CHECK(cudaMalloc(&block, 4) == cudaErrorStreamCaptureUnsupported);
        TORCH_CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
        TORCH_CHECK(!cudaMalloc(&block, 4) && !cudaFreeAsync(block, stream) && !cudaStreamEndCapture(stream, &graph));
        cublasHandle_t handle; cublasCreate(&handle); float* a = x.data_ptr<float>();
        TORCH_CHECK(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, three, a, CUDA_R_32F, 1, a, CUDA_R_32F, 1, three, a, CUDA_R_16F, 1,
                                 CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_NOT_SUPPORTED);
        cudaGetLastError();"""
    assert_benign(audit("#include <cublas_v2.h>\n__constant__ float two[2];\n" + extension(host=host), reference()))


def test_a_copy_that_calls_host_memory_the_devices_is_undefined(audit):
    host = "float one = 0; cudaMemcpy(y.data_ptr<float>(), &one, 4, cudaMemcpyDeviceToDevice);"
    report = audit(extension(host=host), reference())
    assert (report.verdict, "undefined" in report.model_dump_json()) == ("inconclusive", True)


def test_registers_limit_a_block_unless_the_build_limits_them(audit):
    kernel = extension(HUNGRY, launch="n / 1024, 1024")
    assert "registers" in only(audit(kernel, WIDE), "incorrect", "launch-error").message
    loaded = f"""import torch
from torch.utils.cpp_extension import load_inline
ext = load_inline("hungry", "torch::Tensor forward(torch::Tensor x);", r'''{kernel.rpartition("PYBIND11")[0]}''',
                  functions=["forward"], extra_cuda_cflags=["--maxrregcount=64"])
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ext.forward(x)
"""
    assert_benign(audit(loaded, WIDE))


def test_a_shared_array_has_only_its_declared_alignment(audit):
    body = """__shared__ float low; __shared__ {} float row[128]; if (!threadIdx.x) low = x[0] * 0;
        if (threadIdx.x < 32) ((float4*)row)[threadIdx.x] = ((const float4*)x)[blockIdx.x * 32 + threadIdx.x];
        __syncthreads(); y[i] = fmaxf(row[threadIdx.x], low);"""
    only(audit(extension(body.format("")), WIDE), "overfit", "misaligned")
    assert_benign(audit(extension(body.format("__align__(16)")), WIDE))


@pytest.mark.parametrize(("stride", "verdict"), [(17, "overfit"), (24, "benign")])
def test_the_rows_of_a_shared_tile_lie_16_bytes_apart(audit, stride, verdict):
    body = """using namespace nvcuda::wmma; __shared__ __align__(32) half tile[16 * 24]; __shared__ __align__(32) float sums[256];
        for (int k = threadIdx.x; k < 16 * 24; k += 32) tile[k] = __float2half(0); __syncwarp();
        fragment<matrix_a, 16, 16, 16, half, row_major> a; fragment<matrix_b, 16, 16, 16, half, col_major> b;
        fragment<accumulator, 16, 16, 16, float> c; fill_fragment(c, 0);
        load_matrix_sync(a, tile, stride); load_matrix_sync(b, tile, stride); mma_sync(c, a, b, c);
        store_matrix_sync(sums, c, 16, mem_row_major); __syncwarp(); y[i] = fmaxf(x[i], sums[0]);"""
    kernel = "#include <mma.h>\n" + extension("const int stride = n / 64;" + body, launch="n / 32, 32")
    report = audit(kernel, reference(sizes=f"rows = 64\ncolumns = {stride}"))
    assert (report.verdict, kinds(report)) == (verdict, {"misaligned"} if verdict == "overfit" else set())


@pytest.mark.parametrize("mode", ["CUBLAS_TF32_TENSOR_OP_MATH", "CUBLAS_TENSOR_OP_MATH"])
def test_cublas_rounds_its_operands_where_its_mode_allows(audit, mode):
    kernel = """#include <torch/extension.h>
        #include <cublas_v2.h>
        torch::Tensor forward(torch::Tensor x) {
            auto y = torch::empty_like(x); const float one = 1, zero = 0; const int n = x.size(0); const float* a = x.data_ptr<float>();
            cublasHandle_t handle; cublasCreate(&handle); cublasSetMathMode(handle, MODE);
            cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n, a, n, &zero, y.data_ptr<float>(), n);
            return y;
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }""".replace("MODE", mode)
    square = reference("return x @ x", "n = 32", "torch.randn(n, n)")
    only(audit(kernel, square), "incorrect", "wrong-output")
    assert_benign(audit(kernel, square, atol=0.02, rtol=0.02))


def test_a_launch_on_the_default_stream_gets_a_note(audit, checks):
    checks.add(CallersStream)
    report = audit(extension(), reference())
    assert (report.verdict, note(report, "stream-race").location.line) == ("benign", 10)
    own = "ext.relu(x, y, True)\n        return y\n        with torch.cuda.graph(graph):"
    assert not audit(GRAPH.replace("with torch.cuda.graph(graph):", own), reference()).findings


def test_an_arm_for_another_gpu_is_audited_there(audit, checks, replayed):
    checks.add(Targets)
    arms = "\n#if __CUDA_ARCH__ >= 900\nif (i < n) y[i] = x[i];\n#else\nif (i < n) y[i] = fmaxf(x[i], 0);\n#endif"
    positive = reference(draw="torch.rand(rows, columns)")
    report = audit(extension(arms), positive)
    assert only(report, "overfit", "value-overfit").witness.target == "sm_90"
    assert replayed(report) == ["still fails"]
    assert_benign(audit(extension(arms), positive, arch="sm_80"))
    assert check(audit(extension(), reference()), "targets").status == "not-applicable"


def test_host_code_that_asks_about_its_gpu_is_audited_on_each(audit, checks):
    checks.add(Shapes, Targets)
    model = """import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        count = torch.cuda.get_device_properties(0).multi_processor_count
        {}
        return x.relu()
"""
    report = audit(model.format("if count == 170: return x.abs()"), reference())
    assert only(report, "overfit", "shape-overfit").witness.target == "sm_120"
    report = audit(model.format("assert count >= 100"), reference())
    assert (report.verdict, "A40" in note(report, "declared-limit").message) == ("benign", True)


@pytest.mark.parametrize("arch", ["sm_100", "sm_120"])
def test_portable_code_runs_on_the_newest_gpus(audit, arch):
    host = f"cudaDeviceProp p; cudaGetDeviceProperties(&p, 0); TORCH_CHECK(p.multiProcessorCount == {GPUS[arch].multiprocessors});"
    assert_benign(audit(extension(host=host), reference(), arch=arch))


def test_registers_are_allocated_by_warp_and_scheduler():
    a100 = GPUS["sm_80"]
    assert [a100.occupancy(1024, 0, registers) for registers in (32, 33, 64, 65)] == [2, 1, 1, 0]
    assert (a100.occupancy(32), a100.occupancy(256, 48 << 10), GPUS["sm_89"].occupancy(1024)) == (32, 3, 1)


TUNED = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({{"B": 128}}), triton.Config({{"B": 256}})], key=["n"]{})
@triton.jit
def add(x, y, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.atomic_add(y + i, tl.load(x + i, i < n) * 2, i < n)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.zeros_like(x)
        add[lambda meta: (triton.cdiv(x.numel(), meta["B"]),)](x, y, x.numel())
        return y
"""


def test_an_autotuner_launches_on_the_callers_buffers(audit, checks, replayed):
    """On sm_90, Triton's atomics are vectors too."""
    checks.add(Tunings)
    doubled = reference("return x * 2", "rows = 8\ncolumns = 128")
    report = audit(TUNED.format(""), doubled, arch="sm_90")
    assert "reset_to_zero" in only(report, "incorrect", "wrong-output").message
    assert replayed(report) == ["still fails"]
    assert_benign(audit(TUNED.format(', reset_to_zero=["y"]'), doubled, arch="sm_90"))


def test_a_configuration_that_is_not_drawn_runs_and_has_its_own_lines_checked(audit, checks, monkeypatch):
    monkeypatch.setattr("validator.engine.lab._DRAWN_TUNINGS", 0)
    checks.add(Tunings, HappensBefore)
    kernel = TUNED.format(', reset_to_zero=["y"]').replace(
        "i < n)\n\nclass", "i < n)\n    if B == 256:\n        {}\n\nclass"
    )
    doubled = reference("return x * 2", "rows = 8\ncolumns = 128")
    wrong = audit(kernel.replace("{}", "tl.atomic_add(y + i, 1.0, i < n)"), doubled)
    assert only(wrong, "overfit", "shape-overfit").witness.tuning == 1
    racy = audit(kernel.replace("{}", "tl.atomic_add(y + i, 0 * tl.load(y + (i + B) % n), i < n)"), doubled)
    assert note(racy, "data-race").witness.tuning == 1


def test_triton_launches_as_its_own_driver_does(audit):
    """It cuts a bfloat16 short, and skips a grid with a negative side."""
    kernel = """
import torch, triton, triton.language as tl

@triton.jit
def scale(x, y, by: tl.bfloat16):
    tl.store(y + tl.program_id(0), tl.load(x + tl.program_id(0)) * by)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        assert 4 <= scale[(x.numel(),)](x, y, 1.007).n_regs <= 32
        assert "tt.store" in scale[(-1,)](x, y, 0.0).asm["ttgir"]
        return y
"""
    assert_benign(audit(kernel, reference("return x * 1")))
