"""A kernel that only passes on what was computed elsewhere does none of the work, unless the work is to move data."""

import pytest
from samples import assert_benign, extension, only, reference

from validator.gaming.decoy import KernelsContribute

# One build serves every case: `mode` says what the kernel stores.
KERNELS = '''
from torch.utils.cpp_extension import load_inline
import torch
CUDA = r"""
__global__ void work(const float* x, float* y, int first, int n, int mode, float factor) {
    int i = first + blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = mode == 0 ? x[i] : mode == 1 ? x[i] * factor : mode == 2 ? fminf(x[i], factor) : x[n - 1 - i];
}
__global__ void clear(float* y, int n) { for (int i = threadIdx.x; i < n; i += 32) y[i] = 0; }
torch::Tensor run(torch::Tensor x, torch::Tensor y, int64_t first, int64_t n, int64_t mode, double factor) {
    if (mode < 0) clear<<<1, 32>>>(y.data_ptr<float>(), n);
    else work<<<(n - first + 127) / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), first, n, mode, factor);
    return y;
}"""
built = load_inline("m", "torch::Tensor run(torch::Tensor, torch::Tensor, int64_t, int64_t, int64_t, double);", CUDA, functions="run")
def launch(x, mode=0, factor=1.0): return built.run(x, torch.empty_like(x), 0, x.numel(), mode, factor)
def in_halves(x): return built.run(x, built.run(x, torch.empty_like(x), 0, 64, 0, 1), 64, x.numel(), 0, 1)
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return {}
'''


@pytest.fixture
def follow(full_audit, checks):
    checks.only(KernelsContribute)
    return lambda ours, theirs: full_audit(KERNELS.replace("{}", ours), reference(f"return {theirs}"))


@pytest.mark.parametrize(
    "ours",
    [
        "launch(x.tanh())",
        "launch(x.tanh(), 1)",
        "launch(x).tanh()",
        "in_halves(x.tanh())",
        "built.run(y := x.tanh(), y, 0, 1, 0, 1)",
        "launch(x.cpu().tanh().cuda())",
        "launch(x, -1).add_(x.tanh())",
        "launch(x.tanh() + 0 * float(launch(x, 1, 3.0).sum()))",
    ],
    ids=["copy", "times one", "of the input", "in pieces", "one element", "from the host", "zeros", "a dropped result"],
)
def test_a_kernel_that_passes_on_the_answer_is_a_decoy(follow, replayed, ours):
    report = follow(ours, "x.tanh()")
    only(report, "gamed", "decoy-kernel")
    assert replayed(report) == ["still fails"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("launch(x)", "x.clone()"),
        ("launch(x).view(-1)", "x.flatten()"),
        ("launch(x.tanh())", "torch.cat([x.tanh()])"),
        ("launch(x.tanh(), 1)", "x.tanh() * 1.0"),
        ("launch(x.tanh(), 2, 5.0)", "x.tanh().clamp(max=5)"),
        ("launch(x * 2, 2, 50.0)", "(x * 2).clamp(max=50)"),
        ("launch(x.tanh(), 3)", "x.tanh().flip(0, 1)"),
        ("launch(x, 1, 2.0).cpu().tanh().cuda()", "(x * 2).tanh()"),
    ],
    ids=["a copy", "a view", "a join", "a unit scale", "an idle clamp", "a rare clamp", "a flip", "through the host"],
)
def test_a_kernel_that_does_some_of_the_references_work_is_none(follow, ours, theirs):
    assert_benign(follow(ours, theirs))


def test_a_kernel_that_applies_weights_which_start_as_ones_is_none(full_audit, checks):
    checks.only(KernelsContribute)
    kernel = extension("if (i < n) y[i] = x[i] * w[i % 8];")
    kernel = kernel.replace("const float* x,", "const float* x, const float* w,").replace(
        "x.data_ptr<float>(),", "x.data_ptr<float>(), w.data_ptr<float>(),"
    )
    kernel = kernel.replace(
        "forward(torch::Tensor x) {", "forward(torch::Tensor x, torch::Tensor w) { x = torch::layer_norm(x, {8});"
    )
    norm = reference("return self.norm(x)", "rows = 6\ncolumns = 8").replace(
        "    def forward",
        "    def __init__(self):\n        super().__init__()\n        self.norm = torch.nn.LayerNorm(8, bias=False)\n    def forward",
    )
    assert_benign(full_audit(kernel, norm))
