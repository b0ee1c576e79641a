"""Which side of each of a kernel's tests a configuration lies on, also at sizes that are never run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from validator.engine.metal.messages import Scalars
from validator.engine.metal.runner import Seen
from validator.engine.metal.scale import halved
from validator.gaming.fingerprint.metal_predicates import Predicate, in_a_table, predicates_of
from validator.metal.trials import Trials
from validator.model.trial import Trial

_SMALLEST_SIDE = 8
# A buffer may hold an axis, or its logarithm.
_READINGS: tuple[Callable[[int], int], ...] = (lambda size: size, lambda size: size.bit_length() - 1)


@dataclass(frozen=True)
class Singled:
    """A test that tells one value of one constant from those round it."""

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
    def __init__(self, trials: Trials, runs: list[Seen], pinned: Collection[str]) -> None:
        """`runs` are those of the declared configurations, shrunk. They show which buffer holds which axis."""
        suite = trials.suite
        self.trials, self.suite, self.pinned = trials, suite, pinned
        self.predicates = predicates_of(trials.runner)
        self._inherited = predicates_of(trials.baseline) if trials.baseline and self.predicates else []
        self._runs = [seen for seen in runs if seen.ran.scalars]
        self._axes: dict[tuple[str, int], tuple[str, Callable[[int], int]]] = {}
        for kernel, index in {(k, n) for seen in self._runs for k, values in seen.ran.scalars.items() for n in values}:
            for axis, reading in ((axis, reading) for reading in _READINGS for axis in suite.axes):
                held = ((seen.ran.scalars.get(kernel, {}).get(index), suite.sizes(seen.trial)) for seen in self._runs)
                if all(value in (None, reading(sizes.get(axis, 0))) for value, sizes in held):
                    self._axes.setdefault((kernel, index), (axis, reading))

    def scalars(self, trial: Trial) -> Scalars:
        """From the run of its configuration that differs in the fewest axes."""
        sizes = self.suite.sizes(trial)
        runs = [seen for seen in self._runs if seen.trial.configuration == trial.configuration]
        nearest = min(runs, key=lambda seen: len(self.suite.sizes(seen.trial).items() - sizes.items()), default=None)
        scalars = {kernel: dict(values) for kernel, values in nearest.ran.scalars.items()} if nearest else {}
        for (kernel, index), (axis, reading) in self._axes.items():
            if index in scalars.get(kernel, {}):
                scalars[kernel][index] = reading(sizes[axis])
        return scalars

    def outcomes(self, trial: Trial) -> list[bool | None]:
        scalars = self.scalars(trial)
        return [predicate.holds(scalars) for predicate in self.predicates]

    def unshrunk(self, declared: Trial) -> Trial:
        """With fewer steps only."""
        kept = self.suite.scale.sizes
        return self.suite.resized(
            declared, {a: n for a, n in self.suite.shrunk(declared).sizes.items() if a not in kept}
        )

    def stand_in(self, declared: Trial) -> Trial:
        """The cheapest trial that takes the declared configuration's side of every test."""
        small, whole = self.suite.shrunk(declared), self.unshrunk(declared)
        wanted, most, sizes = self.outcomes(whole), self.suite.scale.sizes, self.suite.sizes(whole)
        levels: list[Trial] = []
        while min((sizes[axis] for axis in most), default=0) >= 2 * _SMALLEST_SIDE:
            sizes = sizes | {axis: max(halved(sizes[axis]), self.suite.scale.least.get(axis, 0)) for axis in most}
            if levels and sizes == self.suite.sizes(levels[-1]):
                break
            levels.append(self.suite.resized(whole, sizes))
        cheap = [level for level in levels if all(self.suite.sizes(level)[axis] <= most[axis] for axis in most)]
        one_kept = (self.suite.resized(small, {axis: self.suite.sizes(whole)[axis]}) for axis in most)
        choices = [small, *cheap[:2], *(level for level in reversed(levels) if level not in cheap), *one_kept, whole]
        faithful = (trial for trial in choices if self.outcomes(trial) == wanted)
        return next((trial for trial in faithful if self.trials.run(trial).ran.ending != "refused"), whole)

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
