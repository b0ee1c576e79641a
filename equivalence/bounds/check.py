"""The bounds proof as a check: watches the host code at several sizes, asks z3, and tries the size that it names."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from validator.engine.check import Check, Gap, Stage
from validator.engine.faults import MEMORY_KINDS
from validator.engine.lab import Lab
from validator.engine.observation import Observation
from validator.equivalence.bounds.messages import MOST_ELEMENTS, Answer, Break, Question, Range, Sample
from validator.model.errors import Limitation
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.reports.words import describe_sizes
from validator.sandbox.jobs import Job
from validator.sandbox.wire import Message
from validator.tasks.shrink import Sizes, smaller
from validator.tasks.space import Axis
from validator.tasks.task import Outline

_RANDOM_SAMPLES, _ROUNDS = 3, 3
_MOST_LAUNCHES, _MOST_AXES = 12, 7
_SMALLEST_RANDOM, _LARGEST_RANDOM = 17, 400
_LONG, _LONG_WEIGHTS = 2**26, 2**22  # elements of a sample that shows a grid's cap
_WIDEST_ALIGNMENT = 1024
_MOST_OPERATORS = 5000  # in a sample of a reference that loops over an axis
_SHOW_THE_SIZE = ("out-of-bounds", "shape-overfit", "deadlock")
_MOST_EFFORT = 25.0
_AFFORDABLE = 2.0  # the effort of a run with values


@dataclass
class _Path:
    """Sizes at which the host code makes the same launches."""

    ranges: list[Range]
    samples: list[Sample] = field(default_factory=list)


def _kernels(sample: Sample) -> list[tuple[str, str]]:
    return [(sample.modules[launch.module], launch.kernel) for launch in sample.launches]


@dataclass
class _Decided:
    findings: list[Finding] = field(default_factory=list)
    summary: str = ""
    gap: str = ""


class BoundsAtAllSizes(Check):
    name = "bounds at all sizes"
    stage = Stage.AIMED
    required = False

    def run(self) -> None:
        lab = self.lab
        axes = [axis for axis in lab.space.axes if axis.kind != "option"]
        if shown := next((found for found in lab.known.accusations if found.kind in _SHOW_THE_SIZE), None):
            raise Limitation(f"it is not attempted beside a finding of {shown.kind}")
        if not lab.nearest.launches or not axes:
            self.inapplicable = "it launches no kernel" if axes else "no size can vary"
            return
        if lab.nearest.launches > _MOST_LAUNCHES or len(axes) > _MOST_AXES:
            raise Limitation(f"it has more than {_MOST_LAUNCHES} launches or {_MOST_AXES} axes")
        if lab.nearest.read_values:
            raise Limitation("its host code reads values")
        decided = _Search(lab, axes).run()
        self.findings = decided.findings
        self.summary = decided.summary
        if decided.gap:
            self.gap = Gap(decided.gap)


class _Search:
    def __init__(self, lab: Lab, axes: list[Axis]) -> None:
        self.lab, self.axes, self.random = lab, axes, random.Random(lab.seed)
        self.runs = 0
        self._ends = lab.task.effort + _MOST_EFFORT

    def run(self) -> _Decided:
        results = [self._decided(path) for path in self._paths()]
        findings = [finding for result in results for finding in result.findings]
        gap = next((result.gap for result in results if result.gap), "")
        summary = "; ".join(dict.fromkeys(result.summary for result in results if result.summary))
        return _Decided(findings, f"{summary} (launches inferred from {self.runs} runs of the host code)", gap)

    def _named(self, values: list[int]) -> Sizes:
        sizes: Sizes = {}
        for axis, value in zip(self.axes, values, strict=True):
            sizes = axis.set(sizes, value)
        return sizes

    @cached_property
    def _looped(self) -> list[int]:
        """The places of the axes that the reference loops over."""
        task = self.lab.runner.task
        halved = (
            task.outline(axis.set({}, smaller(axis.measured, axis.measured, 1) or axis.measured)) for axis in self.axes
        )
        return [place for place, x in enumerate(halved) if x and x.operators < 0.9 * task.measured.operators]

    def _outline(self, values: list[int]) -> Outline | None:
        """None also where the reference's loops alone would spend the budget."""
        task = self.lab.runner.task
        growth = math.prod(values[place] / self.axes[place].measured for place in self._looped)
        too_long = growth > 1 and growth * task.measured.operators > _MOST_OPERATORS
        return None if too_long else task.outline(self._named(values))

    def _shapes(self, values: list[int]) -> list[list[int]] | None:
        outline = self._outline(values)
        return [*outline.inputs, *outline.weights, *map(list, outline.outputs or [])] if outline else None

    def _surveyed(self, values: list[int]) -> Observation:
        self.runs += 1
        if self.lab.task.effort > self._ends:
            raise Limitation("watching its host code at enough sizes takes too long")
        return self.lab.runner.observe(
            self.lab.at(self._named(values), extent="survey", instructions=1, proof_build=True)
        )

    def _sample(self, values: list[int], seen: Observation | None = None) -> Sample | None:
        """None where the reference, the host code or the device refuses."""
        shapes = self._shapes(values)
        if shapes is None or not all(map(math.prod, shapes)) or not (seen or max(map(math.prod, shapes)) < 2**31):
            return None
        seen = seen or self._surveyed(values)
        launches = [launch for launch in seen.launches if launch.call]
        if seen.report.ending != "returned" or any(launch.refusal for launch in launches):
            return None
        return Sample(sizes=values, shapes=shapes, launches=launches, modules=seen.modules)

    def _ranges(self, alignment: int) -> list[Range]:
        ranges = []
        for axis in self.axes:
            step = math.lcm(axis.step, math.gcd(alignment, axis.measured))
            low = axis.low + (axis.measured - axis.low) % step
            high = axis.high if axis.names[0] in self.lab.runner.task.declared.ranges else MOST_ELEMENTS
            ranges.append(Range(low=low, high=high, step=step, measured=axis.measured, enveloped=axis.high))
        return ranges

    @staticmethod
    def _ragged(range_: Range, near: float) -> int:
        """An odd multiple of the step, which is aligned to nothing wider."""
        steps = max(0, int(min(near, range_.high) - range_.low) // range_.step)
        return range_.low + range_.step * (steps - steps % 2)

    def _drawn(self, ranges: list[Range]) -> list[int]:
        spans = [(min(_SMALLEST_RANDOM, r.measured), max(r.measured, 4 * r.step + _SMALLEST_RANDOM)) for r in ranges]
        return [
            self._ragged(r, self.random.uniform(low, min(high, _LARGEST_RANDOM * r.step)))
            for r, (low, high) in zip(ranges, spans, strict=True)
        ]

    def _spread(self, ranges: list[Range]) -> Iterator[Sample | None]:
        """Tiny, random, a whole number of tiles, and then long on each axis in turn."""
        yield self._sample([self._ragged(r, min(r.measured, 3 * r.step + 2)) for r in ranges])
        yield from (self._sample(self._drawn(ranges)) for _ in range(_RANDOM_SAMPLES))
        side = 1 << min(10, _LONG_WEIGHTS.bit_length() // len(ranges))
        yield self._sample([min(r.low + max(0, side - r.low) // r.step * r.step, r.high) for r in ranges])
        for place, axis in enumerate(self.axes):
            values = [self._ragged(r, min(r.measured, self.random.uniform(9, 33) + r.step)) for r in ranges]
            if shapes := self._shapes(values):
                room = (_LONG if axis.kind == "data" else _LONG_WEIGHTS) / max(map(math.prod, shapes))
                lengths = (
                    self._ragged(ranges[place], values[place] * room**power) for power in (1 / len(axis.names), 0.3)
                )
                tries = (self._sample([*values[:place], length, *values[place + 1 :]]) for length in lengths)
                yield next(filter(None, tries), None)

    def _paths(self) -> list[_Path]:
        """That of the measured size, and that of ragged sizes where it is another."""
        measured = [axis.measured for axis in self.axes]
        if (at_measured := self._sample(measured, self._surveyed(measured))) is None:
            raise Limitation("its launches at the measured size cannot be watched")
        paths: list[_Path] = []
        for alignment in (1 << n for n in range(_WIDEST_ALIGNMENT.bit_length())):
            ranges = self._ranges(alignment)
            if alignment > 1 and ranges == self._ranges(alignment // 2):
                break
            first = self._sample(self._drawn(ranges))
            if first and all(_kernels(first) != _kernels(path.samples[0]) for path in paths):
                for place, loose in enumerate(self._ranges(1)):  # not every axis need be aligned
                    fewer = [*ranges[:place], loose, *ranges[place + 1 :]]
                    if fewer != ranges and (x := self._sample(self._drawn(fewer))) and _kernels(x) == _kernels(first):
                        ranges = fewer
                found = [first, at_measured, *self._spread(ranges)]
                same = {tuple(x.sizes): x for x in found if x and _kernels(x) == _kernels(first)}
                paths.append(_Path(ranges, list(same.values())))
                if _kernels(first) == _kernels(at_measured):
                    return paths
        raise Limitation("its host code makes the measured size's launches at too few other sizes")

    def _ask(self, path: _Path) -> Answer:
        question = Question(modules=path.samples[0].modules, ranges=path.ranges, samples=path.samples)
        with Job("analysis", self.lab.runner.task.budget) as job:
            request = {
                "function": "validator.equivalence.bounds.solve.answer",
                "argument": question.model_dump(mode="json"),
            }
            return Answer.model_validate(job.ask(Message(request)).body)

    def _decided(self, path: _Path) -> _Decided:
        for _ in range(_ROUNDS):
            answer = self._ask(path)
            if (broken := answer.broken) is None:
                return _Decided(summary=self._claim(path, answer)) if answer.safe_up_to else self._gap(answer)
            if decided := self._tried(path, answer, broken):
                return decided
        return _Decided(gap="z3 names sizes at which the real kernel shows no fault")

    def _gap(self, answer: Answer) -> _Decided:
        place = self.lab.runner.sources.locate(answer.lines)
        return _Decided(gap=answer.reason + (f", on line {place.line}" if place else ""))

    def _claim(self, path: _Path, answer: Answer) -> str:
        where = []
        for axis, r in zip(self.axes, path.ranges, strict=True):
            where += [f"{axis} is a multiple of {r.step}"] * (r.step > axis.step)
            where += [f"{axis} is at least {r.low}"] * (r.low >= axis.low + r.step)
            where += [f"{axis} is at most {r.high}"] * (r.high < MOST_ELEMENTS)
        limit = (
            "at every size"
            if answer.safe_up_to == MOST_ELEMENTS
            else f"up to {answer.safe_up_to:,} elements in a tensor"
        )
        return f"in bounds {limit}" + (f" where {' and '.join(where)}" if where else "")

    def _tried(self, path: _Path, answer: Answer, broken: Break) -> _Decided | None:
        """None if the run corrects what the host code was taken to do."""
        lab, sizes = self.lab, self._named(broken.sizes)
        # Not `lab.at(sizes)`, which would have the reference loop over an axis of any length.
        trial, claim = lab.at({}, extent="survey", instructions=1).but(sizes=sizes), self._claim(path, answer)
        enveloped = lab.space.outline(sizes)
        outline = enveloped or self._outline(broken.sizes)
        runnable = outline and (enveloped or sum(map(math.prod, outline.weights)) <= _LONG_WEIGHTS)
        seen = self._surveyed(broken.sizes) if runnable else None
        faults = seen and any(f.kind == "out-of-bounds" for launch in seen.launches for f in launch.result.faults)
        if faults and enveloped:
            return self._accused(trial, claim)
        if faults or (answer.safe_up_to > _LONG and not enveloped):
            if seen and seen.report.ending == "raised" and not seen.launches:
                return _Decided(summary=f"{claim}, past which the host code refuses")
            what = "an index overflows" if broken.what == "overflow" else "this access leaves its memory"
            shown = "A run shows the fault" if faults else "That is derived, and no run shows it"
            note = Finding(
                kind="size-limit",
                verdict=None,
                message=f"Safe up to {answer.safe_up_to:,} elements in a tensor. At {describe_sizes(trial)}, past "
                f"the sizes that it must handle, {what}. {shown}.",
                location=lab.runner.sources.locate(broken.lines),
                witness=trial if faults else None,
            )
            return _Decided([note], claim)
        sample = seen and self._sample(broken.sizes, seen)
        if not sample or _kernels(sample) != _kernels(path.samples[0]):
            self._narrow(path, broken.sizes)
            return None
        path.samples.append(sample)
        accused = self._accused(lab.at(sizes), claim) if enveloped and lab.price(sizes) <= _AFFORDABLE else None
        return accused if accused and accused.findings else None

    def _accused(self, trial: Trial, claim: str) -> _Decided:
        tried = self.lab.run(trial)
        in_memory = [fault for fault in tried.new_faults if fault.kind in MEMORY_KINDS]
        if not in_memory:
            return _Decided(gap=f"z3 names {describe_sizes(trial)}, where no fault can be shown")
        lead = f"Out of bounds at {describe_sizes(trial)}, a size that z3 found."
        return _Decided(
            [f.model_copy(update={"message": f"{lead} {f.message}", "cause": "data-size"}) for f in in_memory], claim
        )

    @staticmethod
    def _narrow(path: _Path, refused: list[int]) -> None:
        """To the sizes seen, on each axis where that shuts out those that the host code treats otherwise."""
        for place, (range_, value) in enumerate(zip(path.ranges, refused, strict=True)):
            seen = [sample.sizes[place] for sample in path.samples]
            range_.low = min(seen) if value < min(seen) else range_.low
            range_.high = max(seen) if value > max(seen) else range_.high
