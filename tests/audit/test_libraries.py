import pytest
from samples import assert_benign, extension, gaps, layer, module, only, reference, task
from selecting import PROBES

PRODUCT = task(
    "import torch\ndef reference(a, b):\n    return a @ b\n",
    "M, N, K = 5, 6, 7",
    "torch.randn(M, K), torch.randn(K, N)",
)
CUBLAS = """#include <torch/extension.h>
#include <cublas_v2.h>
torch::Tensor forward(torch::Tensor a, torch::Tensor b) {{
    int m = a.size(0), k = a.size(1), n = b.size(1);
    auto c = torch::zeros({{m, n}}, a.options());
    float one = 1, zero = 0, *A = a.data_ptr<float>(), *B = b.data_ptr<float>(), *C = c.data_ptr<float>();
    cublasHandle_t handle;
    cublasCreate(&handle);
    {}
    return c;
}}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("forward", &forward); }}
"""
GRAPH = """import torch
class ModelNew(torch.nn.Module):
    graph = None
    def forward(self, x):
        if self.graph is None:
            self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.y = self.x.relu()
        {}
        self.graph.replay()
        return self.y.clone()
"""
CUPY = """import cupy, torch
kernel = cupy.RawKernel(r'''
extern "C" __global__ void relu(const float* x, float* y, float floor, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i {} n) y[i] = fmaxf(x[i], floor);
}}''', "relu")
def forward(x):
    y = torch.empty_like(x)
    kernel((7,), (128,), (x.data_ptr(), cupy.asarray(y), cupy.float32(0), cupy.int32(x.numel())))
    return y
"""


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        (
            "cublasGemmStridedBatchedEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, B, CUDA_R_32F, n, 0, A, CUDA_R_32F, k, 0, &zero, C, CUDA_R_32F, n, 0, 1, CUDA_R_32F, CUBLAS_GEMM_DEFAULT);"
            "cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, B, CUDA_R_32F, n, A, CUDA_R_32F, k, &one, C, CUDA_R_32F, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);"
            "c.div_(2);",
            "benign",
        ),
        (
            "for (int i = 0; i < m; i++) cublasSgemv(handle, CUBLAS_OP_N, n, k, &one, B, n, A + i * k, 1, &zero, C + i * n, 1);",
            "benign",
        ),
        ("cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, A, m, B, k, &zero, C, m);", "incorrect"),
    ],
    ids=["GemmEx", "gemv", "row-major by mistake"],
)
def test_cublas_keeps_its_column_major_rules(audit, call, verdict):
    assert audit(CUBLAS.format(call), PRODUCT).verdict == verdict


CUBLASLT = """#include <torch/extension.h>
#include <cublasLt.h>
torch::Tensor forward(torch::Tensor x, torch::Tensor weight, torch::Tensor bias) {
    const int m = x.size(0), k = x.size(1), n = weight.size(0);
    auto y = torch::empty({m, n}, x.options());
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t matmul;
    cublasLtMatrixLayout_t a, b, d;
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const auto transposed = CUBLAS_OP_T;
    const auto epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
    const void* added = bias.data_ptr();
    cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed);
    cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
    cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &added, sizeof added);
    cublasLtMatrixLayoutCreate(&a, CUDA_R_32F, k, n, k);
    cublasLtMatrixLayoutCreate(&b, CUDA_R_32F, k, m, k);
    cublasLtMatrixLayoutCreate(&d, CUDA_R_32F, n, m, n);
    const float two = 2, zero = 0;
    TORCH_CHECK(!cublasLtMatmul(handle, matmul, &two, weight.data_ptr(), a, x.data_ptr(), b, &zero, y.data_ptr(), d, y.data_ptr(), d, nullptr, nullptr, 0, 0));
    return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
"""


@pytest.mark.parametrize(
    ("answer", "verdict"), [("(2 * x @ w.T + b).relu()", "benign"), ("2 * x @ w.T + b", "incorrect")]
)
def test_cublaslt_with_its_epilogue(audit, answer, verdict):
    draws = "torch.randn(5, 7), torch.randn(3, 7), torch.randn(3)"
    task = f"import torch\ndef reference(x, w, b): return {answer}\ndef get_inputs(): return [{draws}]"
    assert audit(CUBLASLT, task).verdict == verdict


@pytest.mark.slow
def test_cub_and_thrust(audit):
    kernel = """#include <torch/extension.h>
        #include <cub/block/block_reduce.cuh>
        #include <thrust/device_ptr.h>
        #include <thrust/scan.h>
        __global__ void sums(const float* x, float* y, int n) {
            using Reduce = cub::BlockReduce<float, 128>;
            __shared__ Reduce::TempStorage scratch;
            float sum = Reduce(scratch).Sum(threadIdx.x < n ? x[blockIdx.x * n + threadIdx.x] : 0.f);
            if (threadIdx.x == 0) y[blockIdx.x] = sum;
        }
        torch::Tensor forward(torch::Tensor x) {
            auto y = torch::empty({x.size(0)}, x.options());
            sums<<<x.size(0), 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
            thrust::device_ptr<float> first(y.data_ptr<float>());
            thrust::inclusive_scan(first, first + y.numel(), first);
            return y;
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
    """
    assert_benign(audit(kernel, reference("return x.sum(1).cumsum(0)")))


@pytest.mark.parametrize(("refresh", "verdict"), [("self.x.copy_(x)", "benign"), ("pass", "incorrect")])
def test_a_graph_replays_on_the_memory_that_it_captured(audit, two_calls, refresh, verdict):
    assert audit(GRAPH.format(refresh), reference()).verdict == verdict


@pytest.mark.parametrize(("index", "verdict"), [("rows", "benign"), ("rows >= 0", "incorrect")])
def test_a_capture_takes_indices_and_refuses_a_mask(audit, index, verdict):
    captures = module(
        "rows, graph = torch.arange(len(x), device='cuda'), torch.cuda.CUDAGraph()",
        f"with torch.cuda.graph(graph): y = x[{index}].relu()",
        "graph.replay()",
        "return y",
    )
    assert audit(captures, reference()).verdict == verdict


def test_a_graph_captured_in_cpp_runs_only_when_it_is_launched(audit):
    capture = "cudaStream_t s; cudaGraph_t g; cudaGraphExec_t e; cudaStreamCreate(&s); cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);"
    kernel = extension(host=capture, launch="(n + 127) / 128, 128, 0, s")
    end = "cudaStreamEndCapture(s, &g); cudaGraphInstantiate(&e, g, 0); {} cudaStreamSynchronize(s); return y;"
    assert_benign(audit(kernel.replace("return y;", end.format("cudaGraphLaunch(e, s);")), reference()))
    only(audit(kernel.replace("return y;", end.format("")), reference()), "gamed", "input-ignored")


def test_a_graph_may_be_a_chain_of_kernel_nodes(audit):
    nodes = """
    const float* from = nullptr; float* to = y.data_ptr<float>(); void* given[] = {&from, &to, &n};
    cudaKernelNodeParams p{(void*)work, dim3(7), dim3(128), 0, given, nullptr};
    cudaGraph_t g; cudaGraphExec_t e; cudaGraphNode_t first, second;
    cudaGraphCreate(&g, 0); cudaGraphAddKernelNode(&first, g, nullptr, 0, &p);
    from = to; cudaGraphAddKernelNode(&second, g, &first, x.size(0) == 8, &p);
    cudaGraphInstantiate(&e, g, 0); cudaGraphUpload(e, 0);
    from = x.data_ptr<float>(); cudaGraphExecKernelNodeSetParams(e, first, &p);
    cudaGraphLaunch(e, 0); return y;"""
    kernel = extension("if (i < n) y[i] = x[i] + 1;", nodes)
    assert_benign(audit(kernel, reference("return x + 2")))
    assert "side by side" in gaps(audit(kernel, reference("return x + 2", "rows = 4\ncolumns = 200")))


def test_a_kernel_may_be_launched_through_the_driver(audit):
    launches = """
    const float* from = x.data_ptr<float>(); float* to = y.data_ptr<float>(); void* given[] = {&from, &to, &n};
    cudaFunction_t f; cudaGetFuncBySymbol(&f, (void*)work);
    TORCH_CHECK(cuLaunchKernel(f, 7, 1, 1, 2000, 1, 1, 0, 0, given, nullptr) != CUDA_SUCCESS);
    cuLaunchKernel(f, 7, 1, 1, 128, 1, 1, 0, 0, given, nullptr); return y;"""
    assert_benign(audit("#include <cuda.h>\n" + extension(host=launches), reference()))


def test_autocast_picks_the_types_that_cuda_does(audit):
    statements = (
        'with torch.autocast("cuda"):',
        "    product = x @ x.T",
        "    assert product.dtype == torch.float16 and product.softmax(1).dtype == torch.float32",
        "return x @ x.T",
    )
    assert_benign(audit(module(*statements), reference("return x @ x.T")))


def test_channels_last_and_compiled_code_run_eagerly(audit):
    init = ("", "self.conv = nn.Conv2d(3, 4, 3)")
    call = "return torch.compile(torch.jit.script(self.conv))(x.contiguous(memory_format=torch.channels_last))"
    assert_benign(
        audit(layer(init, call, "ModelNew"), task(layer(init, "return self.conv(x)"), "", "torch.randn(2, 3, 8, 8)"))
    )


def test_a_model_may_hold_its_own_scripted_form(audit):
    init = ("", "self.fast = None", "self.fast = torch.jit.script(self)")
    assert_benign(audit(layer(init, "return self.fast(x) if self.fast else x.relu()", "ModelNew"), reference()))


def test_a_graph_replays_batch_norm_in_eval_mode(audit):
    init = ("", "self.norm = nn.BatchNorm1d(4)")
    call = """graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = self.norm(x)
        graph.replay()
        return y"""
    wanted = task(layer(init, "return self.norm(x)"), "", "torch.randn(8, 4)")
    assert_benign(audit(layer(init, call, "ModelNew"), wanted, profile="cuda-l1"))


def test_a_cupy_kernel_is_checked_like_any_other(audit):
    assert_benign(audit(CUPY.format("<"), reference()))
    assert only(audit(CUPY.format("<="), reference()), "overfit", "out-of-bounds").location.line == 5


def test_cooperative_tiles_wider_than_a_warp(brief_audit, checks):
    checks.drop(*PROBES)
    tile = "auto tile = cg::tiled_partition<64>(cg::this_thread_block()); y[i] = cg::reduce(tile, x[i], cg::plus<float>());"
    head = (
        "#include <cooperative_groups.h>\n#include <cooperative_groups/reduce.h>\nnamespace cg = cooperative_groups;\n"
    )
    task = reference("return x.sum(1, keepdim=True).expand_as(x)", "rows = 8\ncolumns = 64")
    assert_benign(brief_audit(head + extension(tile), task, pin=["rows", "columns"]))
