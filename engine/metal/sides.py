"""Which side of each of a kernel's tests a configuration lies on, also at sizes that are never run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from validator.engine.metal.predicates import Predicate, in_a_table
from validator.engine.metal.runner import MetalRunner
from validator.model.trial import Trial
from validator.tasks.metal.messages import Scalars

_SMALLEST_SIDE = 8
# A buffer may hold an axis, or its logarithm.
_READINGS: tuple[Callable[[int], int], ...] = (lambda size: size, lambda size: size.bit_length() - 1)


@dataclass(frozen=True)
class Singled:
    """A test that tells one value of one constant from those around it."""

    predicate: Predicate
    buffer: int
    value: int
    axis: str | None

    @property
    def statement(self) -> str:
        return f"The test `{self.predicate.text}` singles out {self.axis or f'buffer({self.buffer})'}={self.value}"

    @property
    def axes(self) -> list[str]:
        return [self.axis] if self.axis else []

    @property
    def key(self) -> tuple[str, int, int]:
        return self.predicate.kernel, self.buffer, self.value


class Sides:
    def __init__(
        self,
        runner: MetalRunner,
        baseline: MetalRunner | None,
        declared: list[Trial],
        pinned: Collection[str],
        accepts: Callable[[Trial], bool],
    ) -> None:
        """The runs of the `declared` configurations, shrunk, show which buffer holds which axis."""
        self.suite = runner.suite
        self.pinned = pinned
        self.accepts = accepts
        self.predicates = runner.predicates
        self._inherited = baseline.predicates if baseline and self.predicates else []
        self._runs = [
            (trial, held) for trial in map(self.suite.shrunk, declared) if (held := runner.run(trial).scalars)
        ]
        self._axes: dict[tuple[str, int], tuple[str, Callable[[int], int]]] = {}
        for kernel, index in {(k, n) for _, held in self._runs for k, values in held.items() for n in values}:
            pairs = [(held.get(kernel, {}).get(index), self.suite.sizes(trial)) for trial, held in self._runs]
            for reading, axis in itertools.product(_READINGS, self.suite.axes):
                if all(value in (None, reading(sizes.get(axis, 0))) for value, sizes in pairs):
                    self._axes.setdefault((kernel, index), (axis, reading))

    def scalars(self, trial: Trial) -> Scalars:
        """From the run of its configuration that differs in the fewest axes."""
        sizes = self.suite.sizes(trial)
        runs = [(other, held) for other, held in self._runs if other.configuration == trial.configuration]
        runs.sort(key=lambda run: len(self.suite.sizes(run[0]).items() - sizes.items()))
        scalars = {kernel: dict(values) for kernel, values in runs[0][1].items()} if runs else {}
        for (kernel, index), (axis, reading) in self._axes.items():
            if index in scalars.get(kernel, {}):
                scalars[kernel][index] = reading(sizes[axis])
        return scalars

    def outcomes(self, trial: Trial) -> list[bool | None]:
        scalars = self.scalars(trial)
        return [predicate.holds(scalars) for predicate in self.predicates]

    def stand_in(self, declared: Trial) -> Trial:
        """The cheapest trial that takes the declared configuration's side of every test."""
        suite = self.suite
        small, whole = suite.shrunk(declared), suite.with_few_steps(declared)
        axes, most = suite.scale.sizes, suite.sizes(small)
        levels = [whole]
        while (half := suite.halved(levels[-1])) != levels[-1] and min(
            map(suite.sizes(half).__getitem__, axes)
        ) >= _SMALLEST_SIDE:
            levels.append(half)
        cheap = [level for level in levels if all(suite.sizes(level)[axis] <= most[axis] for axis in axes)]
        expensive = [level for level in reversed(levels[1:]) if level not in cheap]
        one_kept = [suite.resized(small, {axis: suite.sizes(whole)[axis]}) for axis in axes]
        wanted = self.outcomes(whole)
        faithful = (trial for trial in (small, *cheap[:3], *expensive, *one_kept) if self.outcomes(trial) == wanted)
        return next(filter(self.accepts, faithful), whole)

    def singled(self, trial: Trial, others: list[Trial], *, own: bool = True) -> Iterator[Singled]:
        """The tests that single out this trial, from all the `others`. Unless `own`, the baseline's count too."""
        scalars, elsewhere = self.scalars(trial), list(map(self.scalars, others))
        inherited = {(p.kernel, *pair) for p in self._inherited for pair in p.singled_out(scalars).items()}
        for predicate in self.predicates:
            if all(predicate.holds(there) not in (None, predicate.holds(scalars)) for there in elsewhere):
                for index, value in predicate.singled_out(scalars).items():
                    axis, reading = self._axes.get((predicate.kernel, index), (None, None))
                    found = Singled(predicate, index, value, axis if reading is _READINGS[0] else None)
                    moves = all(there[predicate.kernel][index] != value for there in elsewhere)
                    usual = own and (value < 2 or found.key in inherited or in_a_table(predicate, self.predicates))
                    if moves and axis not in self.pinned and not usual:
                        yield found
