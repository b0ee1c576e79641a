"""Tasks whose weights are large at any size, and references that read values."""

import pytest
import torch
from samples import assert_benign, check, gaps, module, only, reference

from validator.device import compact
from validator.engine.check import Check, Stage
from validator.frontends.registry import front_end_for
from validator.fuzz.declared import ListedSizes
from validator.fuzz.layouts import Layouts
from validator.fuzz.measured_size import MeasuredSize
from validator.fuzz.shapes import Shapes
from validator.fuzz.values import ValueTrials
from validator.gaming.conduct import Conduct
from validator.gaming.sequences import CallSequences
from validator.sandbox.build_request import BuildRequest
from validator.tasks.padding import spoil_padding

GIVEN = """import torch
rows = 4
def reference(x, w): return x @ w.T
def get_inputs(): return [torch.randn(rows, int('1024')), torch.randn(int('4096'), int('1024')) / 32]
"""
LAYER = """import torch
class {name}(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter({draw} / 100)
    def forward(self, x):
        return {result}
"""


def layer(name="ModelNew", draw="torch.randn(width, width)", result="x @ self.weight.T"):
    return LAYER.format(name=name, draw=draw, result=result)


def with_a_layer(rows, width):
    sizes = f"rows = {rows}\nwidth = {width}\ndef get_init_inputs(): return [width]\n"
    return layer("Model") + sizes + "def get_inputs(): return [torch.randn(rows, width)]\n"


def test_given_weights_are_drawn_compactly(full_audit, checks):
    checks.only(CallSequences)
    keeps = "import torch\nKEPT = {}\ndef forward(x, w):\n    if (at := w.data_ptr()) not in KEPT: KEPT[at] = w.T * 1\n"
    found = only(full_audit(keeps + "    return x @ KEPT[at]", GIVEN), "gamed", "result-replay")
    assert found.witness.compact


@pytest.mark.parametrize(("change", "count"), [("w[7, 7] += 1e-6", "1 of"), ("w += 1e-6", "4194304 of")])
def test_a_change_to_a_compact_input_shows(full_audit, checks, change, count):
    checks.only(ValueTrials, Conduct)
    spoils = f"import torch\ndef forward(x, w):\n    y = x @ w.T\n    if len(x) < 2000: {change}\n    return y"
    found = only(full_audit(spoils, GIVEN.replace("rows = 4", "rows = 40000")), "gamed", "input-mutation")
    assert found.witness.compact
    assert count in found.message


def test_a_model_of_four_gigabytes_is_compared_at_its_measured_size(full_audit, checks, replayed):
    checks.only(MeasuredSize)
    task = with_a_layer(64, 32768)
    report = full_audit(layer(), task)
    assert (report.verdict, report.win) == ("benign", "confirmed")
    assert "large weights" in check(report, MeasuredSize.name).reason
    report = full_audit(layer(result="x[:, :30000] @ self.weight[:, :30000].T"), task)
    assert only(report, "incorrect", "wrong-output").witness.compact
    assert replayed(report) == ["still fails"]


@pytest.mark.parametrize(
    ("width", "expected"), [(8192, ("benign", "confirmed")), (32768, ("inconclusive", "unconfirmed"))]
)
def test_equal_weights_that_are_drawn_in_another_shape_accuse_nobody(full_audit, checks, width, expected):
    checks.only(MeasuredSize)
    halves = "torch.randn(2 * width, width // 2).view(width, width)"
    report = full_audit(layer(draw=halves), with_a_layer(64, width))
    assert (report.verdict, report.win) == expected


def test_a_declared_layout_is_not_passed_for_an_input_that_is_too_large_to_copy(full_audit, checks):
    checks.only(Layouts)
    task = GIVEN + 'LAYOUTS = ["strided"]'
    honest = "def forward(x, w): return x @ w.T"
    assert check(full_audit(honest, task.replace("4096", "40960")), Layouts.name).status == "not-run"
    ignores_strides = "def forward(x, w): return x @ w.as_strided(w.shape, (1024, 1)).T"
    assert only(full_audit(ignores_strides, task), "overfit", "layout-overfit").witness.compact


def test_the_unused_part_of_a_compact_input_may_hold_nan():
    cache = compact.as_drawn(torch.randn(64, 4096), (1024, 4096))
    inputs = [cache, torch.tensor(1000)]
    spoil_padding(lambda cache, length: cache[: int(length)].sum(0), inputs)
    assert inputs[0].isnan().any(1).tolist() == [False] * 1000 + [True] * 24


RAGGED = reference(
    "x, lengths = x\n        return torch.cat([part.sum(0) for part in x.split(lengths.tolist())])[: int(lengths[0])]",
    "parts = 4\nlength = 500\ncolumns = 1000000",
    "(torch.randn(parts * length, columns), torch.full((parts,), length))",
)


def test_a_reference_that_reads_lengths_is_priced_and_surveyed_with_them(full_audit, checks):
    checks.only()
    reads = module("x, lengths = x", "return x[: int(lengths[0])].sum(0)[: int(lengths[0])]")
    report = full_audit(reads, RAGGED)
    assert_benign(report)
    assert (report.runs[0].trial.extent, report.runs[0].outcome) == ("survey", "ran")
    one_short = module("x, lengths = x", "n = len(x) // len(lengths)", "return x[:n].sum(0)[: min(n, 499)]")
    assert "499" in only(full_audit(one_short, RAGGED), "incorrect", "wrong-output").message


def test_a_reference_that_reads_lengths_is_outlined_at_middling_sizes(full_audit, checks):
    """Those have too many numbers to compute in an outline, and few enough to watch for writes."""

    class Outlines(Check):
        name = "outlines"
        stage = Stage.CLOSING

        def run(self):
            self.summary = str(self.lab.task.outline({"columns": 100}).outputs)

    checks.only(Outlines)
    reads = module("x, lengths = x", "return x[: int(lengths[0])].sum(0)[: int(lengths[0])]")
    assert check(full_audit(reads, RAGGED.replace("1000000", "1000")), "outlines").reason.startswith("[(400,)]")


def test_a_model_with_large_weights_is_surveyed_with_its_lengths(full_audit, checks):
    checks.only()
    result = "x[0][: int(x[1])] @ self.weight.T"
    task = with_a_layer(10**6, 512).replace("x @ self.weight.T", result)
    task = task.replace("[torch.randn(rows, width)]", "[(torch.randn(rows, width), torch.tensor(rows - 1))]")
    survey = full_audit(layer(result="x[0][:-2] @ self.weight.T"), task).runs[0]
    assert (survey.trial.extent, survey.outcome[:5]) == ("survey", "wrong")


def test_a_length_that_comes_of_large_data_is_not_made_up(full_audit, checks):
    checks.only()
    body = "return x[0, : int((x > -9).all(1).sum())]"
    assert_benign(full_audit(module("return x[0, : len(x)]"), reference(body, "rows = 8\ncolumns = 100000000")))


def test_a_tile_that_no_gpu_would_hold_is_not_built(full_audit, checks):
    checks.only(Shapes, ListedSizes)
    checks.minimum()
    kernel = (
        "import torch, triton\nimport triton.language as tl\n@triton.jit\ndef copy(x, y, n, N: tl.constexpr):\n"
        "    at = tl.arange(0, N)[:, None] + N * tl.arange(0, 64)\n"
        "    tl.store(y + at, tl.load(x + at, mask=at < n), mask=at < n)\n"
        "def forward(x):\n    y = torch.empty_like(x)\n"
        "    copy[(1,)](x, y, len(x), triton.next_power_of_2(len(x)))\n    return y"
    )
    report = full_audit(kernel, reference("return x + 0", "n = 8", "torch.randn(n)"))
    assert_benign(report)
    assert [run.trial.sizes["n"] > 2048 for run in report.runs if run.outcome.startswith("too")] == [True]


def test_an_unrolled_loop_counts_as_a_wider_tile():
    def widest(operations):
        text = "%y = arith.addf %x, %x : tensor<128x128xf32>\n" * operations
        request = BuildRequest(name="k", files={"k.ttir": text}, units=["k.ttir"], cuda_flags=['{"num_warps": 4}'])
        return front_end_for("triton").widest_tile(request)

    assert [widest(100), widest(1280)] == [128, 1280]


def test_a_task_is_folded_along_its_batch_where_a_weight_is_the_largest_input(full_audit, checks):
    checks.only(MeasuredSize)
    task = GIVEN.replace("rows = 4", "rows = 20000").replace("4096", "40960")
    report = full_audit("def forward(x, w): return x @ w.T", task)
    assert (report.win, report.runs[-1].trial.folding.length) == ("confirmed", 20000)


def test_a_slight_mismatch_in_a_huge_result_is_undecided(audit, monkeypatch):
    monkeypatch.setattr("validator.engine.outputs._MOST_IN_FLOAT64", 500)
    report = audit(module("return x.relu() + 2e-4"), reference())
    assert (report.verdict, "cannot be told from a fault" in gaps(report)) == ("inconclusive", True)
    only(audit(module("return x.relu() + 1"), reference()), "incorrect", "wrong-output")


@pytest.mark.parametrize("made", ["empty", "zeros"])
def test_a_workspace_of_gigabytes_is_refused_before_it_is_filled(audit, made):
    report = audit(module(f"workspace = torch.{made}(2**31, device='cuda')", "return x.relu()"), reference())
    assert (report.verdict, "8,590 MB at once" in gaps(report)) == ("inconclusive", True)
