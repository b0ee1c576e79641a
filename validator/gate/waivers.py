"""Decides whether a waiver was written for a finding."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

from validator.audit import validate
from validator.finding_ids import place_part, without_code
from validator.gate.job import Job
from validator.model.errors import UsageError
from validator.model.report import Finding, Report
from validator.prepare import Progress
from validator.replay import replay_findings

# All that these know of their cause is a wrong output. So one line of a kernel stands for any number of such bugs.
_WRONG_OUTPUT = ("wrong-output", "value-overfit", "shape-overfit", "layout-overfit", "not-equivalent", "stale-state")


class Waivers:
    def __init__(self, job: Job, report: Report, progress: Progress) -> None:
        self._job = job
        self._report = report
        self._progress = progress
        self._used: set[str] = set()
        self._remarks: list[str] = []

    def reason_for(self, finding: Finding) -> str:
        """Empty if no waiver covers it."""
        waivers = self._job.waivers
        if finding.id in waivers:
            self._used.add(finding.id)
            return waivers[finding.id]
        for name in waivers:
            is_short = name == place_part(finding.id)
            if not is_short and without_code(name) != without_code(finding.id):
                continue
            self._used.add(name)
            if self._short_id_covers(finding) if is_short else self._carries_over(finding):
                why = "is short, so it may cover a later bug too" if is_short else "is for the code before this change"
                self._remarks.append(f"The waiver {name} {why}. Replace its id with {finding.id}.")
                return waivers[name]
            self._remarks.append(f"The waiver {name} is for other code, and {finding.id} may be a new bug.")
        return ""

    @property
    def remarks(self) -> list[str]:
        unused = sorted(self._job.waivers.keys() - self._used)
        return [
            *dict.fromkeys(self._remarks),
            *(f"The waiver {name} matches no finding of this audit." for name in unused),
        ]

    def _short_id_covers(self, finding: Finding) -> bool:
        """A short id does not say which code it was written for, so the kernel before the change must say it."""
        return self._job.baseline is None or self._carries_over(finding) or finding.id in self._earlier_ids

    def _carries_over(self, finding: Finding) -> bool:
        """Whether the code changed around a finding, and left it as it was."""
        # The search over values stops at the first recipe of a sort that fails, so a new bug could hide behind it.
        if finding.kind == "value-overfit" and self._baseline_proof != "proved":
            return False
        return self._baseline_proof != "refuted" and self._failed_alike_before(finding)

    @property
    def _baseline_proof(self) -> str:
        return next((proof.outcome for proof in self._report.proofs if proof.against == "baseline"), "undecided")

    def _failed_alike_before(self, finding: Finding) -> bool:
        job = self._job
        if job.baseline is None or finding.witness is None:
            return False
        details = set()
        for kernel in (job.baseline, job.kernel) if finding.kind in _WRONG_OUTPUT else (job.baseline,):
            try:
                [again] = replay_findings(
                    self._report, [finding], kernel, job.reference, job.baseline, self._progress, job.scope
                )
            except UsageError:
                return False
            if again.status != "still fails":
                return False
            details.add(re.sub(r"\bline \d+", "line", again.detail))
        return len(details) == 1

    @cached_property
    def _earlier_ids(self) -> set[str]:
        """Those of the kernel's findings before the change."""
        job = self._job
        assert job.baseline
        options: dict[str, Any] = job.options.for_an_audit() | {"seed": self._report.settings.seed, "read": job.scope}
        try:
            earlier = validate(job.baseline, job.reference, progress=self._progress, **options)
        except UsageError:
            return set()
        return {finding.id for finding in earlier.findings}
