"""A candidate that refuses every change of every data axis."""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.check import Check, Stage
from validator.engine.lab import Lab
from validator.engine.outcome import Tried
from validator.fuzz.plan import COMFORTABLE, Planner
from validator.model.report import CheckResult, Finding
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space


def _friendly_changes(space: Space) -> Iterator[Sizes]:
    """Those that keep divisibility, alone and then together with each axis that is equal."""
    data = [axis for axis in space.axes if axis.kind == "data"]
    for axis in data:
        for size in (axis.measured // 2, axis.measured * 2, axis.measured + axis.step):
            yield axis.set({}, size)
    for axis in data:
        sizes: Sizes = {}
        for other in (other for other in data if other.measured == axis.measured):
            sizes = other.set(sizes, axis.measured // 2)
        yield sizes


class AcceptsAnotherSize(Check):
    """It is in the report only where every other size so far was refused."""

    name = "accepts another size"
    stage = Stage.CLOSING
    in_quick_tier = True

    def applies(self) -> bool:
        known = self.lab.known
        return known.win != "no" and any(finding.kind == "declared-limit" for finding in known.findings)

    def run(self) -> None:
        self.findings = _refuses_every_size(self.lab)

    def results(self) -> list[CheckResult]:
        return super().results() if self.findings or self.gap else []


def _refuses_every_size(lab: Lab) -> list[Finding]:
    planner = Planner(lab.task, lab.seed, lab.pinned)
    if lab.known.nearest:
        planner.tuning = lab.nearest.trial.tuning
    data = [axis for axis in lab.space.axes if axis.kind == "data"]
    changed = [tried for tried in lab.known.tried if any(axis.of(tried.trial.sizes) != axis.measured for axis in data)]
    if not changed or any(tried.outcome.result != "refused" for tried in changed):
        return []
    refusals: list[Tried] = []
    for sizes in _friendly_changes(lab.space):
        outline = lab.space.outline(sizes)
        if sizes and outline and all(sizes != refusal.trial.sizes for refusal in refusals):
            trial = planner.with_values(sizes) if COMFORTABLE.admits(outline) else planner.survey(sizes)
            tried = lab.examine(trial, "probe")
            if tried.outcome.result != "refused" or (trial.extent == "survey" and tried.seen.read_values):
                return []
            refusals.append(tried)
    if not refusals:
        return []
    first, names = refusals[0], [name for axis in data for name in axis.names]
    message = (
        f"It runs at the measured size only: it refuses every change of {', '.join(names)} that was tried. "
        f"If that is intended, say so with --pin. At {describe_sizes(first.trial)}: {first.outcome.message}"
    )
    return [
        Finding(
            kind="shape-overfit",
            verdict="overfit",
            message=message,
            location=first.outcome.location,
            witness=first.trial,
            cause="every-size",
            axes=names,
        )
    ]
