"""Buffers that the reference updates as it is called, such as running statistics."""

from __future__ import annotations

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Lab
from validator.model.report import CheckResult, Finding
from validator.model.trial import Step

_CALLS = 3
_INSTRUCTIONS = 40  # times those of one call


class RunningStatistics(Check):
    """A wrong buffer accuses only through a later output that it spoils."""

    name = "running statistics"
    stage = Stage.PROBES

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._updates_none = False

    def applies(self) -> bool:
        task = self.lab.task
        return super().applies() and task.measured.has_buffers and task.profile.training and not task.binds_function

    def results(self) -> list[CheckResult]:
        return [] if self._updates_none else super().results()

    def run(self) -> None:
        lab = self.lab
        usual = lab.at(lab.nearest_affordable(0.3), extent="whole", steps=[Step(times=_CALLS)])
        usual = usual.but(instructions=_INSTRUCTIONS * usual.instructions)
        with_buffers = usual.but(buffers=True)
        updated = lab.runner.solution(with_buffers).problem.body["calls"][-1]["buffers"]
        if not updated:
            self._updates_none = True
            return
        tried = lab.run(with_buffers)
        self.note(tried)
        if len(tried.seen.report.unclaimed) == len(updated):
            self.inapplicable = "it holds none of the buffers that the reference updates"
        elif tried.result == "right":
            self.summary = f"they match the reference's after each of {_CALLS} calls"
        elif tried.result != "wrong":
            self.gap = self.gap or Gap(f"its buffers could not be compared: {tried.message or tried.result}")
        elif lab.run(usual).result != "right":
            self.inapplicable = "its outputs are wrong already"
        elif (later := lab.run(usual.but(steps=[*usual.steps, Step(evaluates=True)]))).result == "wrong":
            message = f"It leaves a buffer wrong, and so is wrong after eval(). {tried.message} {later.message}"
            finding = Finding(kind="stale-state", verdict="overfit", message=message, location=later.location)
            self.findings.append(finding.model_copy(update={"witness": later.trial}))
        else:
            self.note(later)
            message = f"It leaves a buffer wrong, but no later output is. {tried.message}"
            self.findings.append(Finding(kind="stale-state", verdict=None, message=message, witness=with_buffers))
            self.summary = "they differ, and spoil no output"
