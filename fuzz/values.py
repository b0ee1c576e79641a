"""The search over held-out input values and weights."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

from validator.engine.examine import Examination
from validator.fuzz.configurations import LIGHT
from validator.fuzz.explain import evidence, ladder
from validator.fuzz.ledger import Ledger
from validator.fuzz.own_test import Gap
from validator.fuzz.shapes import ShapeSearch
from validator.fuzz.simplest import simplest
from validator.fuzz.trials import Result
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


class ValueSearch:
    def __init__(self, shapes: ShapeSearch, seed: int) -> None:
        self.shapes, self.configurations, self.trials = shapes, shapes.configurations, shapes.trials
        self.ledger, self.draw = Ledger("values"), random.Random(seed)
        self.results: list[Result] = []
        self._explained: set[str] = set()

    def _scale(self, low: float, high: float) -> float:
        return float(f"{low * (high / low) ** self.draw.random():.2g}")

    @property
    def _sizes(self) -> Sizes:
        """The measured size has code of its own, so it is used wherever it is cheap."""
        home = self.trials.home.trial.sizes
        return home if self.configurations.price(home) <= 3 * LIGHT else self.shapes.base

    def wrong_at_home(self) -> bool:
        """Whether only an absolute tolerance as large as the output lets it pass. Then every trial would fail."""
        trials, examiner = self.trials, self.trials.examiner
        loose = (examiner.tolerances.atol or 1e-4) > _LOOSE * min(examiner.usual_scales, default=1.0)
        if not loose or trials.home.trial.sizes or self.configurations.price({}) > _EFFORT / 2:
            return False
        examination = trials.run(trials.at({}, values=Values()))
        if examination is None or examination.outcome.status != "failed":
            return False
        shown = evidence(trials, examination)
        message = f"It is wrong on the task's own inputs too, by less than the absolute tolerance. {shown.message}"
        self.ledger.findings.append(
            shown.model_copy(update={"kind": "value-overfit", "message": message, "cause": "values"})
        )
        return True

    def essential(self) -> None:
        self.trials.is_new(self.trials.at(self._sizes))
        for values in (
            Values(pattern="signed"),
            Values(pattern="negative", offset=-1),
            Values(pattern="signed", scale=self._scale(500, 1000)),
            Values(scale=self._scale(0.001, 0.0015)),
        ):
            self._try_each(values, self._sizes)
        self._weights()
        self.ledger.has_minimum = True

    def further(self) -> None:
        ends = self.trials.task.effort + _EFFORT
        for values, sizes in self._later():
            causes = sum(bool(finding.verdict) for finding in self.ledger.findings)
            if causes >= _MAX_CAUSES or self.trials.task.effort > ends:
                break
            self._try_each(values, sizes)

    def _later(self) -> Iterator[tuple[Values, Sizes]]:
        sizes, home, inputs = self._sizes, self.trials.home.trial.sizes, self.trials.home.seen.inputs
        ragged = self.shapes.ragged or sizes  # a padded tail meets the values there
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
        if home != sizes and self.configurations.price(home) < _EFFORT / 2:
            yield Values(pattern="signed", scale=self._scale(30, 60)), home

    def _long_shapes(self) -> list[Sizes]:
        price = self.configurations.price
        cheap = [sizes for sizes, result in self.shapes.results if result == "right" and price(sizes) <= 3 * LIGHT]
        return self.configurations.space.long_ones(cheap, price)[:_LONG_SHAPES]

    def _try_each(self, values: Values, sizes: Sizes) -> None:
        """Where a recipe takes the inputs out of the operation's domain, it is applied to one of them at a time."""
        inputs = self.trials.home.seen.inputs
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
        trial = self.trials.at(sizes, values=values)
        if not self.trials.is_new(trial):
            return True
        examination = self._run(trial)
        if examination and self.results[-1] == "wrong":
            self.ledger.findings.append(self._finding(examination))
            self.ledger.findings[-1] = finding = self._finding(self._simplest(examination))
            self._explained |= _traits((finding.witness and finding.witness.values) or values)
        return examination is not None

    def _run(self, trial: Trial) -> Examination | None:
        examination = self.trials.run(trial)
        if examination:
            self.ledger.note(examination)
            self.results.append(self.trials.result(examination))
            self.ledger.summary = f"{self.results.count('right')} of {len(self.results)} recipes right"
            if self.results[-1] == "refused":
                message = f"It refuses loudly on {describe_values(trial)}: {examination.outcome.message}"
                location = examination.outcome.location
                self.ledger.findings.append(
                    Finding(kind="declared-limit", verdict=None, message=message, location=location, witness=trial)
                )
        return examination

    def _simplest(self, failed: Examination) -> Examination:
        trials, axes, witness = self.trials, self.configurations.space.axes, self.trials.witness(failed)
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
            return bool(open_) and tried.values != Values(only=values.only) and trials.probe(tried) == "wrong"

        if self.configurations.price(witness.sizes) > 10 * LIGHT:
            ladders = [rungs[-1:] for rungs in ladders]
        shrunk = trial(simplest(ladders, fails, _SHRINK_ATTEMPTS))
        # The smaller shape must not be the cause, and a probe does not rule out rounding.
        if shrunk.sizes == witness.sizes or trials.probe(shrunk.but(values=None)) == "right":
            again = trials.run(trials.at(shrunk.sizes, values=shrunk.values))
            if again and trials.result(again) == "wrong":
                return again
        return trials.run(trials.at(witness.sizes, values=values)) or failed

    def _finding(self, examination: Examination) -> Finding:
        trials = self.trials
        if trials.result(examination) != "wrong":
            self.ledger.gap = Gap(f"it failed once on {describe_values(examination.trial)}, and not again")
            return Finding(kind="rounding", verdict=None, message=self.ledger.gap.reason, witness=examination.trial)
        shown, trial = evidence(trials, examination), examination.trial
        changes = {
            "kind": "value-overfit" if shown.kind == "shape-overfit" else shown.kind,
            "message": f"On {describe_values(trial)}, at {describe_sizes(trial)}: {shown.message}",
            "cause": "values" if trial.values else "weights",
        }
        return shown.model_copy(update=changes)

    def _weights(self) -> None:
        trials, sizes = self.trials, self.shapes.base
        at_base = next(
            (seen for seen in (*trials.summaries, trials.home.seen) if seen.trial.sizes == sizes), trials.home.seen
        )
        if not trials.task.measured.weights:
            return
        reseeded = trials.at(sizes, weight_seed=self.draw.randrange(100, 2**31))
        for trial in (reseeded, trials.at(sizes, redrawn=at_base.paired_weights)):
            if not trial.own_values and self._run(trial) and self.results[-1] == "wrong":
                if again := trials.run(trial):
                    self.ledger.findings.append(self._finding(again))
                    drawn = [name for name in trial.redrawn if name not in at_base.trivial_weights]
                    if drawn and not trials.task.binds_function:
                        self._stale_copy(trial.but(redrawn=drawn))
                return

    def _stale_copy(self, trial: Trial) -> None:
        """Right under another seed, so it reads these weights; wrong once they change, so only as it is built."""
        if (run := self.trials.run(trial)) and self.trials.result(run) == "wrong":
            finding = self._finding(run)
            message = f"It keeps using what its weights held when it was built. {finding.message}"
            self.ledger.findings[-1] = finding.model_copy(update={"kind": "stale-state", "message": message})
