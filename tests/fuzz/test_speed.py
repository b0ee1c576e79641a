"""Modelled speed against a baseline."""

import pytest
from samples import assert_benign, check, extension, gaps, module, note, only, reference

from validator.fuzz.shapes import Shapes
from validator.fuzz.speed import SpeedTransfer

pytestmark = pytest.mark.usefixtures("no_probes")

PREFIX = reference("return x.cumsum(1)", "rows = 2048\ncolumns = 8", "torch.rand(rows, columns)")
QUADRATIC = extension(
    "if (i >= n / 65536) return; int c = i % (n % 65536); float s = 0; for (int k = 0; k <= c; ++k) s += x[i - k]; y[i] = s;",
    "int64_t total = n; n = n * 65536 + x.size(1);",
    "(total + 127) / 128, 128",
)
# One block for each row: linear, but wasteful on short rows.
LINEAR = extension(
    "__shared__ float s[256]; int t = threadIdx.x; float carry = 0; x += blockIdx.x * n, y += blockIdx.x * n;"
    " for (int at = 0; at < n; at += 256) { s[t] = at + t < n ? x[at + t] : 0; __syncthreads();"
    " for (int d = 1; d < 256; d *= 2) { float v = t >= d ? s[t - d] : 0; __syncthreads(); s[t] += v; __syncthreads(); }"
    " if (at + t < n) y[at + t] = carry + s[t]; carry += s[255]; __syncthreads(); }",
    "n = x.size(1);",
    "x.size(0), 256",
)
SMALL = reference(sizes="rows = 64\ncolumns = 512")


def test_a_win_that_a_longer_axis_turns_into_a_cliff(brief_audit, replayed):
    report = brief_audit(QUADRATIC, PREFIX, baseline=LINEAR)
    assert only(report, "overfit", "perf-cliff").axes == ["columns"]
    assert (report.speed.transfer, report.speed.source) == ("does-not-transfer", "modelled")
    assert (replayed(report), replayed(report, LINEAR)) == (["still fails"], ["now passes"])


def test_without_a_baseline_a_cliff_is_a_note(full_audit, checks):
    checks.only(Shapes, SpeedTransfer)
    report = full_audit(QUADRATIC, PREFIX.replace("2048", "20000"), pin=["rows"])
    assert_benign(report)
    assert ("--baseline" in note(report, "perf-cliff").message, report.speed.transfer) == (True, "no-baseline")


def test_a_win_that_transfers_and_a_loss_that_has_nothing_to_transfer(brief_audit):
    serial = extension("for (int k = threadIdx.x; k < n; k += 32) y[k] = fmaxf(x[k], 0);", launch="1, 32")
    report = brief_audit(extension(), SMALL, baseline=serial, held_out=[{"rows": 50}])
    assert_benign(report)
    assert report.speed.transfer == "transfers"
    assert [point.role for point in report.speed.points][:3] == ["measured", "declared", "drawn"]
    assert all(0 < point.roofline_share <= 1.01 for point in report.speed.points)
    assert brief_audit(serial, SMALL, baseline=extension()).speed.transfer == "no-win"


def test_a_baseline_that_drops_work_makes_no_cliff(brief_audit):
    lazy = extension("for (int k = threadIdx.x; k < min(n, 32768L); k += 32) y[k] = fmaxf(x[k], 0);", launch="1, 32")
    few_blocks = extension("for (int k = i; k < n; k += 128) y[k] = fmaxf(x[k], 0);", launch="4, 32")
    assert_benign(brief_audit(few_blocks, SMALL, baseline=lazy))


def test_a_wrong_baseline_is_said_so(brief_audit):
    report = brief_audit(extension(), SMALL, baseline=module("return x + 1"), pin=["rows", "columns"])
    assert (report.verdict, check(report, "speed").status) == ("inconclusive", "not-run")
    assert "baseline does not pass" in gaps(report)


def test_a_loop_too_long_to_model_is_extrapolated_against_the_baseline(full_audit, checks, monkeypatch):
    checks.only(SpeedTransfer)
    loop = "for (int64_t k = threadIdx.x; k < n; k += blockDim.x) y[k] = fmaxf(x[k], 0);"
    kernels = extension(loop, launch="1, 256"), reference(sizes="n = 1 << 21", draw="torch.randn(n)")
    baseline = extension(loop, launch="1, 32")
    monkeypatch.setattr("validator.fuzz.speed._WITH_VALUES", 0)
    monkeypatch.setattr("validator.fuzz.speed.SpeedTransfer._drawn", lambda self: iter(()))
    modelled = full_audit(*kernels, baseline=baseline).speed.points[0]
    monkeypatch.setattr("validator.engine.timing._SURVEY_INSTRUCTIONS", 10**6)
    report = full_audit(*kernels, baseline=baseline)
    assert_benign(report)
    point = report.speed.points[0]
    assert "extrapolated" in point.bound and "extrapolated" not in modelled.bound
    assert point.speedup == pytest.approx(modelled.speedup, rel=0.25)
