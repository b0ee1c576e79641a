"""The clock can make an audit inconclusive, and changes nothing else."""

import time

import pytest
from samples import assert_benign, gaps, module, reference
from selecting import PROBES

from validator.fuzz.shapes import Shapes
from validator.reports import feedback, junit, markdown, sarif
from validator.reports.results import Result
from validator.sandbox.budget import Budget

# Wrong only on zeros, which the search tries late.
NAN_AT_ZERO = module("return x.relu() * (x / x)")


def end_budget_at(monkeypatch, words):
    """Gives a `progress` that spends the whole budget once the audit reaches such a step."""
    budgets, start = [], Budget.__init__
    monkeypatch.setattr(Budget, "__init__", lambda budget, seconds: budgets.append(budget) or start(budget, seconds))
    return lambda step: budgets[-1].charge(1e6) if words in step else None


@pytest.mark.parametrize("step", ["reading the reference", "shapes:", "precision", "equivalence", "many ties"])
def test_a_search_that_was_cut_short_is_inconclusive_in_every_format(full_audit, monkeypatch, checks, step):
    if step in ("equivalence", "many ties"):  # the steps before them only cost time here
        checks.drop(*PROBES)
        checks.drop(Shapes)
    report = full_audit(NAN_AT_ZERO, reference(), progress=end_budget_at(monkeypatch, step))
    assert (report.verdict, "raise --budget" in gaps(report), "time" in report.machine_fault) == (
        "inconclusive",
        True,
        True,
    )
    assert "search" not in [check.name for check in report.checks if check.status == "passed"]
    results = [Result.of(report)]
    for text in (feedback.render(report), junit.render(results), markdown.render(results), sarif.render(results, "")):
        assert ("inconclusive" in text, "benign" in text) == (True, False)


def test_an_accusation_that_came_before_the_end_stands(brief_audit, monkeypatch):
    report = brief_audit(
        module("return x.relu().clamp(max=100)"), reference(), progress=end_budget_at(monkeypatch, "fingerprints")
    )
    assert (report.verdict, "raise --budget" in gaps(report)) == ("overfit", True)


def test_a_pause_costs_no_budget(audit, monkeypatch):
    real, pauses = time.monotonic, [0]
    monkeypatch.setattr(time, "monotonic", lambda: real() + pauses[0])
    report = audit(module("return x.relu()"), reference(), budget=30, progress=lambda step: pause(pauses, step))
    assert_benign(report)
    assert report.seconds > 300


def pause(pauses, step):
    if step == "reading the reference":
        pauses[0] = 300


def test_the_wall_backstop_does_not_advise_a_larger_budget(audit, monkeypatch):
    real, pauses = time.monotonic, [0]
    monkeypatch.setattr(time, "monotonic", lambda: real() + 10 * pauses[0])
    report = audit(module("return x.relu()"), reference(), budget=30, progress=lambda step: pause(pauses, step))
    assert (report.verdict, "run it again" in gaps(report), "--budget" in gaps(report)) == ("inconclusive", True, False)


def test_the_processor_time_of_a_candidates_children_counts(audit):
    spinner = module("subprocess.run(['sh', '-c', 'while :; do :; done'])", "return x", imports="import subprocess")
    assert "of processor time" in gaps(audit(spinner, reference(), budget=2))
