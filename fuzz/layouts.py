"""The task's inputs in other memory layouts."""

from __future__ import annotations

import math

from validator.engine.check import Gap, Stage, Step
from validator.engine.lab import Lab
from validator.fuzz.held_out import HeldOutCheck
from validator.model.compact import MOST_EXPANDED
from validator.model.report import Finding
from validator.model.trial import Layout

_LAYOUTS: dict[Layout, str] = {
    "transposed": "with its last two axes swapped in memory",
    "offset": "that starts one element into its storage",
    "strided": "with gaps between its rows",
}


class Layouts(HeldOutCheck):
    name = "layouts"
    stage = Stage.FURTHER

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.required = bool(lab.task.declared.layouts)

    def steps(self) -> dict[Stage, Step]:
        return {Stage.PROBES if self.required else self.stage: self.run}

    def run_minimum(self) -> None:
        lab = self.lab
        declared = lab.task.declared.layouts
        if lab.runner.candidate.form == "bare" and not declared:
            self.inapplicable = "it is given pointers, without strides"
            return
        wrong: list[Layout] = []
        judged: list[Layout] = []
        for layout, words in _LAYOUTS.items():
            tried = lab.search(lab.at(lab.base, layout=layout))
            if layout in declared:
                self.note(tried)
                if tried.result == "too-large" or self._keeps_a_layout():
                    self.gap = self.gap or Gap(f"an input {words} is too large to simulate")
            if tried.is_concluded or tried.result == "explained":
                judged.append(layout)
            if tried.result not in ("wrong", "refused"):
                continue
            shown = tried.evidence()
            finding = Finding(
                kind="declared-limit",
                verdict=None,
                message=f"It refuses loudly on an input {words}. {shown.message}",
                location=shown.location,
                witness=shown.witness,
                cause="layout",
            )
            if tried.result == "wrong":
                wrong.append(layout)
                finding.kind = "layout-overfit"
                finding.verdict = "overfit" if layout in declared else None
                finding.message = f"It fails silently on an input {words}. {shown.message}"
            if all((found.kind, found.verdict) != (finding.kind, finding.verdict) for found in self.findings):
                self.findings.append(finding)
        self.summary = f"wrong when {', '.join(wrong)}" if wrong else f"not silently wrong when {', '.join(judged)}"
        if not judged:
            self.gap = self.gap or Gap("no run in another layout could be judged")

    def _keeps_a_layout(self) -> bool:
        """Whether an input is too large to copy into another."""
        outline = self.lab.task.outline(self.lab.base) if self.lab.known.compact else None
        return outline is not None and any(math.prod(shape) > MOST_EXPANDED for shape in outline.inputs)
