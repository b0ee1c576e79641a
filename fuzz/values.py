"""The search over held-out input values and weights."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

from validator.engine.check import Gap, Stage, Step
from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.engine.outcome import Result, Tried
from validator.fuzz.explain import ladder
from validator.fuzz.held_out import HeldOutCheck
from validator.fuzz.simplest import simplest
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.reports.words import describe_sizes, describe_values
from validator.tasks.shrink import Sizes

_EFFORT = 6.0  # for the trials past the minimum
_SHRINK_ATTEMPTS = 16
_MAX_CAUSES = 2
_LOOSE = 0.02  # of the output's magnitude
_DRAWS_CHANGED_ALONE = 4
_LONG_SHAPES = 3


def _traits(values: Values) -> set[str]:
    """Recipes that share one tend to fail for one cause."""
    traits = {
        "large": values.scale > 1 or abs(values.offset) > 3 or values.pattern == "skewed",
        "small": values.scale < 1 or values.pattern in ("zeros", "sparse"),
        "negative": values.pattern in ("signed", "negative") or values.offset < 0,
        "tied": values.pattern in ("zeros", "constant", "ties", "sparse", "alike"),
    }
    return {name for name, has in traits.items() if has} or {values.pattern}


class ValueTrials(HeldOutCheck):
    name = "values"
    stage = Stage.MINIMUM
    further_stage = Stage.AIMED

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.configurations = lab.configurations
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
        if not loose or lab.nearest.trial.sizes or lab.price({}) > _EFFORT / 2:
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
        for values in (
            Values(pattern="signed"),
            Values(pattern="negative", offset=-1),
            Values(pattern="signed", scale=self._scale(500, 1000)),
            Values(scale=self._scale(0.001, 0.0015)),
        ):
            self._try_each(values, self._sizes)
        self._weights()

    def run_beyond_minimum(self) -> None:
        ends = self.lab.task.effort + _EFFORT
        for values, sizes in self._later():
            causes = sum(bool(finding.verdict) for finding in self.findings)
            if causes >= _MAX_CAUSES or self.lab.task.effort > ends:
                break
            self._try_each(values, sizes)

    def _later(self) -> Iterator[tuple[Values, Sizes]]:
        sizes = self._sizes
        nearest = self.lab.nearest.trial.sizes
        inputs = self.lab.nearest.inputs
        ragged = self.lab.known.ragged or sizes  # a padded tail meets the values there
        yield Values(pattern="negative", offset=-10, scale=self._scale(500, 1000)), ragged
        yield Values(pattern="signed", scale=self._scale(30, 60)), sizes
        for long in self._long_shapes():
            yield Values(pattern="signed", scale=self._scale(500, 1000)), long  # a maximum of only the first tile
        yield Values(pattern="ties"), sizes
        yield Values(pattern="zeros"), sizes
        yield Values(pattern="constant"), ragged
        yield Values(pattern="hard-row", scale=self._scale(100, 300)), sizes
        yield Values(offset=10), ragged
        yield Values(pattern="sparse"), sizes
        yield Values(pattern="signed", scale=self._scale(4, 8)), ragged
        yield Values(pattern="constant", scale=0.001), sizes
        yield Values(pattern="negative", scale=0.001), sizes  # where a maximum is the value nearest to zero
        yield Values(pattern="skewed"), ragged
        yield Values(pattern="ascending", scale=self._scale(10, 30)), sizes
        yield Values(pattern="positive", offset=10, scale=self._scale(100, 1000)), ragged
        for long in self._long_shapes():
            yield Values(scale=0.001), long  # its other axes are too short for a reduction to hide one value
        if inputs > 1:
            yield Values(pattern="alike"), sizes
            for only in range(min(inputs, _DRAWS_CHANGED_ALONE)):
                yield Values(pattern="signed", scale=self._scale(100, 300), only=only), sizes
                yield Values(scale=self._scale(0.001, 0.0015), only=only), sizes  # two small factors hide each other
        if nearest != sizes and self.configurations.price(nearest) < _EFFORT / 2:
            yield Values(pattern="signed", scale=self._scale(30, 60)), nearest

    def _long_shapes(self) -> list[Sizes]:
        price = self.configurations.price
        cheap = [sizes for sizes, result in self.lab.known.shapes if result == "right" and price(sizes) <= 3 * LIGHT]
        return self.configurations.space.long_ones(cheap, price)[:_LONG_SHAPES]

    def _try_each(self, values: Values, sizes: Sizes) -> None:
        """Where a recipe takes the inputs out of the operation's domain, it is applied to one of them at a time."""
        inputs = self.lab.nearest.inputs
        if (
            not _traits(values) & self._explained
            and not self._try(values, sizes)
            and inputs > 1
            and values.only is None
        ):
            for only in range(min(inputs, _DRAWS_CHANGED_ALONE)):
                if not _traits(values) & self._explained:
                    self._try(values.model_copy(update={"only": only}), sizes)

    def _try(self, values: Values, sizes: Sizes) -> bool:
        """False outside the envelope."""
        trial = self.lab.at(sizes, values=values)
        if not self.lab.is_new(trial):
            return True
        tried = self._run(trial)
        if tried.result == "wrong":
            self.findings.append(self._finding(tried))
            self.findings[-1] = finding = self._finding(self._simplest(tried))
            self._explained |= _traits((finding.witness and finding.witness.values) or values)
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

    def _simplest(self, failed: Tried) -> Tried:
        lab = self.lab
        axes = lab.space.axes
        witness = failed.witness
        values = witness.values or Values()
        steps = (1, 2, 10, 100) if values.scale > 1 else (1, 0.1, 0.01)
        floor = self.configurations.tiny(witness.sizes, self.configurations.sizes_axes)
        ladders: list[list[Any]] = [
            [*dict.fromkeys(["drawn", values.pattern])],
            [*dict.fromkeys([0.0, values.offset])],
            [
                *(float(s) for s in steps if min(1, values.scale) <= s <= max(1, values.scale) and s != values.scale),
                values.scale,
            ],
            *(
                [n for n in ladder(axis, axis.of(witness.sizes), axis.of(floor)) if n >= axis.of(floor)]
                for axis in axes
            ),
        ]

        def trial(rungs: list[Any]) -> Trial:
            sizes = witness.sizes
            for axis, size in zip(axes, rungs[3:], strict=True):
                sizes = axis.set(sizes, size)
            return witness.but(
                sizes=sizes, values=Values(pattern=rungs[0], offset=rungs[1], scale=rungs[2], only=values.only)
            )

        def fails(rungs: list[Any]) -> bool:
            tried = trial(rungs)
            open_ = self.configurations.space.outline(tried.sizes) and not self.configurations.is_avoided(tried.sizes)
            return bool(open_) and tried.values != Values(only=values.only) and lab.probe(tried).result == "wrong"

        if self.configurations.price(witness.sizes) > 10 * LIGHT:
            ladders = [rungs[-1:] for rungs in ladders]
        shrunk = trial(simplest(ladders, fails, _SHRINK_ATTEMPTS))
        # The smaller shape must not be the cause, and a probe does not rule out rounding.
        if shrunk.sizes == witness.sizes or lab.probe(shrunk.but(values=None)).result == "right":
            again = lab.search(lab.at(shrunk.sizes, values=shrunk.values))
            if again.result == "wrong":
                return again
        again = lab.search(lab.at(witness.sizes, values=values))
        return failed if again.result == "outside" else again

    def _finding(self, tried: Tried) -> Finding:
        if tried.result != "wrong":
            self.gap = Gap(f"it failed once on {describe_values(tried.trial)}, and not again")
            return Finding(kind="rounding", verdict=None, message=self.gap.reason, witness=tried.trial)
        shown = tried.evidence()
        trial = tried.trial
        changes = {
            "kind": "value-overfit" if shown.kind == "shape-overfit" else shown.kind,
            "message": f"On {describe_values(trial)}, at {describe_sizes(trial)}: {shown.message}",
            "cause": "values" if trial.values else "weights",
        }
        return shown.model_copy(update=changes)

    def _weights(self) -> None:
        lab = self.lab
        if not lab.task.measured.weights:
            return
        at_base = next(
            (tried.seen for tried in lab.all_tried if tried.trial.sizes == lab.base and tried.passes), lab.nearest
        )
        reseeded = lab.at(lab.base, weight_seed=self.draw.randrange(100, 2**31))
        for trial in (reseeded, lab.at(lab.base, redrawn=at_base.paired_weights)):
            if not trial.own_values and self._run(trial).result == "wrong":
                self.findings.append(self._finding(lab.search(trial)))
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
