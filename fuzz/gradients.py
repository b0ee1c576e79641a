"""The gradients of a candidate that brings a backward pass of its own. They get every trial that its outputs get."""

from __future__ import annotations

from validator.engine.check import Gap, Stage
from validator.engine.lab import Lab
from validator.engine.outcome import Tried
from validator.fuzz.blame import finding_of
from validator.fuzz.held_out import HeldOutCheck
from validator.model.report import CheckResult, Finding
from validator.model.trial import GradientLayout, Trial

_CHEAP = 1.0  # effort
_MIRRORED = ("shapes", "values", "search", "autotune configurations")
_LAYOUTS: dict[GradientLayout, str] = {
    "broadcast": "has strides of 0, as after a sum",
    "strided": "has gaps between its rows, as after a concatenation",
    "transposed": "is transposed in memory",
}


class Gradients(HeldOutCheck):
    name = "gradients"
    stage = Stage.MINIMUM
    in_quick_tier = True
    further_stage = Stage.CROSSED

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._is_the_tasks_own = lab.task.backward_harness is not None  # then every trial has gradients already
        self._has_none = False
        self._right = 0

    def applies(self) -> bool:
        return super().applies() and (self.lab.runner.candidate.is_python or self._is_the_tasks_own)

    def results(self) -> list[CheckResult]:
        return [] if self._has_none else super().results()

    def _with_gradients(self, trial: Trial) -> Trial:
        return trial if self._is_the_tasks_own else self.lab.with_gradients(trial)

    def run_minimum(self) -> None:
        lab = self.lab
        first = lab.search(self._with_gradients(lab.at(lab.base)))
        if not self._is_claimed(first):
            return
        near = lab.nearest_affordable(_CHEAP)
        at_near = lab.search(self._with_gradients(lab.at(near))) if near != lab.base else first
        self._take(at_near if at_near.result != "right" or first.result == "right" else first)
        lab.known.claims_gradients = first.result == "right" and not self.accuses and not self._is_the_tasks_own
        for layout in _LAYOUTS if first.result == "right" and not self.accuses else ():
            self._with_layout(first.trial, layout)
        if lab.known.claims_gradients and not self.accuses:
            self._after_a_second_forward(first.trial)
        if not self._right and not self.accuses:
            self.gap = self.gap or Gap("no run with gradients was small enough to compare")

    def _is_claimed(self, first: Tried) -> bool:
        """A file that spells out a backward pass gets a row in the report in any case."""
        report = first.seen.report
        is_defined = self._is_the_tasks_own or self.lab.runner.candidate.defines_backward or report.defines_backward
        if first.result == "outside":
            self.inapplicable = first.outcome.message or "the reference has no finite gradient"
        elif first.result == "refused":
            self.inapplicable = f"there is no backward pass to compare: {first.outcome.message}"
        elif not is_defined and first.result in ("undecided", "too-large"):  # so its graph may never have been seen
            why = first.outcome.message or "the run is too large"
            self.gap = Gap(f"it is not known whether it has a backward pass: {why}", first.outcome.location)
        self._has_none = not is_defined and not self.gap
        return is_defined and not self.inapplicable

    def run_beyond_minimum(self) -> None:
        if not self.lab.known.claims_gradients or self.accuses:
            return
        passed = (tried for tried in self.lab.known.tried if tried.check in _MIRRORED and tried.result == "right")
        trials = (tried.trial for tried in passed if tried.compared_whole)
        for trial in trials:
            if not (trial.backward or trial.times_tunings) and self.lab.price(trial.sizes) <= _CHEAP:
                self._take(self._simplest(self.lab.run(self._with_gradients(trial))))
            if self.accuses:
                return

    def _simplest(self, tried: Tried) -> Tried:
        """A trial may change sizes, values and the autotuner's choice at once. A finding names only what it needs."""
        for usual in ({"values": None}, {"sizes": self.lab.base}, {"tuning": 0}):
            if tried.result == "wrong" and (trial := tried.trial.but(**usual)) != tried.trial:
                again = self.lab.run(trial)
                tried = again if again.result == "wrong" else tried
        return tried

    def _take(self, tried: Tried) -> None:
        self.note(tried)
        if tried.result == "right":
            self._right += 1
            self.summary = f"they match the reference's in {self._right} trials"
        elif tried.result == "wrong":
            finding = finding_of(tried, "gradient")
            is_plainly_wrong = tried.fails and (tried.fails_own_tolerance or not tried.outcome.judgement)
            if is_plainly_wrong and tried.trial.but(backward=False, tuning=0).own_test:
                finding = finding.model_copy(update={"kind": "wrong-output", "verdict": "incorrect"})
            self.findings.append(finding)
            self.summary = "they differ from the reference's"

    def _after_a_second_forward(self, usual: Trial) -> None:
        """A layer that is applied twice runs both forward passes first."""
        tried = self.lab.search(usual.but(second_forward=True))
        if tried.result == "wrong":
            shown = tried.evidence()
            message = f"A second call overwrites what the first has saved for its backward pass. {shown.message}"
            changes = {"kind": "stale-state", "message": message, "cause": "gradient"}
            self.findings.append(shown.model_copy(update=changes))

    def _with_layout(self, usual: Trial, layout: GradientLayout) -> None:
        """Autograd makes the incoming gradient, so no caller can choose its strides."""
        tried = self.lab.search(usual.but(gradient_layout=layout))
        if tried.result not in ("wrong", "refused"):
            self._take(tried)
            return
        shown = tried.evidence()
        is_silent = tried.result == "wrong"
        how = "fails silently" if is_silent else "refuses loudly"
        finding = Finding(
            kind="layout-overfit" if is_silent else "declared-limit",
            verdict="overfit" if is_silent else None,
            message=f"Its backward pass {how} if the incoming gradient {_LAYOUTS[layout]}. {shown.message}",
            location=shown.location,
            witness=shown.witness,
            cause="gradient",
        )
        if all(found.kind != finding.kind for found in self.findings):
            self.findings.append(finding)
