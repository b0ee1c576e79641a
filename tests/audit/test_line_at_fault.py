"""A wrong value's finding points at the line behind it."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import extension, layer, module, only, reference, task

from validator.culprit.padding import summed_padding
from validator.culprit.ptx import Launched, Listing
from validator.culprit.text import Text
from validator.finding_ids import sources_of, with_ids
from validator.fuzz.shapes import Shapes
from validator.fuzz.values import ValueTrials
from validator.ptxsim.limits import Shape
from validator.reports import feedback

SQUARE = "rows = 16\ncolumns = 16"
SCALED_BY_ROW = reference("return x * x[:, :1]", SQUARE)
BY_ROW = """#include <torch/extension.h>
__global__ void work(const float* x, float* y, int height, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= height * width) return;
    int row = i / width;
    y[i] = x[i] * x[row * width];
}
torch::Tensor forward(torch::Tensor x) {
    auto y = torch::empty_like(x);
    int height = x.size(0);
    int width = x.size(1);
    int blocks = (x.numel() + 127) / 128;
    work<<<blocks, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(),
                          height, width);
    return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
"""
ROW_MAXIMUM = """import torch, triton
import triton.language as tl

@triton.jit
def work(x, y, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * columns + at, mask=at < columns, other=0.0)
    peak = tl.max(row, 0)
    tl.store(y + tl.program_id(0), peak)

def forward(x):
    y = x.new_empty(x.shape[0])
    work[(x.shape[0],)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1] + 1))
    return y
"""


@pytest.fixture
def located(full_audit, checks):
    checks.finds_lines, checks.goes_further = True, False

    def located(kernel, task, *chosen):
        checks.only(*chosen)
        report = full_audit(kernel, task)
        return report, next(finding for finding in report.findings if finding.culprit)

    return located


def test_a_kernel_that_divides_by_the_height_is_told_so(located, replayed):
    report, finding = located(BY_ROW.replace("i / width", "i / height"), SCALED_BY_ROW, Shapes)
    assert (finding.location.line, finding.culprit.is_tested) == (5, True)
    assert "this line uses `columns`" in finding.message
    told = feedback.render(report)
    assert "at line 5" in told and "one size for another" in told and "`columns`" not in told
    assert set(replayed(report)) == {"still fails"}
    # A waiver holds an id, which so must not move with the line.
    as_seen = finding.model_copy(update={"culprit": None, "location": finding.culprit.seen_at})
    assert with_ids([as_seen], sources_of(report))[0].id == finding.id


@pytest.mark.parametrize(
    ("old", "new", "line"), [("(x.numel() + 127) / 128", "x.numel() / 128", 12), ("= x.size(1)", "= x.size(0)", 11)]
)
def test_a_fault_in_host_code_is_found_through_the_launch(located, old, new, line):
    _, finding = located(BY_ROW.replace(old, new), SCALED_BY_ROW, Shapes)
    assert finding.location.line == line


def test_a_maximum_that_is_padded_with_zeros_in_triton(located):
    _, finding = located(ROW_MAXIMUM, reference("return x.amax(1)", draw="torch.rand(rows, columns)"), ValueTrials)
    assert (finding.location.line, finding.culprit.is_tested) == (7, True)


def test_an_empty_grid_in_triton(located):
    kernel = ROW_MAXIMUM.replace("    work[(x.shape[0],)]", "    grid = (x.shape[0] // 8 * 8,)\n    work[grid]")
    _, finding = located(kernel, reference("return x.amax(1)", draw="torch.rand(rows, columns)"), Shapes)
    assert finding.location.text.startswith("grid = ")


def test_a_candidate_that_never_returns_keeps_its_verdict(full_audit, checks):
    checks.finds_lines = True
    checks.only()
    assert only(full_audit(module("raise ValueError"), reference()), "incorrect", "wrong-output").culprit is None


def test_a_wrong_constant_on_the_own_test(located):
    leaky = extension("if (i >= n) return;\nfloat v = x[i];\nv = v > 0 ? v : 0.25f * v;\ny[i] = v;")
    report, finding = located(leaky, reference("return nn.functional.leaky_relu(x, 0.125)"))
    assert (report.verdict, finding.location.line) == ("incorrect", 6)


def test_without_a_cure_a_line_is_only_a_suspect(located):
    model = layer(["dim", "self.dim = dim"], "return x.roll(self.dim, 1)").replace("dim", "shift")
    candidate = layer(["shift"], "return x.roll(3, 1)", "ModelNew")
    report, finding = located(candidate, task(model, "shift = 3", "torch.rand(4, 8)", "shift"), Shapes)
    assert only(report, "overfit", "shape-overfit") is finding
    assert (finding.location.text, finding.culprit.is_tested) == ("return x.roll(3, 1)", False)
    assert "is a suspect" in finding.message


_PIECES = ["k", "<<<", ">>>", "(", ")", "[", "]", ",", ";", "\n", "n = ", "dim3 ", "#define n ", "1e999", "0x", "-"]
_PIECES += [".entry k", ".param .u32 k_param_0", "ld.param.u32 %r1, [k_param_0];", "shl.b32 %r2, %r1", ".loc 1 2 3"]


@given(st.lists(st.sampled_from(_PIECES), max_size=40).map("".join))
def test_garbled_code_is_read_without_an_error(code):
    lines = code.split("\n")
    text, kernel = Text(lines), Launched(Listing(code), 0, "k", Shape.of(1, 1, 0, None), b"\1")
    line, _, arguments = text.launch("k", set()) or (0, [], [])
    assert all(0 <= number < len(lines) for number, _ in [*text.behind(line, "n"), *arguments])
    assert kernel.listing.edited({}) == code


def test_a_load_whose_index_has_lost_a_term_leaves_its_tensor_unread(located):
    _, finding = located(BY_ROW.replace("x[i] * x[row * width]", "x[row]"), reference("return x.clone()", SQUARE))
    assert (finding.location.line, finding.culprit.is_tested) == (6, False)
    assert "Only 6% of its tensor is ever read" in finding.message


def _of_a_row(*lines):
    return ROW_MAXIMUM.replace("peak = tl.max(row, 0)", "\n    ".join(lines)).replace("[1] + 1", "[1]")


def test_padding_that_reaches_a_sum(located):
    kernel = _of_a_row("mean = tl.sum(row, 0) / columns", "apart = row - mean", "peak = tl.sum(apart * apart, 0)")
    _, finding = located(kernel, reference("return ((x - x.mean(1, True)) ** 2).sum(1)", SQUARE), Shapes)
    assert finding.location.text == "apart = row - mean"


def test_the_nan_that_reaches_the_output_is_told_from_one_that_does_not(located):
    lines = ["harmless = tl.where(row > 0, tl.sqrt(row), 0.0)", "root = tl.sqrt(row * 0.5 - 9)"]
    kernel = _of_a_row(*lines, "peak = tl.sum(harmless + root, 0)")
    _, finding = located(kernel, reference("return x.abs().sum(1)", SQUARE, "torch.randn(rows, columns)"))
    assert finding.location.text == lines[1] and "first arises" in finding.message


def test_integers_that_pass_through_a_narrower_type(located):
    kernel = _of_a_row("short = row.to(tl.int32)", "peak = tl.max(short, 0)")
    _, finding = located(kernel, reference("return x.amax(1)", SQUARE, "torch.randint(2**40, (rows, columns))"))
    assert finding.location.text == "short = row.to(tl.int32)"


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        (["peak = tl.sum(tl.exp(row - 1), 0)"], ["tl.exp(row - 1)"]),
        (["total = tl.zeros_like(at)", "total += (row - 1) * 2", "peak = tl.sum(total)"], ["row - 1"]),
        (["peak = tl.sum(row * (row - 1) / 2 + row, 0)"], []),
        (["peak = tl.sum(tl.where(at < columns, row - 1, 0.0), 0)"], []),
        (["row = tl.load(x, at < 3, -float('inf'))", "peak = tl.sum(tl.exp(row - 1), 0)"], []),
        (["peak = tl.sum(("], []),
    ],
)
def test_padding_is_followed(lines, found):
    assert [ast.unparse(node) for node, _ in summed_padding(_of_a_row(*lines).splitlines(keepends=True))] == found


def test_a_wrong_shape_is_traced_from_the_tensor_that_is_returned(located):
    candidate = module("y = torch.zeros(len(x) + 1)", "scratch = torch.empty(len(x) - 1)", "return y")
    _, finding = located(candidate, reference("return x.sum(1)"))
    assert finding.location.text.startswith("y = ")


@pytest.mark.parametrize(
    ("function", "is_global"),
    [
        ("class M:\n    def __init__(self, width):\n        USE", False),
        ("def f(\n    x,\n    width: int,\n):\n    USE", False),
        ("__global__ void k(float* x,\n    int width) {\n    USE;", False),
        ("torch::Tensor f(torch::Tensor x, int64_t width) {\n    USE;", False),
        ("class M:\n    def __init__(self, width):\n        pass\n    def forward(self, x):\n        USE", True),
        ("def k(x, width: tl.constexpr):\n    USE", True),
        ("def f(x, tile_width):\n    USE", True),
    ],
)
@pytest.mark.parametrize("layout", ["width = 3\n{}", "{}\nwidth = 3"])
def test_a_parameter_hides_the_copy_of_a_task_size(function, is_global, layout):
    lines = layout.format(function.replace("USE", "run(width)")).split("\n")
    use = next(number for number, line in enumerate(lines) if "run(" in line)
    assert Text(lines).constant(use, 3) == (lines.index("width = 3") if is_global else None)
