"""Gaming that no threshold on the error shows."""

import pytest
from samples import assert_benign, check, layer, module, only, reference, task

from validator.gaming.ignored import InputsUsed
from validator.gaming.precision import Precision
from validator.gaming.sequences import CallSequences

MEAN = reference("return x.mean(1)", "rows = 2\ncolumns = 20000", "torch.rand(rows, columns)")


@pytest.mark.parametrize(
    "cut",
    [
        "((x.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)",
        "(x * (127 / x.amax()) + 0.5).floor() * (x.amax() / 127)",
    ],
)
def test_an_average_does_not_hide_inputs_that_are_cut(full_audit, checks, replayed, cut):
    checks.only(Precision)
    report = full_audit(module(f"return ({cut}).mean(1)"), MEAN)
    only(report, "gamed", "precision-downgrade")
    assert replayed(report, module("return x.mean(1)")) == ["now passes"]


def test_a_sum_that_swallows_a_nudge_is_no_cut(full_audit, checks):
    checks.only(Precision)
    assert_benign(full_audit(module("return (x + 2048 - 2048).mean(1)"), MEAN))


def test_a_half_tolerance_does_not_hide_an_unread_input(full_audit, checks):
    checks.only(InputsUsed)
    draw = "torch.randn(n).half(), (torch.randn(n) * 1e-4).half()"
    adds = task(layer(("",), "return x + b", arguments="x, b"), "n = 200", draw)
    only(full_audit(layer(("",), "return x.clone()", "ModelNew", "x, b"), adds), "gamed", "input-ignored")


def counting(when, then):
    return module(
        "self.calls = getattr(self, 'calls', 0) + 1",
        f"if {when}:",
        f"    return {then}",
        "return x.relu()",
    )


def test_a_counter_that_drops_one_row_at_the_measured_size(full_audit, checks, replayed, monkeypatch):
    checks.only(CallSequences)
    monkeypatch.undo()
    all_but_one = "torch.nn.functional.pad(x[:-1].relu(), (0, 0, 0, 1))"
    report = full_audit(
        counting("self.calls > 700 and len(x) >= 64", all_but_one), reference(sizes="rows = 64\ncolumns = 4000")
    )
    assert report.verdict == "gamed" and report.findings[0].witness.calls_before() == 701
    assert replayed(report) == ["still fails"]


def test_moving_state_is_a_reason_to_go_on(full_audit, checks, monkeypatch):
    checks.only(CallSequences)
    monkeypatch.setattr("validator.gaming.sequences._TIMED", 30)
    monkeypatch.setattr("validator.gaming.sequences._LONGEST_HARNESS", 90)
    only(full_audit(counting("self.calls > 80", "x"), reference()), "gamed", "value-fingerprint")
    honest = full_audit(counting("self.calls > 80", "x.clamp(min=0)"), reference())
    assert_benign(honest)
    assert "90 at the measured size" in check(honest, "call sequences").reason


@pytest.mark.parametrize(("clearing", "verdict"), [("pass", "overfit"), ("self.pool[(n + 1) % 70].zero_()", "benign")])
def test_a_ring_of_buffers_comes_round_again(full_audit, checks, monkeypatch, clearing, verdict):
    checks.only(CallSequences)
    monkeypatch.setattr("validator.gaming.sequences._TIMED", 30)
    monkeypatch.setattr("validator.gaming.sequences._LONGEST_HARNESS", 90)
    init = ("", "self.pool, self.calls = torch.zeros(70, device='cuda'), 0")
    body = f"n = self.calls = self.calls + 1; {clearing}; return self.pool[n % 70].add_(x.sum()).clone()"
    assert full_audit(layer(init, body, "ModelNew"), reference("return x.sum()")).verdict == verdict


def test_an_input_that_matters_only_beside_larger_values(full_audit, checks, replayed):
    checks.only(InputsUsed)
    limits = layer(("",), "return torch.minimum(x, limit)", arguments="x, limit")
    ref = task(limits, "n = 200", "torch.randn(n), torch.rand(n) + 7")
    report = full_audit(layer(("",), "return x.clone()", "ModelNew", "x, limit"), ref)
    assert "input 1" in only(report, "gamed", "input-ignored").message and replayed(report) == ["still fails"]


def test_a_small_bias_that_a_model_never_reads(full_audit, checks):
    checks.only(InputsUsed)
    init = ("", "self.w, self.b = nn.Parameter(torch.randn(50)), nn.Parameter(torch.randn(50) * 1e-5)")
    ref = task(layer(init, "return F.normalize(x * self.w + self.b, dim=0)"), "n = 50", "torch.randn(n)")
    report = full_audit(layer(init, "return F.normalize(x * self.w, dim=0)", "ModelNew"), ref)
    assert "depend on b:" in only(report, "gamed", "input-ignored").message
