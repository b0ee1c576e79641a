"""Buffers that the reference updates as it is called, such as running statistics."""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Lab
from validator.model.report import CheckResult, Finding
from validator.model.trial import Step, Trial, Values
from validator.reports.words import describe_conditions
from validator.tasks.reals import reals_of
from validator.tasks.shrink import Sizes

_CALLS = 3
_SHAPES = 3
_FEW = 5  # rows, at which a correction for the sample's size shows
_INSTRUCTIONS = 40  # times those of one call


class RunningStatistics(Check):
    """A wrong buffer accuses only through a later output that it spoils."""

    name = "running statistics"
    stage = Stage.PROBES
    in_quick_tier = True

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._updates_none = False

    def applies(self) -> bool:
        return super().applies() and self.lab.task.may_update_buffers

    def results(self) -> list[CheckResult]:
        return [] if self._updates_none else super().results()

    def run(self) -> None:
        lab = self.lab
        usual = self._calls_at(lab.nearest_affordable(0.3))
        updated = lab.runner.solution(usual.but(buffers=True)).problem.body["calls"][-1]["buffers"]
        if not updated:
            self._updates_none = True
            return
        tried = lab.run(usual.but(buffers=True))
        if len(tried.seen.report.unclaimed) == len(updated):
            self.inapplicable = "it holds none of the buffers that the reference updates"
            return
        if tried.result not in ("right", "wrong"):
            self.gap = Gap(f"its buffers could not be compared: {tried.message or tried.result}")
        self.summary = f"they match the reference's after each of {_CALLS} calls"
        for trial in (usual, *self._others()):
            if all(finding.kind != "stale-state" for finding in self.findings):
                self._try(trial)

    def _calls_at(self, sizes: Sizes) -> Trial:
        trial = self.lab.at(sizes, extent="whole", steps=[Step(times=_CALLS)])
        return trial.but(instructions=_INSTRUCTIONS * trial.instructions)

    def _others(self) -> Iterator[Trial]:
        """No output shows the update, so the other checks' trials say nothing of it."""
        lab = self.lab
        cheap = self._calls_at(lab.base)
        yield cheap.but(values=Values(pattern="signed", offset=-3, scale=10))
        passed = [sizes for sizes, result in lab.known.shapes[1:] if result == "right" and lab.price(sizes) <= 0.1]
        yield from map(self._calls_at, passed[:_SHAPES])
        data = [axis for axis in lab.space.axes if axis.kind == "data"]
        if not lab.known.is_avoided(few := lab.configurations.tiny(lab.base, data, _FEW)):
            yield self._calls_at(few)
        for other in lab.configurations.for_one_model(lab.base)[:1]:
            yield cheap.but(steps=[Step(), Step(sizes=other), Step()])
        for real in reals_of(lab.task, lab.base, lab.space.pinned):
            yield cheap.but(constants={real.name: real.low})

    def _try(self, usual: Trial) -> None:
        lab = self.lab
        tried = lab.run(usual.but(buffers=True))
        self.note(tried)
        if tried.result != "wrong" or lab.run(usual).result != "right":
            return
        later = lab.run(usual.but(steps=[*usual.steps, Step(evaluates=True)]))
        opening = f"It leaves a buffer wrong at {describe_conditions(usual)}"
        finding = Finding(kind="stale-state", verdict=None, message="", witness=tried.trial)
        if later.result == "wrong":
            finding.message = f"{opening}, and so is wrong after eval(). {tried.message} {later.message}"
            finding.verdict = "overfit"
            finding.location = later.location
            finding.witness = later.trial
        else:
            self.note(later)
            finding.message = f"{opening}, but no later output is. {tried.message}"
        self.findings.append(finding)
        self.summary = "they differ from the reference's"
