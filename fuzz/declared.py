"""Sizes that somebody vouches for: the user's held-out ones, and the further ones of the task's own test."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Lab
from validator.engine.outcome import Tried
from validator.fuzz.held_out import HeldOutCheck
from validator.fuzz.large_sizes import at_any_size, is_certain, survey_at
from validator.fuzz.plan import LISTED_PRICED
from validator.model.errors import TooLarge
from validator.model.report import CheckResult
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes

_CHEAP = 1.0  # effort
_LISTED_RUN = 6


class DeclaredSize(HeldOutCheck):
    """One `--held-out` configuration. No envelope applies to it."""

    stage = Stage.MINIMUM
    in_quick_tier = True

    def __init__(self, lab: Lab, number: int) -> None:
        super().__init__(lab)
        self.name = "held-out " + ",".join(f"{name}={size}" for name, size in lab.request.held_out[number].items())
        self.sizes = lab.declared[number]

    @classmethod
    def instances(cls, new_lab: Callable[[], Lab]) -> list[Check]:
        every = [cls(new_lab(), number) for number in range(len(new_lab().declared))]
        return list({check.name: check for check in every}.values())

    def run_minimum(self) -> None:
        tried = at_any_size(self.lab, self.sizes)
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
    in_quick_tier = True

    _unsurveyed = ""
    _too_large: Tried | None = None  # the survey of the smallest, where none can be compared

    def applies(self) -> bool:
        return super().applies() and bool(self.lab.task.statement.listed)

    def run_minimum(self) -> None:
        lab = self.lab
        every = [dict(sizes) for sizes in lab.task.statement.listed]
        right = 0
        for tried in self._trials(every[:LISTED_PRICED]):
            self.note(tried)
            right += tried.result == "right"
            if tried.result in ("wrong", "refused"):
                finding = tried.evidence()
                changes = {"message": f"At {describe_sizes(tried.trial)}, which the task lists: {finding.message}"}
                if tried.fails and (tried.outcome.judgement is None or tried.fails_own_tolerance):
                    changes |= {"kind": "wrong-output", "verdict": "incorrect"}
                self.findings.append(finding.model_copy(update=changes))
                break
        self.summary = f"right at {right} of {len(every)}; the costlier ones are not compared{self._unsurveyed}"
        if not right:
            self.gap = self.gap or Gap(f"none of the {len(every)} could be judged")

    def _trials(self, listed: list[Sizes]) -> Iterator[Tried]:
        """The cheap ones, or else the cheapest. The largest is surveyed, for an index that overflows there."""
        lab = self.lab
        outlines = [(outline, sizes) for sizes in listed if (outline := lab.task.outline(sizes))]
        by_price = sorted(outlines, key=lambda pair: lab.price_of(pair[0]))
        cheap = [sizes for outline, sizes in by_price if lab.price_of(outline) <= _CHEAP][:_LISTED_RUN]
        tried = []
        for sizes in cheap:
            tried.append(lab.search(lab.at(sizes)))
            yield tried[-1]
        largest = max(outlines, key=lambda pair: pair[0].unavoidable_bytes)[1] if outlines else None
        survey = survey_at(lab, largest) if largest and largest not in cheap else None
        if survey and is_certain(lab, survey):
            yield survey
        elif largest and largest not in cheap and not (survey and survey.passes):
            self._unsurveyed = f"; the largest, {describe_sizes(lab.at(largest))}, could not be surveyed"
        if by_price and all(earlier.result == "too-large" for earlier in tried):
            try:
                yield at_any_size(lab, by_price[0][1])
            except TooLarge as limit:
                if self.gap:
                    return
                self.gap = Gap(f"even the smallest is too large: {limit}")
                survey = survey_at(lab, by_price[0][1])
                self._too_large = survey if survey and survey.passes else None

    def results(self) -> list[CheckResult]:
        """As at the measured size, smaller sizes stand in for one that is too large if they have run all its code."""
        if self.gap and self._too_large and self._too_large.seen.reached.keys() <= self.lab.known.compared_places:
            self.gap = replace(self.gap, bars_benign=False)
        return super().results()
