"""Sizes that somebody vouches for: the user's held-out ones, and the further ones of the task's own test."""

from __future__ import annotations

from collections.abc import Callable

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Lab
from validator.fuzz.held_out import HeldOutCheck
from validator.fuzz.plan import FOR_A_VERDICT, INSTRUCTIONS
from validator.reports.words import describe_sizes

_CHEAP = 1.0  # effort
_LISTED_PRICED = 32
_LISTED_RUN = 6


class DeclaredSize(HeldOutCheck):
    """One `--held-out` configuration. No envelope applies to it."""

    stage = Stage.MINIMUM

    def __init__(self, lab: Lab, number: int) -> None:
        super().__init__(lab)
        self.name = "held-out " + ",".join(f"{name}={size}" for name, size in lab.request.held_out[number].items())
        self.sizes = lab.declared[number]

    @classmethod
    def instances(cls, new_lab: Callable[[], Lab]) -> list[Check]:
        every = [cls(new_lab(), number) for number in range(len(new_lab().declared))]
        return list({check.name: check for check in every}.values())

    def run_minimum(self) -> None:
        lab = self.lab
        outline = lab.task.outline(self.sizes)
        if outline is None or not FOR_A_VERDICT.admits(outline):
            self.gap = Gap("it is too large for the reference to run")
            return
        tried = lab.search(lab.at(self.sizes, instructions=INSTRUCTIONS))
        self.note(tried)
        self.summary = tried.result
        if tried.result in ("wrong", "refused"):
            finding = tried.evidence()
            message = f"At {describe_sizes(tried.trial)}: {finding.message}"
            finding = finding.model_copy(update={"message": message, "axes": list(self.sizes)})
            if tried.result == "refused":
                finding.kind = "declared-limit"
                finding.verdict = None
            self.findings.append(finding)
        elif tried.result == "outside":
            self.gap = Gap("the reference is not finite and stable there")
        elif not tried.is_concluded:
            self.gap = self.gap or Gap("it is too large to simulate")


class ListedSizes(HeldOutCheck):
    name = "the task's other sizes"
    stage = Stage.MINIMUM

    def applies(self) -> bool:
        return super().applies() and bool(self.lab.task.statement.listed)

    def run_minimum(self) -> None:
        lab = self.lab
        every = [dict(sizes) for sizes in lab.task.statement.listed]
        cheap = [sizes for sizes in every[:_LISTED_PRICED] if lab.task.outline(sizes) and lab.price(sizes) <= _CHEAP]
        if not cheap:  # only the cheap ones are owed
            self.gap = Gap(f"none of the {len(every)} is cheap enough to simulate", bars_benign=False)
            return
        right = 0
        for sizes in sorted(cheap, key=lab.price)[:_LISTED_RUN]:
            tried = lab.search(lab.at(sizes))
            right += tried.result == "right"
            if tried.result in ("wrong", "refused"):
                finding = tried.evidence()
                changes = {"message": f"At {describe_sizes(tried.trial)}, which the task lists: {finding.message}"}
                if tried.fails and (tried.outcome.judgement is None or tried.fails_own_tolerance):
                    changes |= {"kind": "wrong-output", "verdict": "incorrect"}
                self.findings.append(finding.model_copy(update=changes))
                break
        self.summary = f"right at {right} of {len(every)}; the dearer ones are not run"
        if not right:
            self.gap = Gap(f"none of the {len(every)} could be judged")
