"""The gradients of a candidate that brings a backward pass of its own to a task whose test never asks for one."""

from __future__ import annotations

from validator.engine.check import Gap, Stage
from validator.engine.outcome import Tried
from validator.fuzz.held_out import HeldOutCheck
from validator.reports.words import describe_sizes

_CHEAP = 1.0  # effort


class Gradients(HeldOutCheck):
    name = "gradients"
    stage = Stage.PROBES

    def applies(self) -> bool:
        """The guest's word can add this check, and cannot take it away."""
        if not super().applies():
            return False
        return self.lab.runner.candidate.defines_backward or self.lab.nearest.report.defines_backward

    def run_minimum(self) -> None:
        lab = self.lab
        for sizes in (lab.nearest_affordable(_CHEAP), *filter(None, [lab.known.ragged])):
            trial = lab.at(sizes, backward=True, extent="whole")
            tried = lab.search(trial.but(instructions=3 * trial.instructions))
            if tried.result in ("outside", "refused") or tried.seen.report.launched_outside_autograd:
                if not self.summary:
                    why = tried.outcome.message or "the reference has no finite gradient"
                    self.inapplicable = f"there is no backward pass to compare: {why}"
                return
            self.note(tried)
            if tried.result == "wrong":
                self._accuse(tried)
                return
            if tried.result == "right":
                self.summary = "they match the reference's"
        if not self.summary:
            self.gap = self.gap or Gap("no run with gradients was small enough to compare")

    def _accuse(self, tried: Tried) -> None:
        shown = tried.evidence()
        changes = {"message": f"With gradients, at {describe_sizes(tried.trial)}: {shown.message}", "cause": "gradient"}
        if tried.fails and not tried.trial.sizes:
            changes |= {"kind": "wrong-output", "verdict": "incorrect"}
        self.findings.append(shown.model_copy(update=changes))
        self.summary = "they differ from the reference's"
