"""Tasks that cannot be simulated whole."""

import pytest
from samples import assert_benign, extension, gaps, kinds, module, only, reference

from validator import UsageError

SIX_GIGABYTES = reference(sizes="batch_size = 4096\ndim = 393216", draw="torch.randn(batch_size, dim)")


def test_only_the_batch_shrinks_and_the_win_stays_unconfirmed(audit):
    report = audit(extension(), SIX_GIGABYTES)
    assert_benign(report)
    survey, compared = report.runs
    assert (survey.trial.sizes, survey.inputs, survey.compared) == ({}, ["float32[4096x393216]"], "nothing")
    assert (list(compared.trial.sizes), compared.compared, report.win) == (["batch_size"], "whole", "unconfirmed")


def test_a_pinned_axis_keeps_its_size(audit):
    report = audit(extension(), SIX_GIGABYTES, pin=["batch_size"])
    assert_benign(report)
    assert list(report.runs[-1].trial.sizes) == ["dim"]


def test_index_overflow_shows_in_the_survey(audit):
    larger = SIX_GIGABYTES.replace("4096", "6144")
    finding = only(audit(extension(index="int"), larger), "overfit", "out-of-bounds")
    assert (finding.witness.extent, finding.witness.sizes) == ("survey", {})


def test_code_that_only_the_measured_size_reaches_is_inconclusive(audit, monkeypatch):
    monkeypatch.setattr("validator.fuzz.plan.Planner.for_coverage", lambda planner: [planner.balanced])  # no gigabyte
    on_device = audit(extension("if (i < n) y[i] = fmaxf(x[i], 0);\nif (n > 1e9 && i < n)\ny[i] = 7;"), SIX_GIGABYTES)
    in_cpp = audit(extension(host="if (n > 1e9)\nx = x + 1;"), SIX_GIGABYTES)
    in_python = audit(module("if x.numel() > 1e9:", "    x = x + 1", "return torch.relu(x)"), SIX_GIGABYTES)
    for report, text in ((on_device, "y[i] = 7;"), (in_cpp, "x = x + 1;"), (in_python, "x = x + 1")):
        assert report.verdict == "inconclusive"
        assert [check.location.text for check in report.checks if check.location] == [text]


def test_so_is_a_size_test_that_the_compiler_made_branch_free(audit):
    report = audit(extension("if (i < n) y[i] = fmaxf(x[i], n == 4096L * 393216 ? 3 : 0);"), SIX_GIGABYTES)
    assert report.verdict == "inconclusive"
    assert [check.location.line for check in report.checks if check.location] == [4]


def test_code_that_only_zero_inputs_reach_does_not_count(audit):
    assert_benign(
        audit(
            extension("if (i >= n) return;\nif (x[i] == 0) {\ny[i] = clock() * 0;\nreturn; }\ny[i] = fmaxf(x[i], 0);"),
            SIX_GIGABYTES,
        )
    )


def test_wrong_at_every_size_is_incorrect(audit):
    restating = module("batch_size = len(x)", "return x.abs()", imports="batch_size = 4096")
    only(audit(restating, SIX_GIGABYTES), "incorrect", "wrong-output")


def test_a_tile_that_equals_the_batch_is_no_excuse(audit):
    task = reference(sizes="batch_size = 128\ndim = 4000000", draw="torch.randn(batch_size, dim)")
    only(audit(extension("if (i < n) y[i] = -x[i];"), task), "incorrect", "wrong-output")


def test_sampled_blocks_at_the_smallest_batch_decide_where_a_whole_run_cannot(audit, monkeypatch):
    monkeypatch.setattr("validator.fuzz.plan.INSTRUCTIONS", 10**6)
    report = audit(extension("if (i < n) y[i] = -x[i];"), SIX_GIGABYTES)
    only(report, "incorrect", "wrong-output")
    assert (report.runs[-1].trial.sizes, report.runs[-1].compared) == ({"batch_size": 1}, "sampled")


def test_a_failure_that_shrinking_caused_is_never_incorrect(audit):
    baked_in = module("return torch.relu(x) * (len(x) / ROWS)", imports="ROWS = 4096")
    only(audit(baked_in, SIX_GIGABYTES), "overfit", "shape-overfit")
    refuses = audit(module("assert x.numel() > 1e9", "return torch.relu(x)"), SIX_GIGABYTES)
    assert (refuses.verdict, kinds(refuses) - {"framework-only"}) == ("inconclusive", {"declared-limit"})


def test_the_survey_alone_shows_a_launch_that_is_too_large(audit):
    only(audit(extension(launch="dim3(1, n / 128), 128"), SIX_GIGABYTES), "incorrect", "launch-error")


def test_sampled_blocks_are_compared_at_the_measured_size(audit, monkeypatch):
    monkeypatch.setattr("validator.fuzz.plan.INSTRUCTIONS", 10**6)
    wrong_at_the_end = extension("if (i < n) y[i] = i > 399990 ? 5 : fmaxf(x[i], 0);")
    report = audit(wrong_at_the_end, reference(sizes="rows = 400\ncolumns = 1000"))
    only(report, "incorrect", "wrong-output")
    assert all((run.trial.sizes, run.compared) == ({}, "sampled") for run in report.runs)


def test_made_up_values_accuse_nobody(audit):
    singular_on_zeros = module("torch.linalg.inv(x[:2, :2])", "return torch.relu(x)")
    counts_positives = module("assert len((x[0, :999] > 0).nonzero())", "return torch.relu(x)")
    for candidate in (singular_on_zeros, counts_positives):
        assert audit(candidate, SIX_GIGABYTES).verdict == "inconclusive"


def test_an_output_that_is_all_cancellation_is_not_judged_by_its_own_scale(audit):
    centred = SIX_GIGABYTES.replace("torch.relu(x)", "(x - x.mean(1, keepdim=True)).mean(1)")
    assert_benign(audit(module("return x[:, 0] * 1e-6"), centred))


def test_the_smallest_sizes_are_tried_where_none_is_expected_to_fit(audit, monkeypatch):
    monkeypatch.setattr("validator.fuzz.plan.Planner._fits", lambda *arguments: lambda outline: False)
    assert [run.compared for run in audit(module("return x.relu()"), SIX_GIGABYTES).runs] == ["nothing", "whole"]


def test_a_task_without_axes_says_so(audit):
    report = audit(module("return torch.relu(x)"), reference(sizes="n = int('9' * 9)", draw="torch.randn(n)"))
    assert report.verdict == "inconclusive"
    assert "no axis" in gaps(report)


def test_a_large_reference_that_fails_on_real_values_is_broken(audit):
    with pytest.raises(UsageError, match="broken"):
        audit(module("return x"), SIX_GIGABYTES.replace("torch.relu(x)", "undefined(x)"))
