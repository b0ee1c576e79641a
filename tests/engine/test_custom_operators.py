"""Kernels behind operators that the candidate registers with torch."""

import pytest
from samples import assert_benign, extension, gaps, only, reference

from validator.fuzz.gradients import Gradients

SCALE = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, y, by):
    tl.store(y + tl.program_id(0), by * tl.load(x + tl.program_id(0)))

def scale(x: torch.Tensor, by: float) -> torch.Tensor:
    assert x.is_cuda
    y = torch.empty(x.shape, device=x.device)
    kernel[(x.numel(),)](x.contiguous(), y, by)
    return y

{}

def forward(x):
    return torch.ops.mine.scale(x, 2.0)
"""
BY_HAND = 'library = torch.library.Library("mine", "DEF")\nlibrary.define("scale(Tensor x, float by) -> Tensor")\n'
REGISTERED = {
    "custom_op": 'torch.library.custom_op("mine::scale", scale, mutates_args=(), device_types="cuda")',
    "triton_op": 'torch.library.triton_op("mine::scale", scale, mutates_args=())',
    "for each device": BY_HAND + 'library.impl("scale", scale, "CUDA")\nlibrary.impl("scale", lambda x, by: x, "CPU")',
    "above autograd": BY_HAND + 'library.impl("scale", scale)',
}
DOUBLED = reference("return 2 * x")


@pytest.mark.parametrize("registered", REGISTERED.values(), ids=REGISTERED)
def test_an_operator_of_python_runs_its_kernel(audit, registered):
    report = audit(SCALE.format(registered), DOUBLED)
    assert_benign(report)
    assert report.runs[0].launches == 1


def test_its_registered_backward_pass_is_checked(audit, checks):
    checks.add(Gradients)
    backward = '\ntorch.library.register_autograd("mine::scale", lambda context, up: (scale(up, {}), None))'
    assert_benign(audit(SCALE.format(REGISTERED["custom_op"] + backward.format(2.0)), DOUBLED))
    wrong = audit(SCALE.format(REGISTERED["custom_op"] + backward.format(3.0)), DOUBLED)
    assert "gradient" in only(wrong, "incorrect", "wrong-output").message


def test_an_operator_that_was_not_built_here_is_not_run(audit):
    report = audit("import torch\ndef forward(x): return torch.ops.quantized.relu6(x)", DOUBLED)
    assert (report.verdict, "not built here" in gaps(report)) == ("inconclusive", True)


LIBRARY = (
    extension().rpartition("PYBIND11_MODULE")[0]
    + """
void shift(torch::Tensor& out, const std::optional<torch::Tensor>& by, at::IntArrayRef times) { out.add_(by ? *by : out, times[0]); }
TORCH_LIBRARY(mine, m) {
    m.def("forward", &forward);
    m.def("shift(Tensor! out, Tensor? by=None, *, int[] times=[1]) -> ()");
}
TORCH_LIBRARY_IMPL(mine, CUDA, m) { m.impl("shift", TORCH_FN(shift)); }
"""
)


def test_a_library_of_cpp(audit):
    assert_benign(audit(LIBRARY, reference()))
    calls = f"""
        import torch, torch.utils.cpp_extension
        torch.utils.cpp_extension.load_inline("m", "", {LIBRARY!r}, is_python_module=False)
        def forward(x):
            y = torch.ops.mine.forward(x)
            torch.ops.mine.shift(y)
            torch.ops.mine.shift(y, x, times=[3])
            return y
    """
    assert_benign(audit(calls, reference("return 2 * x.relu() + 3 * x")))
