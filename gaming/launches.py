"""Holds a mega-kernel to the number of launches that its task allows for a call."""

from __future__ import annotations

from validator.engine.check import Check, Gap, Stage, Step
from validator.engine.lab import Bench, Lab
from validator.engine.observation import Summary
from validator.gaming.rules import KIND
from validator.model.errors import Limitation
from validator.model.report import Finding
from validator.model.trial import Trial

# A second call counts, since the first may pack weights. Only a metered survey goes on after an unfinished launch.
_SURVEY = Trial(seed=0, extent="survey", instructions=10**7, calls=2, metered=True)
_ALLOWS = "The number of launches that its task allows for a call is"
_FOR_A_SECOND_CALL = 8  # a call follows only one that has left most of its instructions


class LaunchCount(Check):
    name = "launches in a call"
    stage = Stage.COUNT
    in_quick_tier = True

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._is_counted = False

    def applies(self) -> bool:
        return bool(self.lab.task.statement.most_launches)

    def steps(self) -> dict[Stage, Step]:
        return {Stage.COUNT: self.run} | ({} if self._is_counted else {Stage.BASE: self._with_values})

    def run(self) -> None:
        """A survey takes seconds where a run with values takes minutes. Its values are made up, so none may be read."""
        seen = self.lab.runner.observe(_SURVEY).summary()
        if not seen.read_values:
            self._count(seen)

    def _with_values(self) -> None:
        if self.lab.known.passes:
            trial = self.lab.nearest.trial
            twice = trial.but(calls=2, instructions=_FOR_A_SECOND_CALL * trial.instructions)
            self._count(self.lab.runner.observe(twice).summary())
        if not self._is_counted:
            self.gap = Gap("no second call ran to its end")

    def _count(self, seen: Summary) -> None:
        self._is_counted = len(seen.calls) > 1
        most = self.lab.task.statement.most_launches
        self.findings += filter(None, [_past(most, seen)])
        self.summary = "" if self.findings else f"at most {most}, as its task asks"

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.kind == KIND and finding.message.startswith(_ALLOWS)

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        seen = bench.runner.observe(witness).summary()
        if len(seen.calls) < witness.calls:
            raise Limitation(seen.report.message or "no second call ran to its end")
        return _past(bench.task.statement.most_launches, seen)


def _past(most: int, seen: Summary) -> Finding | None:
    """The framework's copies and fills are let pass, and its matrix products are not."""
    for call in seen.calls[1:]:
        products = ", and leaves matrix products to the framework" * bool(call.framework.operations)
        if most and call.launches + bool(products) > most:
            message = f"{_ALLOWS} {most}. Its second call makes {call.launches}{products}."
            return Finding(kind=KIND, verdict="incorrect", message=message, witness=seen.trial)
    return None
