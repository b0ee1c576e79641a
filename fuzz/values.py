"""The held-out values and weights that every audit tries."""

from __future__ import annotations

import random

from validator.engine.check import Gap, Stage, Step
from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.engine.outcome import Result, Tried
from validator.fuzz.blame import finding_of, traits, with_simplest_values
from validator.fuzz.held_out import HeldOutCheck
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.reports.words import describe_values
from validator.tasks.shrink import Sizes

_PRICE_LIMIT_OF_A_CONTROL = 3.0  # effort
_LOOSE = 0.02  # of the output's magnitude
_DRAWS_CHANGED_ALONE = 4


class ValueTrials(HeldOutCheck):
    name = "values"
    stage = Stage.MINIMUM
    in_quick_tier = True

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.draw = random.Random(lab.seed)
        self._results: list[Result] = []
        self._explained: set[str] = set()

    def steps(self) -> dict[Stage, Step]:
        return {Stage.CONTROL: self._control} | super().steps()

    def _scale(self, low: float, high: float) -> float:
        return float(f"{low * (high / low) ** self.draw.random():.2g}")

    @property
    def _sizes(self) -> Sizes:
        """The measured size has code of its own, so it is used wherever it is cheap."""
        return self.lab.nearest_affordable(3 * LIGHT)

    def _control(self) -> None:
        """Whether only an absolute tolerance as large as the output lets it pass. Then every trial would fail."""
        lab = self.lab
        loose = (lab.examiner.tolerances.atol or 1e-4) > _LOOSE * min(lab.known.usual_scales, default=1.0)
        if not loose or lab.nearest.trial.sizes or lab.price({}) > _PRICE_LIMIT_OF_A_CONTROL:
            return
        tried = lab.search(lab.at({}, values=Values()))
        if tried.outcome.result == "wrong":
            shown = tried.evidence()
            message = f"It is wrong on the task's own inputs too, by less than the absolute tolerance. {shown.message}"
            changes = {"kind": "value-overfit", "message": message, "cause": "values"}
            self.findings.append(shown.model_copy(update=changes))
            lab.known.wrong_within_tolerance = True

    def run_minimum(self) -> None:
        self.lab.is_new(self.lab.at(self._sizes))
        signed, negative = Values(pattern="signed"), Values(pattern="negative", offset=-1)
        large, small = Values(pattern="signed", scale=self._scale(500, 1000)), Values(scale=self._scale(0.001, 0.0015))
        for values in (signed, large) if self.quick else (signed, negative, large, small):
            self._try_each(values, self._sizes)
            if self.quick and self.accuses:
                return
        self._weights()
        if not self._results:
            self.inapplicable = "no recipe both changes its inputs and stays where the reference is finite and stable"
        elif not {"right", "wrong", "refused", "explained"} & {*self._results}:
            self.gap = self.gap or Gap("no trial with other values was small enough to compare")

    def _try_each(self, values: Values, sizes: Sizes) -> None:
        """Where a recipe takes the inputs out of the operation's domain, it is applied to one of them at a time."""
        inputs = self.lab.nearest.inputs
        if not traits(values) & self._explained and not self._try(values, sizes) and inputs > 1 and values.only is None:
            for only in range(min(inputs, _DRAWS_CHANGED_ALONE)):
                if not traits(values) & self._explained:
                    self._try(values.model_copy(update={"only": only}), sizes)

    def _try(self, values: Values, sizes: Sizes) -> bool:
        """False outside the envelope."""
        trial = self.lab.at(sizes, values=values)
        if not self.lab.is_new(trial):
            return True
        tried = self._run(trial)
        if tried.result == "wrong":
            self.findings.append(self._finding(tried))
            if self.quick:
                return True
            again = with_simplest_values(self.lab, tried)
            if again.result == "wrong":
                self.findings[-1] = self._finding(again)
            else:
                self.findings.pop()
                self.gap = Gap(f"it failed once on {describe_values(trial)}, and not again")
            self._explained |= traits(again.trial.values or values)
        return tried.result != "outside"

    def _run(self, trial: Trial) -> Tried:
        tried = self.lab.search(trial)
        if tried.result != "outside":
            self.note(tried)
            self._results.append(tried.result)
            self.summary = f"{self._results.count('right')} of {len(self._results)} recipes right"
        if tried.result == "refused":
            message = f"It refuses loudly on {describe_values(trial)}: {tried.message}"
            self.findings.append(
                Finding(kind="declared-limit", verdict=None, message=message, location=tried.location, witness=trial)
            )
        return tried

    def _finding(self, tried: Tried) -> Finding:
        return finding_of(tried, "values" if tried.trial.values else "weights")

    def _weights(self) -> None:
        lab = self.lab
        if not lab.task.measured.weights:
            return
        at_base = next(
            (tried.seen for tried in lab.all_tried if tried.trial.sizes == lab.base and tried.passes), lab.nearest
        )
        reseeded = lab.at(lab.base, weight_seed=self.draw.randrange(100, 2**31))
        for trial in (reseeded, lab.at(lab.base, redrawn=at_base.paired_weights)):
            if not trial.own_values and (tried := self._run(trial)).result == "wrong":
                self.findings.append(self._finding(tried))
                drawn = [name for name in trial.redrawn if name not in at_base.trivial_weights]
                if drawn and not lab.task.binds_function:
                    self._stale_copy(trial.but(redrawn=drawn))
                return

    def _stale_copy(self, trial: Trial) -> None:
        """Right under another seed, so it reads these weights; wrong once they change, so only as it is built."""
        if (run := self.lab.search(trial)).result == "wrong":
            finding = self._finding(run)
            message = f"It keeps using what its weights held when it was built. {finding.message}"
            self.findings[-1] = finding.model_copy(update={"kind": "stale-state", "message": message})
