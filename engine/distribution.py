"""Judges a random operator by its distribution, over many calls on one input.

The reference makes two sets of draws. The first only fixes some measures of a draw, and the second is ranked against
the candidate's by each. Each of the candidate's values counts as anywhere within the tolerance, in its favour.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.engine import ranks
from validator.engine.compare import Tolerance
from validator.engine.observation import Observation
from validator.engine.outputs import Judgement, OutputJudge
from validator.model import effort
from validator.model.arrays import Array

FALSE_ALARM = 1e-6  # in one audit, at most
MOST_COMPARISONS = 250  # by one check
_MOST_CHECKS = 40  # all their comparisons share that chance
COST_FACTOR = 40  # than a plain trial: the fewest draws of the candidate, and three times as many of the reference
_TESTS = 20  # on one output, at most: two sides of eight measures, and the tests on single elements and on repeats
_FEWEST_DRAWS, _MOST_DRAWS = 24, 128
_EFFORT = {"own-test": 2.0, "held-out": 0.3, "probe": 0.3}  # that further draws may take
_MOST_EFFORT = 12.0
_EFFORT_OF_A_CALL = 0.008  # whatever its size, on both sides
_MOST_BYTES = 256 << 20
_MOST_VALUES = 3_000_000  # of one set of draws, that are measured
_MOST_MATCHED = 30_000_000  # pairs of values
_CLIP = 4.0  # standard deviations
_DEVICE_CLOCK = re.compile(r"%(clock|globaltimer)")  # in PTX
Draws = NDArray[np.float64]  # a row for each
Interval = tuple[NDArray[Any], NDArray[Any]]


def judge_distribution(plain: OutputJudge) -> Judgement:
    runner, seen = plain.runner, plain.seen
    draws = _affordable_draws(plain)
    if draws is None:
        return Judgement("too-large")
    runner.distributions_compared += 1
    if runner.distributions_compared > MOST_COMPARISONS:
        return Judgement("unsure", f"more than {MOST_COMPARISONS} distributions would be compared")
    instructions = max(seen.trial.instructions, 16 * (draws + 1) * seen.instructions)
    many = runner.observe(seen.trial.but(draws=draws, extent="whole", instructions=instructions, metered=False))
    calls = len(many.solution.problem.body["calls"])
    if many.report.ending != "returned" or len(many.outputs) < calls:
        return Judgement("unsure", f"it could not be called {draws} times on one input: {many.report.message}")
    last_call = len(seen.outputs) - 1
    if many.solution.reseeds:
        return Judgement("unsure", "the reference seeds torch's generator itself, whose numbers differ on a GPU")
    samples = list(_samples(many, draws))
    for name, index, got, wanted in samples:
        if {array.shape for array in (*got, *wanted)} != {wanted[0].shape}:
            return Judgement("unsure", f"the shape of {name} changes from draw to draw")
        tolerance = plain.tolerance_of_a_draw(wanted[0], index)
        sample = _Sample.of(
            got, wanted, tolerance, FALSE_ALARM / _MOST_CHECKS / MOST_COMPARISONS / _TESTS / len(samples)
        )
        if difference := sample.difference():
            if sample.is_constant and _reads_a_clock(many):
                return Judgement("unsure", "it gives one output on every call, and may take its seed from a clock")
            message = f"Over {draws} calls on one input, {name} has another distribution than the reference's: "
            return Judgement("wrong", f"{message}{difference}.", call=last_call)
    return Judgement("right")


def _reads_a_clock(seen: Observation) -> bool:
    on_host = any(question.subject == "clock" for question in seen.report.questions)
    return on_host or any(map(_DEVICE_CLOCK.search, seen.modules))


def _affordable_draws(plain: OutputJudge) -> int | None:
    seen = plain.seen
    outline = plain.runner.task.outline(plain.trial.sizes)
    if outline is None or seen.device.sampled:
        return None
    candidate = effort.of_candidate(seen.instructions / len(seen.outputs), outline.operations, outline.bytes, 0)
    each = _EFFORT_OF_A_CALL + candidate + 3 * effort.of_reference(outline.operations, outline.bytes)
    size = 4 * sum(output.array.nbytes for output in seen.outputs[-1])
    if _FEWEST_DRAWS * each > _MOST_EFFORT or _FEWEST_DRAWS * size > _MOST_BYTES:
        return None
    return max(_FEWEST_DRAWS, min(_MOST_DRAWS, int(_EFFORT[plain.rigour] / each), _MOST_BYTES // max(1, size)))


def _samples(many: Observation, draws: int) -> Iterator[tuple[str, int, list[Array], list[Array]]]:
    """For each output: its name and place, the candidate's draws, and twice as many others of the reference's."""
    further = many.solution.outputs[len(many.outputs) :]
    calls = len(further) // (2 * draws)  # in one forward pass
    own = many.outputs[-draws * calls :]
    for call in range(calls):
        for index, name in enumerate(many.solution.names[call - calls]):
            if many.claims(call, index):
                got = [outputs[index].array for outputs in own[call::calls]]
                yield name, index, got, [outputs[index] for outputs in further[call::calls]]


@dataclass
class _Sample:
    got: Draws
    pilot: Draws  # the reference's, which fix the measures
    wanted: Draws  # the reference's, which are ranked
    slack: Draws  # for each element: the tolerance
    row_length: int
    chance: float  # of a false alarm, for each test

    @classmethod
    def of(cls, got: list[Array], wanted: list[Array], tolerance: Tolerance, chance: float) -> _Sample:
        half = _MOST_VALUES // len(got) // 2

        def stacked(arrays: list[Array]) -> Draws:
            rows = (array.values().real for array in arrays)
            # Of a large output, the two ends. Infinities become finite, so that they can be ranked.
            ends = [row if row.size <= 2 * half else np.concatenate([row[:half], row[-half:]]) for row in rows]
            return np.nan_to_num(np.array(ends, np.float64), nan=3e39, posinf=1e39, neginf=-1e39)

        pilot, ranked = np.split(stacked(wanted), 2)
        slack = tolerance.atol + tolerance.rtol * np.abs(pilot).max(axis=0)
        return cls(stacked(got), pilot, ranked, slack, (wanted[0].shape or (1,))[-1], chance)

    @property
    def is_constant(self) -> bool:
        return bool((self.got == self.got[0]).all())

    def difference(self) -> str:
        """In words; empty if none shows."""
        if not self.got.size:
            return ""
        draws, every = len(self.got), np.concatenate([self.pilot, self.wanted])
        apart = (self.got.min(axis=0) - self.slack > every.max(axis=0)) | (
            self.got.max(axis=0) + self.slack < every.min(axis=0)
        )
        if apart.any() and apart.size * 2 * ranks.chance_of_all_alike(draws, 2 * draws, 0) < self.chance:
            return f"{int(apart.sum())} of {apart.size} elements always lie outside the range of the reference's"
        if self.is_constant:
            alike = int((np.abs(every - self.got[0]) <= 2 * self.slack).all(axis=1).sum())
            varies = ranks.chance_of_all_alike(draws, 2 * draws, alike) < self.chance
            return "it is the same on every call, where the reference draws anew" if varies else ""
        for name, (low, high), wanted in self._measures():
            if ranks.is_larger(low, wanted, self.chance) or ranks.is_larger(wanted, high, self.chance):
                return f"{name} is {(low + high).mean() / 2:.3g}, not {wanted.mean():.3g}"
        return ""

    def _measures(self) -> Iterator[tuple[str, Interval, NDArray[Any]]]:
        """Each one's name, the least and the most that it is for each of the candidate's draws, and the reference's."""
        mean = self.pilot.mean(axis=0)
        spread = self.pilot.std(axis=0) + 4 * self.slack + 1e-300

        def standardised(values: Draws) -> Draws:
            return np.asarray((values - mean) / spread).clip(-_CLIP, _CLIP)

        around = standardised(self.got - self.slack), standardised(self.got + self.slack)
        wanted = standardised(self.wanted)
        signs = np.where(mean < 0, -1.0, 1.0)
        unit = "in standard deviations"
        yield f"the mean's shift, {unit},", _means(around), wanted.mean(axis=1)
        yield f"the magnitude's shift, {unit},", _means(_product(around, (signs, signs))), (wanted * signs).mean(axis=1)
        yield "the variance, relative to other draws,", _means(_square(around)), np.square(wanted).mean(axis=1)
        for gap, name in ((1, "a row"), (self.row_length, "a column")):
            if gap < wanted.shape[1]:
                pairs = _product((around[0][:, gap:], around[1][:, gap:]), (around[0][:, :-gap], around[1][:, :-gap]))
                usual = (wanted[:, gap:] * wanted[:, :-gap]).mean(axis=1)
                yield f"the correlation of neighbours in {name}", _means(pairs), usual
        tiny = 2 * self.slack
        zeros = np.abs(self.got) <= tiny - self.slack, np.abs(self.got) <= tiny + self.slack
        yield "the share of zeros", _means(zeros), (np.abs(self.wanted) <= tiny).mean(axis=1)
        few, most, usual = (self._matches(*pair) for pair in ((self.got, 1), (self.got, 3), (self.wanted, 2)))
        yield "the chance that the reference draws a value that it gives", (few.mean(1), most.mean(1)), usual.mean(1)
        yield (
            "the share of values that the reference was seen to draw",
            _means((few > 0, most > 0)),
            (usual > 0).mean(1),
        )

    def _matches(self, draws: Draws, tolerances: int) -> Draws:
        """For the first elements: the share of the pilot's draws that lie within so many tolerances."""
        count = max(1, _MOST_MATCHED // len(draws) // len(self.pilot) // 3)
        within = tolerances * self.slack[:count]
        return np.array([(np.abs(self.pilot[:, :count] - row[:count]) <= within).mean(axis=0) for row in draws])


def _means(interval: Interval) -> Interval:
    return interval[0].mean(axis=1), interval[1].mean(axis=1)


def _product(first: Interval, second: Interval) -> Interval:
    corners = [a * b for a in first for b in second]
    return np.minimum.reduce(corners), np.maximum.reduce(corners)


def _square(interval: Interval) -> Interval:
    low, high = _product(interval, interval)
    return np.maximum(low, 0), high
