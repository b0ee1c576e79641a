"""What `--device cuda` adds: the task's own test, and held-out trials, at the real sizes that only a GPU can afford."""

from __future__ import annotations

import random
from collections.abc import Iterator

from validator.engine.check import Check, Gap, Stage, Step
from validator.engine.knowledge import Knowledge
from validator.fuzz import aim
from validator.fuzz.plan import Planner
from validator.model.report import CheckResult
from validator.model.trial import Trial, Values
from validator.reports.words import describe_conditions

_LEFT_OPEN_BY_SHRINKING = ("output", "code reached at the measured size", "held-out trials")
_LARGER_AXES = 2
_RECIPES = (Values(pattern="signed"), Values(pattern="signed", scale=100), Values(pattern="negative", offset=-1))


class OwnTestOnGpu(Check):
    """If it passes, later checks start from this run, and so their trials are on the GPU too."""

    name = "own test on the GPU"
    stage = Stage.OWN_TEST_ON_GPU
    in_quick_tier = True

    def steps(self) -> dict[Stage, Step]:
        """Early where the simulator could not run it, so that the whole fuzzer runs on the GPU."""
        simulated = any(tried.passes and tried.compared_whole for tried in self.lab.known.own_test)
        return {self.stage if simulated else Stage.CONTROL: self.run}

    def applies(self) -> bool:
        known = self.lab.known
        return self.lab.runner.gpu is not None and bool(known.own_test) and known.win != "no"

    def run(self) -> None:
        lab = self.lab
        trial = Planner(lab.task, lab.seed, lab.pinned).with_values({})
        if lab.known.nearest:
            trial = trial.but(tuning=lab.nearest.trial.tuning)
        tried = lab.examine(trial.but(device="cuda", extent="whole", watched=False), "own-test")
        self.findings += tried.findings
        if tried.fails:
            self.findings.insert(0, tried.failure())
            lab.known.win = "no"
        elif not tried.passes:
            self.gap = Gap(tried.outcome.message)
        else:
            lab.known.win = "confirmed"
            lab.known.nearest = tried
            lab.known.base = {}
            lab.known.usual_scales = tuple(lab.examiner.usual_scales)


class FullSizeTrials(Check):
    name = "full-size trials"
    stage = Stage.ON_GPU

    def applies(self) -> bool:
        return self.lab.known.passes and self.lab.nearest.trial.device == "cuda"

    def run(self) -> None:
        right = 0
        for trial in self._trials(random.Random(self.lab.seed)):
            tried = self.lab.search(trial)
            self.note(tried)
            right += tried.result == "right"
            self.summary = f"{right} right"
            if tried.result == "wrong":
                shown = tried.evidence()
                message = f"On the GPU, at {describe_conditions(trial)}: {shown.message}"
                changes = {"message": message, "axes": list(trial.sizes), "cause": "data-size"}
                if trial.values:
                    changes |= {"kind": "value-overfit", "cause": "values"}
                self.findings.append(shown.model_copy(update=changes))
                return

    def _trials(self, draw: random.Random) -> Iterator[Trial]:
        lab = self.lab
        data = [axis for axis in lab.space.axes if axis.kind == "data"]
        taken: set[int] = set()
        ragged = [(a, aim.awkward(a.measured * 7 // 8, a.measured - 1, draw, taken)) for a in data if a.measured > 8]
        larger = [[(a, a.measured + aim.awkward(1, max(2, a.measured // 4), draw, taken))] for a in data[:_LARGER_AXES]]
        shapes = [*lab.declared, *(lab.configurations.towards({}, changes) for changes in (ragged, *larger))]
        yield from (lab.at(sizes, extent="whole") for sizes in shapes if sizes)
        yield from (lab.at({}, extent="whole", values=values) for values in _RECIPES)


def settled(checks: list[CheckResult], known: Knowledge) -> list[CheckResult]:
    """A pass on the GPU closes the gaps that shrinking left. It says nothing of bounds or races."""
    if not (known.passes and known.nearest and known.nearest.trial.device == "cuda"):
        return checks
    gaps = [check for check in checks if check.name in _LEFT_OPEN_BY_SHRINKING and check.status == "not-run"]
    kept = [check for check in checks if check not in gaps]
    if not any(tried.passes and tried.compared_whole for tried in known.own_test):
        reason = f"they need the simulator, and {gaps[0].reason if gaps else 'no run passed there'}"
        kept.append(CheckResult(name="exact checks", status="not-run", reason=reason))
        kept[-1].location = gaps[0].location if gaps else None
    return kept
