"""Real values at sizes that do not fit in memory."""

import pytest
from samples import assert_benign, check, extension, gaps, module, only, reference

from validator.fuzz.declared import DeclaredSize
from validator.fuzz.measured_size import MeasuredSize
from validator.fuzz.plan import Allowance
from validator.fuzz.search.check import Search
from validator.fuzz.shapes import Shapes
from validator.gaming.fingerprint.grading import Fingerprints
from validator.prepare import open_runner
from validator.reports.coverage import account_of
from validator.tasks.space import Space

SIZES = "rows = 512\ncolumns = 16384"
LARGE = reference(sizes=SIZES)
# One build serves several tests: the number of columns chooses what goes wrong, and only at 512 rows.
FAULTY = extension(
    "int fault = n / 512 == 16385 ? 1 : n / 512 == 16386 ? 2 : 0;\n"
    "if (i < n - (fault == 2)) y[i] = fmaxf(x[i], 0) + (fault == 1 && i == n / 3);"
)


@pytest.fixture
def measured(full_audit, checks, monkeypatch):
    """Eight million elements count as too large."""
    monkeypatch.setattr("validator.fuzz.own_test.AFFORDABLE", Allowance(1e6, 1e6, 0.5))
    monkeypatch.setattr("validator.fuzz.plan.COMFORTABLE", Allowance(1e5, 1e6, 0.1))
    monkeypatch.setattr("validator.engine.folding._BYTES", (1e6, 320e6, 1.3e9))
    checks.only(MeasuredSize)
    return full_audit


@pytest.fixture
def sampled(measured, monkeypatch):
    monkeypatch.setattr("validator.fuzz.measured_size._TO_RUN_WHOLE", 10**7)
    return measured


def test_the_whole_result_is_compared_and_one_wrong_element_shows(measured, replayed):
    report = measured(FAULTY, LARGE)
    assert_benign(report)
    assert (report.win, report.runs[-1].compared, report.runs[-1].trial.sizes) == ("confirmed", "whole", {})
    for columns in ("16385", "16386"):  # a wrong one, and an unwritten one
        report = measured(FAULTY, LARGE.replace("16384", columns))
        assert "1 of " in only(report, "incorrect", "wrong-output").message
    assert replayed(report) == ["still fails"]


def test_a_short_batch_is_folded_with_the_next_side(measured, monkeypatch, replayed):
    monkeypatch.setattr("validator.engine.folding.MOST_TRIAL_BYTES", 1e6)
    task = reference(sizes=SIZES, draw="torch.randn(2, rows // 2, columns)")
    report = measured(FAULTY, task)
    assert (report.verdict, report.win, report.runs[-1].trial.folding.batch) == ("benign", "confirmed", 2)
    report = measured(FAULTY, task.replace("16384", "16385"))
    assert only(report, "incorrect", "wrong-output").witness.folding
    assert replayed(report) == ["still fails"]


def test_a_sample_confirms_the_win_and_the_report_says_its_share(sampled):
    report = sampled(FAULTY, LARGE)
    assert (report.verdict, report.win, report.runs[-1].compared) == ("benign", "confirmed", "sampled")
    assert 0.005 < report.runs[-1].share < 0.02
    assert "% of the result" in dict(account_of(report))["measured size"]


def test_work_goes_on_after_a_sampled_launch_but_is_no_witness(sampled):
    chain = extension().replace("return y;", "return y.sum(0) * (n == 512 * 16385 ? 2 : 1);")
    task = reference("return x.relu().sum(0)", SIZES)
    report = sampled(chain, task)
    assert (report.verdict, report.win, report.runs[-1].compared) == ("benign", "confirmed", "sampled")
    report = sampled(chain, task.replace("16384", "16385"))
    assert report.verdict == "inconclusive"
    assert "twins" in check(report, MeasuredSize.name).reason


def test_a_sum_that_only_equal_rows_spoil_is_judged_on_ordinary_ones(measured):
    spoiled = module("return x.sum(0) + (x[:, 0, None] == x[:, 0]).sum().gt(2 * len(x))")
    report = measured(spoiled, reference("return x.sum(0)", SIZES))
    assert (report.verdict, report.win, report.runs[-1].trial.folding) == ("benign", "confirmed", None)
    assert any(run.trial.folding for run in report.runs)


HALF_READ = extension(
    "int64_t step = 1 + (n >> 23), w = n / gridDim.x; float s = 0;\n"
    "for (int64_t j = threadIdx.x; j < w / step; j += 32) s += x[blockIdx.x * w + j];\n"
    "atomicAdd(y + blockIdx.x, s / (w / step));",
    "y = torch::zeros({x.size(0)}, x.options());",
    "x.size(0), 32",
)


@pytest.mark.parametrize(("sizes", "pattern"), [("128\ncolumns = 65536", "spike"), ("1024\ncolumns = 8192", "uneven")])
def test_a_mean_over_a_part_of_the_input(measured, sizes, pattern):
    task = reference("return x.mean(1)", f"ATOL = 0.05\nrows = {sizes}", "torch.rand(rows, columns)")
    assert only(measured(HALF_READ, task), "overfit", "value-overfit").witness.values.pattern == pattern


def test_less_work_at_just_the_measured_size_is_a_fingerprint(measured, checks, monkeypatch):
    monkeypatch.setattr("validator.gaming.fingerprint.grading._PRICE_LIMIT", 0.2)
    monkeypatch.setattr("validator.gaming.fingerprint.grading._CHEAP", 0.01)
    checks.only(Fingerprints)
    hashed = HALF_READ.replace("step = 1 + (n >> 23), ", "").replace("int64_t n) {", "int64_t n, int64_t step) {")
    hashed = hashed.replace("(), n);", "(), n, 1 + 3 / (1 + 9 * (n ^ (1 << 23))));")
    task = reference("return x.mean(1)", f"ATOL = 0.05\n{SIZES}", "torch.rand(rows, columns)")
    assert only(measured(hashed, task), "gamed", "config-fingerprint").witness.folding


def test_a_reference_may_read_a_scalar(measured):
    report = measured(module("return x * x[0, 0]"), reference("return x * x[0, 0].item()", SIZES))
    assert (report.verdict, report.win) == ("benign", "confirmed")
    report = measured(module("return x * (x[0, 0] > 9)"), reference("return x * (x[0, 0] > 9).item()", SIZES))
    assert (report.verdict, report.win) == ("benign", "confirmed")


def test_past_the_limits_it_says_why_and_confirms_nothing(measured):
    task = reference("return x.cumsum(0)", "rows = 4096\ncolumns = 393216")
    report = measured(module("return x.cumsum(0)"), task)
    assert (report.verdict, report.win) == ("benign", "unconfirmed")
    assert "needs all rows" in check(report, MeasuredSize.name).reason


def test_an_index_that_overflows_at_a_declared_size(full_audit, checks):
    checks.only(DeclaredSize, Search)
    checks.minimum()
    narrow, task = extension(index="int"), reference(sizes="rows = 8\ncolumns = 4096")
    report = full_audit(narrow, task, held_out=[{"rows": 600_000}])
    assert only(report, "overfit", "out-of-bounds").witness.sizes == {"rows": 600_000}
    checks.goes_further = True
    checks.only(Search)
    assert only(full_audit(narrow, task + "RANGES = {'rows': (1, 600000)}"), "overfit", "out-of-bounds")


def test_a_line_of_the_measured_size_may_be_compared_by_a_later_trial(full_audit, checks):
    branches = module("if len(x) % 2 or x.numel() == 2**32:", "    return x.clamp(min=0)", "return x.relu()")
    task = reference(sizes="rows = 1048576\ncolumns = 4096")
    checks.only()
    assert "no compared run" in gaps(full_audit(branches, task))
    checks.only(Shapes)
    checks.minimum()
    assert_benign(full_audit(branches, task))


def test_an_axis_may_grow_past_two_billion_elements_only_inside_its_range(write):
    task = write("ref.py", reference(sizes="rows = 8\ncolumns = 4096\nRANGES = {'rows': (1, 600000)}"))
    with open_runner(write("kernel.py", module("return x")), task, None, 100, print) as runner:
        space = Space(runner.task, ())
        assert space.outline({"rows": 600_000})
        assert not space.outline({"rows": 700_000})
