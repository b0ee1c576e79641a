"""Finds tests on the identity of a configuration: in the source, and in the code that its neighbours reach."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from validator.engine import identity
from validator.engine.observation import Observation
from validator.engine.runner import Runner
from validator.gaming.fingerprint.messages import Answer, Launched, Predicate, Question, Slope
from validator.model.errors import Limitation
from validator.model.report import Location
from validator.model.trial import Extent, Trial
from validator.sandbox.jobs import Job
from validator.sandbox.wire import Message
from validator.tasks.shrink import Sizes
from validator.tasks.space import Axis
from validator.tasks.task import InvalidSizes, Outline

_EFFORT = 5.0  # for the neighbours of one configuration
_INSTRUCTIONS = 10**8
_BYTES_WITH_VALUES = 10**8
_MAX_LAUNCHES, _MAX_TENSORS = 40, 24
_MORE_WORK = 1.25
_SMALL_UPLOAD = 512  # bytes
_NEARBY_LINES, _LINES_SEARCHED = 2, 30
_LOOP = re.compile(r"\s*(for|while)\b")
_TESTS_IDENTITY = re.compile(r"\bswitch\b|==|!=")
_DECIDES = re.compile(r"\b(if|elif|switch|match)\b|\?|==|!=")

Feature = tuple[str, str, int, int]  # kernel (empty for the host), file, line, and a host branch's offset


@dataclass
class Suspicion:
    text: str  # empty where only its effect is known
    location: Location
    axes: list[Axis]  # those that it tests
    moving: list[Axis]  # enough to cross it
    offsets: list[int]  # to its other side

    def __str__(self) -> str:
        return f"test `{self.text}`" if self.text else "choice of this kernel's work"

    def across(self, sizes: Sizes, offset: int) -> Sizes:
        for axis in self.moving:
            sizes = axis.set(sizes, axis.of(sizes) + offset)
        return sizes


def features(seen: Observation) -> dict[Feature, Location]:
    host = {("", *key): place for key, place in seen.host.branches.items()}
    return host | {(*key, 0): place for key, place in seen.reached.items() if key[0]}


def _integers(plain: Any) -> Iterator[int]:
    if type(plain) is int:
        yield plain
    elif isinstance(plain, list):
        yield from (number for item in plain for number in _integers(item))
    elif isinstance(plain, dict):
        yield from _integers(plain.get("items", []))


def _numbers(outline: Outline) -> list[list[int]]:
    """The integer arguments, then each tensor's sides."""
    return [
        [*_integers(outline.init), *_integers(outline.scalars)],
        *outline.inputs,
        *outline.weights,
        *map(list, outline.outputs or []),
    ]


class Finder:
    def __init__(self, runner: Runner, axes: list[Axis], centre: Sizes, seed: int) -> None:
        self.seed = seed
        self.runner, self.task, self.centre = runner, runner.task, centre
        self.axes = [axis for axis in axes if axis.of(centre) > 1]
        self.unfinished = False  # its allowance ended before every difference was explained
        self._surveys: dict[str, Observation | None] = {}
        self.needs_values = self.task.measured.outputs is None and self.task.measured.bytes <= _BYTES_WITH_VALUES
        self._ends = float("inf")

    def trial(self, sizes: Sizes) -> Trial:
        """Zeros take one path at every size, so real values serve only where zeros cannot."""
        extent: Extent = "sampled" if self.needs_values else "survey"
        return Trial(
            sizes=sizes,
            seed=0,
            sample_seed=self.seed,
            extent=extent,
            fill="zero",
            instructions=_INSTRUCTIONS * (1 + 9 * self.needs_values),
        )

    def survey(self, sizes: Sizes) -> Observation | None:
        """None where the reference or the candidate refuses."""
        if (key := repr(sorted(sizes.items()))) not in self._surveys:
            outline = self.task.outline(sizes)
            fits = outline and (not self.needs_values or outline.bytes <= _BYTES_WITH_VALUES)
            try:
                seen = self.runner.observe(self.trial(sizes)) if fits else None
            except InvalidSizes:
                seen = None
            self._surveys[key] = seen if seen and seen.report.ending == "returned" else None
        return self._surveys[key]

    def find(self) -> list[Suspicion]:
        if not self.axes:
            return []
        here = self.survey(self.centre)
        if here is None and not self.needs_values:
            self.needs_values, self._surveys = True, {}
            here = self.survey(self.centre)
        if here is None:
            raise Limitation("it does not run on made-up values, and is too large to run on real ones")
        found: list[Suspicion] = []
        for predicate in self._predicates(here):
            suspicion = self._confirmed(predicate, here, found)
            found += [suspicion] if suspicion else []
        self._ends = self.task.effort + _EFFORT
        found += self._from_neighbours(here, [axis for axis in self.axes if all(axis not in s.axes for s in found)])
        return found or self._from_work(here)

    def _slopes(self) -> list[list[Slope]]:
        """How each of the task's numbers follows each axis."""
        own = self.task.outline(self.centre)
        assert own
        at_centre, columns = _numbers(own), []
        for axis in self.axes:
            sides = (
                (sign, self.task.outline(axis.set(self.centre, axis.of(self.centre) + sign * axis.step)))
                for sign in (1, -1)
            )
            sign, moved = next(((sign, _numbers(outline)) for sign, outline in sides if outline), (0, at_centre))
            columns.append((sign, moved if [*map(len, moved)] == [*map(len, at_centre)] else at_centre))
        return [
            [
                (number, *(sign * (moved[row][place] - number) for sign, moved in columns))
                for place, number in enumerate(numbers)
            ]
            for row, numbers in enumerate(at_centre)
        ]

    def _predicates(self, here: Observation) -> list[Predicate]:
        runner, (arguments, *tensors) = self.runner, self._slopes()
        launches = dict.fromkeys((x.module, x.kernel) for x in here.launches if not x.refusal)
        parameters = {(x.module, x.kernel): x.parameters for x in reversed(here.launches)}
        question = Question(
            path=runner.sources.path,
            python=runner.candidate.source.text if runner.candidate.is_python else "",
            builds=here.host.builds,
            modules=here.modules,
            launches=[Launched(module=key[0], kernel=key[1], parameters=parameters[key]) for key in launches][
                :_MAX_LAUNCHES
            ],
            centre=[axis.of(self.centre) for axis in self.axes],
            steps=[axis.step for axis in self.axes],
            tensors=[list(sides) for sides in dict.fromkeys(map(tuple, tensors))][:_MAX_TENSORS],
            arguments=list(dict.fromkeys(arguments)),
        )
        with Job("analysis", self.task.budget) as job:
            reply = job.ask(
                Message({"function": "validator.gaming.fingerprint.static.analyse", "argument": question.model_dump()})
            )
        return Answer.model_validate(reply.body).predicates

    def _confirmed(self, predicate: Predicate, here: Observation, known: list[Suspicion]) -> Suspicion | None:
        """It must have run, and must really read the axes that the analysis took it to."""
        location, axes = self.runner.sources.locate(predicate.lines), [self.axes[number] for number in predicate.axes]
        if location is None or any(suspicion.axes == axes for suspicion in known):
            return None
        ran = any(
            file == location.file and abs(line - location.line) <= _NEARBY_LINES for _, file, line in here.reached
        )
        if not ran or (predicate.kernel and _LOOP.match(location.text)):  # the compiler tests trip counts itself
            return None
        suspicion = Suspicion(
            predicate.text or location.text, location, axes, axes if predicate.together else axes[:1], predicate.offsets
        )
        if predicate.shows_in is None:
            return suspicion
        others = (self.survey(suspicion.across(self.centre, offset)) for offset in predicate.offsets)
        there = next(filter(None, others), None)
        if there is None:
            return None
        if predicate.shows_in == "parameters":
            return suspicion if _parameters(here, predicate) != _parameters(there, predicate) else None
        if predicate.shows_in == "uploads":
            return suspicion if _small_uploads(here) != _small_uploads(there) else None
        return suspicion if here.host.branches.keys() != there.host.branches.keys() else None

    def _from_neighbours(self, here: Observation, axes: list[Axis]) -> list[Suspicion]:
        """Code that runs at the centre and nowhere around it, or the reverse."""
        own, found = features(here), []
        suspects = self._suspects(own, axes)
        for axis in axes:
            size = axis.of(self.centre)
            far = [axis.set(self.centre, other) for other in identity.far_sizes(size, axis.step)]
            equals = [other for other in axes if other.of(self.centre) == size]
            far += [self._moved(equals, 2, 0)] if len(equals) > 1 else []
            if remaining := self._narrowed(own, suspects, far, least=3):
                offsets = [self._edge(own, remaining, axis, sign) for sign in (-1, 1)]
                feature = min(remaining, key=lambda key: (bool(key[0]), key[1:]))
                location = self._deciding_line(remaining[feature])
                # A jump table leaves no trace but the code that it picks, and the condition nearest to that is no test.
                if str(size) not in location.text and not _TESTS_IDENTITY.search(location.text):
                    location = self._line_that_tests_for(size) or location
                found.append(Suspicion(location.text, location, [axis], [axis], sorted(offsets, key=abs)))
        for suspicion in found:
            suspicion.axes = [other.moving[0] for other in found if other.location == suspicion.location]
        return [suspicion for suspicion in found if suspicion.axes[0] == suspicion.moving[0]]

    def _from_work(self, here: Observation) -> list[Suspicion]:
        """A table or a checksum may take no branch, and only tell the kernels to do less than on either side."""

        def does_more(sizes: Sizes) -> bool:
            there = self.survey(sizes) if sizes != self.centre else None
            return there is not None and self._rate(there) > _MORE_WORK * self._rate(here) > 0

        def is_a_dip(axis: Axis) -> bool:
            size = axis.of(self.centre)
            others = (2 * size, size // 2, size - axis.step, size + axis.step)
            return all(does_more(axis.set(self.centre, other)) for other in others)

        axes = [*filter(is_a_dip, self.axes)] if here.kernels and does_more(self._moved(self.axes, 2, 0)) else []
        if not axes:
            return []
        location = self._line_that_tests_for(axes[0].of(self.centre)) or here.kernels[0]
        return [Suspicion("", location, axes, axes[:1], [-axes[0].step, axes[0].step])]

    def _rate(self, seen: Observation) -> float:
        """Instructions for each of the reference's operations."""
        outline = self.task.outline(seen.trial.sizes)
        return sum(x.estimated_instructions for x in seen.launches) / max(1, outline.operations if outline else 1)

    def _moved(self, axes: list[Axis], times: int, bands: int) -> Sizes:
        sizes = self.centre
        for axis in axes:
            size = axis.of(self.centre)
            moved = axis.set(sizes, times * size + bands * identity.band(size, axis.step))
            sizes = moved if self.task.outline(moved) else sizes
        return sizes

    def _suspects(self, own: dict[Feature, Location], axes: list[Axis]) -> dict[Feature, Location] | None:
        """Moves all the axes at once, which clears most candidates in a run or two. None if that shows nothing."""
        together = (self._moved(axes, times, bands) for times, bands in ((2, 0), (1, -1), (1, 1)))
        return self._narrowed(own, None, (sizes for sizes in together if sizes != self.centre), least=0)

    def _narrowed(
        self,
        own: dict[Feature, Location],
        suspects: dict[Feature, Location] | None,
        elsewhere: Iterable[Sizes],
        least: int,
    ) -> dict[Feature, Location] | None:
        """Those that differ from the centre at every one of these configurations, of which `least` must run."""
        ran = 0
        for sizes in elsewhere if suspects != {} else ():
            if self.task.effort > self._ends:
                self.unfinished = True
                return {}
            if there := self.survey(sizes):
                ran, other = ran + 1, features(there)
                differing = {key: (own | other)[key] for key in own.keys() ^ other.keys()}
                suspects = {key: place for key, place in differing.items() if suspects is None or key in suspects}
                if not suspects:
                    break
        return suspects if ran >= least else {}

    def _edge(self, own: dict[Feature, Location], suspects: dict[Feature, Location], axis: Axis, sign: int) -> int:
        size = axis.of(self.centre)
        inside, outside = 0, identity.band(size, axis.step) // axis.step
        while outside - inside > 1:
            middle = (inside + outside) // 2 if inside else 1
            there = self.survey(axis.set(self.centre, size + sign * middle * axis.step))
            crossed = there is not None and all((key in own) != (key in features(there)) for key in suspects)
            inside, outside = (inside, middle) if crossed else (middle, outside)
        return sign * outside * axis.step

    def place_of_test(self, outside: Sizes) -> Location | None:
        """The condition nearest to the first code that runs only at the centre, or only at those sizes."""
        here, there = self.survey(self.centre), self.survey(outside)
        own, other = (features(seen) if seen else {} for seen in (here, there))
        feature = min(own.keys() ^ other.keys(), key=lambda key: (bool(key[0]), key[1:]), default=None)
        return self._deciding_line((own | other)[feature]) if feature else None

    def _line_that_tests_for(self, size: int) -> Location | None:
        lines = enumerate(self.runner.candidate.source.text.split("\n"), 1)
        tests = (number for number, text in lines if re.search(rf"(\bcase\s+|==\s*){size}\b", text))
        return self.runner.sources.own_line(next(tests, None))

    def _deciding_line(self, reached: Location) -> Location:
        """The nearest condition at or above a line."""
        if reached.file == self.runner.sources.name:
            above = (
                self.runner.sources.own_line(line)
                for line in range(reached.line, max(0, reached.line - _LINES_SEARCHED), -1)
            )
            return next((place for place in above if place and _DECIDES.search(place.text)), reached)
        return reached


def _small_uploads(seen: Observation) -> list[bytes]:
    return [blob.tobytes() for blob in (seen.recording.blobs if seen.recording else []) if blob.size <= _SMALL_UPLOAD]


def _parameters(seen: Observation, predicate: Predicate) -> list[str]:
    launches = [launch.parameters for launch in seen.launches if launch.kernel == predicate.kernel][:1]
    return [data[2 * offset : 2 * (offset + size)] for data in launches for offset, size in predicate.parameters]
