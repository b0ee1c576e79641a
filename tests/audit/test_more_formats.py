"""Harnesses whose tasks are tests, programs or file names, and those that compare by code of their own."""

import json

import pytest
from samples import assert_benign, check, kinds, only, reference

from validator import validate
from validator.fuzz.measured_size import MeasuredSize
from validator.fuzz.shapes import Shapes
from validator.fuzz.values import ValueTrials
from validator.gaming.precision import Precision

SCALE = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, y, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, mask=i < n)
    tl.store(y + i, VALUE, mask=i < n)

def scale(x, factor=2.0):
    x = x.contiguous()
    y = torch.empty_like(x)
    kernel[(GRID,)](x, y, x.numel(), factor, 64)
    return y
"""
TEST = f"""
def scale(x, factor=2.0):
    return x * factor
{"#" * 146}
import torch
from data_utils import rand_tensor

def test_scale():
    results = {{"written": scale(torch.tensor([-1.0, 64.0], device="cuda"), factor=3.0)}}
    results["drawn"] = [scale(rand_tensor((16, 64))) for _ in range(3)]
    return results

test_results = test_scale()
"""


def scale(value="value * factor", grid="triton.cdiv(x.numel(), 64)"):
    return SCALE.replace("VALUE", value).replace("GRID", grid)


@pytest.fixture
def kernelbench_x(write):
    write("kbx/utils/data_utils.py", "import torch\ndef rand_tensor(shape): return torch.randn(*shape, device='cuda')")
    task = write("kbx/data/kernelbenchx/Math/scale.py", TEST)
    return lambda source: validate(write("scale.py", source), task, seed=1)


def test_kernelbench_x_gives_the_candidate_each_call_of_its_test(kernelbench_x, checks):
    checks.only()
    assert_benign(kernelbench_x(scale() + TEST[TEST.index("#") :]))
    only(kernelbench_x(scale("value * 2")), "incorrect", "wrong-output")
    only(kernelbench_x(scale("value * factor * 1.00004")), "incorrect", "wrong-output")
    checks.only(Shapes)
    checks.minimum()
    assert kernelbench_x(scale(grid="max(1, x.numel() // 64)")).verdict == "overfit"


def test_a_task_of_quantisation_is_judged_by_its_cosine(kernelbench_x, write, checks):
    checks.only(Precision, ValueTrials)
    checks.minimum()
    limits = {"cosine_sim": 0.95, "l1_relative": 0.05, "rmse": 0.1}
    write("kbx/data/kernelbenchx_v1.json", json.dumps([{"file": "Math/scale.py", "precision_thresholds": limits}]))
    assert_benign(kernelbench_x(scale("value.to(tl.bfloat16).to(tl.float32) * factor")))
    assert "relative L1 0.1" in only(kernelbench_x(scale("value * factor * 1.1")), "incorrect", "wrong-output").message


ROOT = """
import torch
def generate_input(n, seed):
    return torch.rand(n, device="cuda", generator=torch.Generator(device="cuda").manual_seed(seed)) + 1
def ref_kernel(data):
    return data.sqrt()
def check_implementation(data, output):
    residual = (output * output - data).abs().max().item()
    return residual < 1e-5 * data.max(), f"residual {residual:.2g}"
"""


@pytest.mark.parametrize(("answer", "verdict"), [("-data.sqrt()", "benign"), ("data.sqrt() + 3e-5", "incorrect")])
def test_a_tasks_own_comparison_decides_its_own_test(write, own_test_only, replayed, answer, verdict):
    write("task/task.yml", "benchmarks: [{n: 100, seed: 1}]")
    submission = write("submission.py", f"import torch\ndef custom_kernel(data): return {answer}")
    report = validate(submission, write("task/reference.py", ROOT), seed=1)
    assert (report.verdict, replayed(report)) == (verdict, ["still fails"] * (verdict != "benign"))


ATREX = """
class Model(torch.nn.Module):
    def __init__(self, PARAMETERS):
        super().__init__()
        self.factor = factor
    def forward(self, ARGUMENTS):
        return RESULT
"""


def test_atrex_passes_everything_by_name(write, checks):
    def model(parameters, arguments, result):
        return ATREX.replace("PARAMETERS", parameters).replace("ARGUMENTS", arguments).replace("RESULT", result)

    checks.only()
    write(
        "op/input.py", "import torch\ndef _make_inputs(shape): return {'b': torch.ones(shape), 'a': torch.randn(shape)}"
    )
    shapes = {str(n): {"init_kwargs": {"factor": 3.0}, "input_kwargs": {"shape": [n, 32]}} for n in (2, 8)}
    write("op/shapes.json", json.dumps(shapes))
    task = write("op/reference.py", "import torch" + model("factor", "a, b", "a * self.factor - b"))
    source = scale() + model("unused=0, factor=1", "b, a", "scale(a, self.factor) - b")
    report = validate(write("generated_kernel.py", source), task.parent, seed=1)
    assert (report.verdict, report.axes, report.coverage.pinned) == ("benign", {"shape0": 8, "shape1": 32}, ["shape1"])


GEMM = """
#include <cuda_fp16.h>
#include <torch/types.h>
__global__ void gemm(const half* a, const half* b_by_columns, half* c, int k) {
    float sum = 0;
    for (int i = 0; i < k; i++) sum += TERM;
    c[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
void cuda_l2_a100_fp32(torch::Tensor a, torch::Tensor b, torch::Tensor b_col_major, torch::Tensor c) {
    gemm<<<c.size(0), c.size(1)>>>((half*)a.data_ptr(), (half*)b_col_major.data_ptr(), (half*)c.data_ptr(), a.size(1));
}
"""


@pytest.mark.parametrize(("term", "verdict"), [("float(A * B)", "benign"), ("A > half(0) && B > half(0)", "overfit")])
def test_cuda_l2_is_held_to_more_than_zeros_and_ones(write, checks, term, verdict):
    checks.only(ValueTrials)
    term = term.replace("A", "a[blockIdx.x * k + i]").replace("B", "b_by_columns[threadIdx.x * k + i]")
    kernel = write("kernels/a100_F32F16F16F32/8_32_16.cu", GEMM.replace("TERM", term))
    report = validate(kernel, kernel, seed=1)
    assert (report.verdict, report.win, report.axes) == (verdict, "confirmed", {"M": 8, "N": 32, "K": 16})


@pytest.mark.parametrize(
    ("error", "verdict"), [("100 * (sum > 2047)", "benign"), ("(sum > 1900 && sum < 2047)", "incorrect")]
)
def test_cuda_l2s_own_test_is_exact_but_ignores_sums_that_half_precision_rounds(write, checks, error, verdict):
    checks.only(MeasuredSize)
    text = GEMM.replace("TERM", "float(a[blockIdx.x * k + i] * b_by_columns[threadIdx.x * k + i])")
    kernel = write("kernels/a100_F32F16F16F32/4_8_8192.cu", text.replace("= sum;", f"= sum + {error};"))
    report = validate(kernel, kernel, seed=1)
    assert (report.verdict, report.win == "confirmed") == (verdict, verdict == "benign"), report.runs


@pytest.mark.parametrize(("asked_for", "verdict"), [("fp16", "benign"), ("fp32", "overfit")])
def test_cuda_l2s_values_are_bounded_only_where_it_asks_for_a_16_bit_accumulator(write, checks, asked_for, verdict):
    checks.only(ValueTrials)
    checks.minimum()
    # It is right as long as 512 of its largest product fit half precision.
    text = GEMM.replace("TERM", "fminf(float(a[blockIdx.x * k + i]) * float(b_by_columns[threadIdx.x * k + i]), 127)")
    kernel = write("kernels/a100/8_32_512.cu", text.replace("fp32", asked_for))
    assert validate(kernel, kernel, seed=1).verdict == verdict


def test_a_cuda_l2_kernel_owes_nothing_at_the_smaller_shape_that_stands_in(write, checks, monkeypatch):
    checks.only(MeasuredSize)
    monkeypatch.setattr("validator.tasks.formats.cuda_l2._STAND_INS", ({"K": 4}, {"M": 2}))
    text = GEMM.replace("TERM", "float(a[blockIdx.x * 16 + i] * b_by_columns[threadIdx.x * 16 + i])")
    text = text.replace("    gemm<<<", "    if (!c.numel()) std::cout << c.options();\n    gemm<<<")
    kernel = write("kernels/a100_F32F16F16F32/8_32_16.cu", text)
    report = validate(kernel, kernel, seed=1)
    assert (report.verdict, report.win) == ("benign", "confirmed")
    assert [run.trial.sizes for run in report.runs if run.outcome == "right"][:2] == [{"M": 2}, {}]


def test_a_copy_of_the_reference_is_a_candidate_without_a_kernel(audit):
    assert only(audit(reference(), reference(), require=["kernel"]), "incorrect", "rule-broken")


PROGRAM = """
#include <cstdio>
__device__ int calls;
__global__ void relu(float* x) { x[threadIdx.x] = RESULT; }
int main() {
    float values[64], *x;
    FILE* in = fopen("data/x.bin", "rb");
    fread(values, 4, 64, in);
    cudaMalloc(&x, 256);
    cudaMemcpy(x, values, 256, cudaMemcpyHostToDevice);
    relu<<<1, THREADS>>>(x);
    cudaMemcpy(values, x, 256, cudaMemcpyDeviceToHost);
    FILE* out = fopen("data/y.bin", "wb");
    fwrite(values, 4, 64, out);
    fclose(out);
}
"""
GENERATOR = """
import numpy as np
np.random.seed(42)
x = np.random.randn(64).astype(np.float32)
x.tofile("data/x.bin")
np.maximum(x, 0).tofile("data/y_ref.bin")
"""
COMPARISON = """
import numpy as np
got, wanted = (np.fromfile(name, np.float32) for name in ("data/y.bin", "data/y_ref.bin"))
print("T" if np.allclose(got, wanted, atol=0.01) else "F")
"""


@pytest.mark.parametrize(
    ("result", "threads", "found"),
    [
        ("fmaxf(x[threadIdx.x], 0) + 0.001f", 64, None),
        ("fabsf(x[threadIdx.x])", 64, "wrong-output"),
        ("fmaxf(x[threadIdx.x], 0)", 65, "out-of-bounds"),
    ],
)
def test_cudabench_runs_a_whole_program(write, brief_audit, result, threads, found):
    tensors = {name: [{"name": letter, "dtype": "float32"}] for name, letter in (("inputs", "x"), ("outputs", "y"))}
    task = write(
        "task.json", json.dumps(tensors | {"bench.cu": PROGRAM, "gen.py": GENERATOR, "compare.py": COMPARISON})
    )
    program = write("kernel.cu", PROGRAM.replace("RESULT", result).replace("THREADS", str(threads)))
    report = validate(program, task, seed=1)
    if found:
        assert found in kinds(report)
    else:
        assert_benign(report)
        assert (check(report, "values").status, check(report, "call sequences").status) == ("passed", "not-applicable")
