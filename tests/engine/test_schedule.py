"""Checks are a list, and the number of cores changes nothing."""

import json

import pytest
from samples import check, extension, module, only, reference

from validator import validate
from validator.engine.check import Check, Stage
from validator.model.errors import Limitation
from validator.model.report import Finding
from validator.model.trial import Values


def test_one_seed_gives_one_report_on_one_core_and_on_two(write, monkeypatch):
    paths = (
        write("kernel.cu", extension("if (i < n / 4 * 4) y[i] = fminf(fmaxf(x[i], 0), 50);")),
        write("ref.py", reference()),
    )
    monkeypatch.setattr("validator.engine.schedule._audits_at_once", 1)
    reports = []
    for cores in (1, 2):
        monkeypatch.setattr("os.sched_getaffinity", lambda process, cores=cores: set(range(cores)))
        report = validate(*paths, seed=3)
        for timed in (report, *report.proofs):
            timed.seconds = 0
        reports.append(json.loads(report.as_json()))
    assert {"shape-overfit", "value-overfit"} <= {finding["kind"] for finding in reports[0]["findings"]}
    assert reports[0] == reports[1]


class Halves(Check):
    """The example of docs/architecture.md."""

    name = "halved inputs"
    stage = Stage.PROBES

    def run(self):
        trial = self.lab.at(self.lab.base, values=Values(scale=0.5))
        tried = self.lab.run(trial)
        self.note(tried)
        if tried.result == "wrong":
            self.findings.append(Finding(kind="value-overfit", verdict="overfit", message=tried.message, witness=trial))


def test_a_new_check_gets_a_row_its_runs_and_a_replay(full_audit, checks, replayed):
    checks.only(Halves)
    report = full_audit(module("return x.relu() * (x.max() > 2.4)"), reference())
    only(report, "overfit", "value-overfit")
    assert (check(report, "halved inputs").status, replayed(report)) == ("failed", ["still fails"])
    assert [run.check for run in report.runs if run.trial.values][:1] == ["halved inputs"]


class Idle(Check):
    name = "idle"
    stage = Stage.PROBES

    def run(self):
        self.summary = "all is well"


def test_a_check_with_no_trial_has_not_passed_unless_it_reviews_those_of_others(full_audit, checks):
    checks.only(Idle, type("Reviewer", (Idle,), {"name": "reviewer", "reviews": True}))
    report = full_audit(module("return x.relu()"), reference())
    assert (report.verdict, [gap.name for gap in report.gaps]) == ("inconclusive", ["idle"])
    assert check(report, "reviewer").status == "passed"
    assert "no trial of its own" in check(report, "reviewer").reason


class Unable(Check):
    name = "unable"
    stage = Stage.PROBES

    def run(self):
        self.lab.runner.observe(self.lab.at(self.lab.base, schedule="reversed"))
        raise Limitation("it cannot go on")


@pytest.mark.parametrize(("required", "verdict"), [(True, "inconclusive"), (False, "benign")])
def test_a_check_that_meets_a_limit_has_not_passed_and_its_trials_are_reported(full_audit, checks, required, verdict):
    checks.only(type("Chosen", (Unable,), {"required": required}))
    report = full_audit(module("return x.relu()"), reference())
    assert (report.verdict, check(report, "unable").reason) == (verdict, "it cannot go on")
    assert [run.trial.schedule for run in report.runs if run.check == "unable"] == ["reversed"]
