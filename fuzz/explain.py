"""Turns one failing shape into a finding: the axis at fault, the rule, and the smallest witness."""

from __future__ import annotations

from dataclasses import dataclass

from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.engine.outcome import Tried
from validator.fuzz import rules
from validator.fuzz.rules import Rule
from validator.fuzz.simplest import simplest
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis

_EFFORT, _QUICK_EFFORT = 7.0, 0.6  # for one cause
_RULE_ATTEMPTS, _SHRINK_ATTEMPTS = 10, 12
_RUNGS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512, 513, 1024, 1025)


def ladder(axis: Axis, size: int, *also: int) -> list[int]:
    smaller = {next(axis.near(rung)) for rung in (*_RUNGS, *also) if rung < size}
    return [*sorted(rung for rung in smaller if rung < size), size] if axis.kind != "option" else [size]


@dataclass
class Explanation:
    finding: Finding | None  # None if the failure did not recur
    avoid: Rule | None


class Explainer:
    def __init__(self, lab: Lab, failed: Tried, hints: list[int]) -> None:
        self.lab = lab
        self.configurations = lab.configurations
        self.axes = lab.space.axes
        self.failed = failed
        self.passing = lab.base
        self.hints = hints
        self.symptom = failed.result
        self.trial = failed.witness
        self._ends = lab.task.effort + (_QUICK_EFFORT if lab.request.quick else _EFFORT)
        self._price_limit = max(4 * LIGHT, 2 * lab.price(self.trial.sizes))

    def _at(self, sizes: Sizes) -> Trial:
        return self.lab.at(sizes, fill=self.trial.fill, schedule=self.trial.schedule)

    def _fails(self, sizes: Sizes) -> bool | None:
        """None where it cannot tell, or is not worth asking."""
        if sizes in (self.passing, self.lab.nearest.trial.sizes):
            return False
        spent = self.lab.task.effort > self._ends
        if spent or self.configurations.is_avoided(sizes) or self.configurations.price(sizes) > self._price_limit:
            return None
        tried = self.lab.probe(self._at(sizes))
        if tried.result != self.symptom and tried.may_fail_like(self.failed):
            # A probe cannot tell this slight fault from rounding or an approximation, which would blame the wrong axis.
            tried = self.lab.search(tried.trial)
        if tried.result == self.symptom:
            return True
        return False if tried.result == "right" or (self.symptom, tried.result) == ("refused", "wrong") else None

    def explain(self) -> Explanation:
        sizes, blamed, cure = self._blame()
        if not blamed:
            return Explanation(self._finding(self.trial.sizes, "", []), None)
        axis, right = blamed[0], blamed[0].of(self.passing)
        others = [other for other in self.axes if other != axis]
        found = rules.infer(axis, others, sizes, right, self.hints, self._fails, _RULE_ATTEMPTS) if cure else None
        if found and found.rule:
            words = f"when {found.rule}"
        elif found:
            failing = [size for size in found.failing if size not in found.passing] or found.failing
            words = f"when `{axis}` is {_listed(failing)}, but not {_listed(found.passing)}"
        else:
            words = "after a change of " + " or ".join(f"`{axis}`" for axis in blamed)
        if cure and len(blamed) > 1:
            words += ", with " + " and ".join(f"`{other}` at {other.of(sizes)}" for other in blamed[1:])
        if found and self.symptom == "wrong":
            sizes = axis.set(sizes, found.failing[0]) if not (found.rule and found.rule.other) else sizes
            sizes = self._smallest(sizes, found.rule)
        avoid = found.rule if found and found.rule else Rule(axis, "differs", right)
        return Explanation(self._finding(sizes, words, blamed), avoid)

    def _blame(self) -> tuple[Sizes, list[Axis], bool]:
        """Undoes each change that the failure does not need. Also says whether undoing the first one left cures it."""
        sizes = self.trial.sizes
        cures: list[Axis] = []
        unknown: list[Axis] = []
        changed = [axis for axis in self.axes if axis.of(sizes) != axis.of(self.passing)]
        # Init arguments go first, so that a data size gets the blame where either would do.
        for axis in sorted(changed, key=lambda axis: (axis.kind == "data", axis.of(sizes) < axis.of(self.passing))):
            undone = axis.set(sizes, axis.of(self.passing))
            fails = self._fails(undone)
            if fails:
                sizes = undone
            else:
                (unknown if fails is None else cures).append(axis)
        cures.sort(key=lambda axis: (axis.kind != "data", -axis.of(sizes)))
        cured = bool(cures) and self._fails(cures[0].set(sizes, cures[0].of(self.passing))) is False
        return sizes, cures or unknown, cured

    def _smallest(self, sizes: Sizes, rule: Rule | None) -> Sizes:
        known = self.lab.probe(self._at(sizes)).new_faults

        def configuration(rungs: list[int]) -> Sizes:
            chosen = sizes
            for axis, rung in zip(self.axes, rungs, strict=True):
                chosen = axis.set(chosen, rung)
            return chosen

        def fails(rungs: list[int]) -> bool:
            chosen = configuration(rungs)
            if (rule and not rule.holds(chosen)) or not self._fails(chosen):
                return False
            return bool(known) or not self.lab.probe(self._at(chosen)).new_faults  # a new fault would be another cause

        # What is small and valid is the likeliest answer, so the ladders start there.
        free = [axis for axis in self.configurations.sizes_axes if not rule or axis != rule.axis]
        floor = self.configurations.tiny(sizes, free)
        ladders = [
            [n for n in ladder(axis, axis.of(sizes), axis.of(floor)) if n >= axis.of(floor)] for axis in self.axes
        ]
        return configuration(simplest(ladders, fails, _SHRINK_ATTEMPTS))

    def _finding(self, sizes: Sizes, words: str, blamed: list[Axis]) -> Finding | None:
        data = any(axis.kind == "data" for axis in blamed) or not blamed
        if self.symptom == "refused":
            outcome = self.failed.outcome
            message = (
                f"It refuses loudly {words or 'at another size'}. At {describe_sizes(self.trial)}: {outcome.message}"
            )
            names = [name for axis in blamed for name in axis.names]
            return Finding(
                kind="declared-limit",
                verdict=None,
                message=message,
                location=outcome.location,
                witness=self.trial,
                axes=names,
            )
        # A probe does not rule out rounding, so the witness runs again in full.
        for attempt in (sizes, self.trial.sizes):
            again = self.lab.search(self.lab.at(attempt))
            if again.result == "wrong":
                shown = again.evidence()
                what = "a data size" if data else "only an init argument"
                opening = f"{'Wrong' if again.fails else 'It happens'} {words} ({what}). " if words else ""
                changes = {
                    "message": f"{opening}At {describe_sizes(again.trial)}: {shown.message}",
                    "cause": "data-size" if data else "init-argument",
                    "axes": [name for axis in blamed for name in axis.names],
                }
                return shown.model_copy(update=changes)
        return None


def _listed(numbers: list[int]) -> str:
    return " or ".join(map(str, numbers[:5]))
