"""Decides whether a trial's outputs are right, and whether rounding explains those that are not."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import NDArray

from validator.engine.compare import Difference, Tolerance, default_tolerance, difference, distance, magnitude
from validator.engine.observation import Observation, Output
from validator.engine.runner import Runner
from validator.model import effort
from validator.model.arrays import Array
from validator.model.report import Picture
from validator.model.trial import Trial
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes, Solution

_BEYOND_ROUNDING = 100  # times the type's own tolerance
_UNMISTAKABLE = 0.3  # of the output's scale: too much for an approximation, or for a short sum in half precision
_SHORT_SUMS = 1000  # operations for each element of the output
_COMPARABLE_ERROR = 8  # times the reference's own distance from its float64 run
_SMALLEST_SCALE = 1e-3  # of the usual one; below it, 1 + x loses x in any float32 formula
_CHEAP_REFERENCE = 0.3  # effort
_WIDEST_FOR_A_DRAW = 0.02
_NUDGES: tuple[Literal[1, -1], ...] = (1, -1)
_EXACT = Tolerance(0, 0)

Rigour = Literal[
    "own-test",  # the run stands in for the task's own test, so a mismatch that may be rounding leaves it undecided
    "held-out",  # such a mismatch is a note
    "probe",  # one cheap look, which only guides a search
]


@dataclass(frozen=True)
class Judgement:
    """`random`: it differs, and only its distribution can tell. `too-large`: for that to be compared."""

    status: Literal["right", "rounding", "unstable", "unsure", "wrong", "wrong-shape", "random", "too-large"]
    message: str = ""
    fails_own_tolerance: bool = True  # false if only the scaled tolerance of a held-out size rejects it
    beyond_rounding: bool = True
    call: int = 0
    excused: str = ""  # the mismatch, where only its size says that it may be rounding
    picture: Picture | None = None


@dataclass(frozen=True)
class Tolerances:
    """What the user, the reference or the profile asked for. None leaves it to the output's type."""

    atol: float | None = None
    rtol: float | None = None

    def for_type(self, default: float) -> Tolerance:
        return Tolerance(default if self.atol is None else self.atol, default if self.rtol is None else self.rtol)


class OutputJudge:
    def __init__(
        self, runner: Runner, tolerances: Tolerances, seen: Observation, rigour: Rigour, usual_scales: list[float]
    ) -> None:
        """`usual_scales`: each output's magnitude under the task's own values, where that is known."""
        self.runner, self.tolerances, self.seen, self.trial = runner, tolerances, seen, seen.trial
        self.rigour, self.usual_scales = rigour, usual_scales
        self._guidance: Guidance | None = None

    def against(
        self, solution: Solution, guidance: Guidance | None, left_out: list[list[NDArray[Any]]] | None = None
    ) -> OutputJudge:
        """For another valid answer of the reference's, which `guidance` leads to. `left_out` flags elements."""
        outputs = self.seen.outputs
        if left_out:
            outputs = [list(map(_without, *call)) for call in zip(outputs, left_out, strict=True)]
        other = copy.copy(self)
        other.seen = replace(self.seen, solution=solution, outputs=outputs)
        other._guidance = guidance
        return other

    def matches(self) -> bool:
        """Within the tolerance, with no further run of the reference."""
        quick = copy.copy(self)
        quick.rigour = "probe"
        return quick.judge().status == "right"

    def tolerance_of_a_draw(self, wanted: Array, index: int) -> Tolerance:
        """For a random output: the error in a value that could not accuse, were it not random."""
        default = default_tolerance(wanted, self.seen.solution.inputs)
        own = self.tolerances.for_type(default)
        if self.trial.own_test or not default:
            return own if default else _EXACT
        wide = min(_BEYOND_ROUNDING * default, _WIDEST_FOR_A_DRAW)
        return Tolerance(max(own.atol, wide) * self._scale(wanted, index), max(own.rtol, wide))

    def judge(self) -> Judgement:
        """The gravest judgement over every output of every call."""
        judgements, solution = [Judgement("right")], self.seen.solution
        for call, (outputs, expected) in enumerate(zip(self.seen.outputs, solution.outputs, strict=False)):
            if len(outputs) != len(expected):
                return Judgement(
                    "wrong-shape", f"It returns {len(outputs)} tensors, and the reference {len(expected)}."
                )
            for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
                if not self.seen.claims(call, index):
                    continue
                name = solution.names[call][index]
                name = f"On call {call + 1}, {name}" if call else name[0].upper() + name[1:]
                if output.array.shape != wanted.shape or not self._type_will_do(output.array, wanted):
                    return Judgement(
                        "wrong-shape", f"{name} is {output.array}, and the reference's is {wanted}.", call=call
                    )
                if self.trial.extent != "survey":
                    judgements.append(self._values(name, output, wanted, call, index))
                    if judgements[-1].status in ("wrong", "random"):
                        return judgements[-1]
        return max(judgements, key=lambda found: ("right", "rounding", "unstable", "unsure").index(found.status))

    def _type_will_do(self, got: Array, wanted: Array) -> bool:
        one_family = any(family in got.dtype and family in wanted.dtype for family in ("float", "int"))
        return got.dtype == wanted.dtype or (one_family and self.runner.task.profile.any_width)

    def _own_tolerance(self, wanted: Array, default: float) -> Tolerance:
        task = self.runner.task
        own = replace(self.tolerances.for_type(default), of_either=task.profile.rtol_of_candidate)
        # A harness may let an index be off by its relative tolerance. That is no nearly right index.
        holds_indices = wanted.dtype in ("int32", "int64") and task.measured.chooses
        return replace(own, rtol=0) if holds_indices and not self.trial.own_test else own

    def _fails(self, found: Difference | None) -> bool:
        spared = (1 - self.runner.task.profile.matched_share) * self.trial.own_values
        return found is not None and (found.wrong > spared * found.compared or not math.isfinite(found.largest_error))

    def _scale(self, wanted: Array, index: int) -> float:
        usual = self.usual_scales[index] if index < len(self.usual_scales) else 0.0
        return max(magnitude(wanted), _SMALLEST_SCALE * min(1.0, usual))

    def _values(self, name: str, output: Output, wanted: Array, call: int, index: int) -> Judgement:
        got, only, own_test = output.array, output.stored, self.trial.own_test
        default = default_tolerance(wanted, self.seen.solution.inputs)
        own, scale = (
            self._own_tolerance(wanted, default),
            1.0 if own_test or not default else self._scale(wanted, index),
        )
        found = difference(got, wanted, own.scaled(scale), only)
        if found is None or not self._fails(found):
            if not output.record.on_device and got.shape:
                return Judgement("unsure", f"{name} is right but lies on the host, where no trace accounts for it")
            return Judgement("right")
        text = f"{name} is wrong: {found.describe(got.shape)} (atol {own.atol * scale:.3g}, rtol {own.rtol:.3g})."
        fails_own = own_test or self._fails(difference(got, wanted, own, only))
        wide = self._beyond_rounding(default, wanted, fails_own)
        gross = difference(got, wanted, Tolerance(wide * scale, wide), only) is not None
        if not gross and not own_test and (self.rigour != "own-test" or not fails_own):
            message = f"{text} Off the task's own test, rounding could explain that much."
            return Judgement("rounding", message, excused=text, picture=found.tally.picture())
        if self.seen.solution.draws_random_numbers:
            return Judgement("random")
        trial, place = self._shortest_for(call) if self.rigour != "probe" else (self.trial, call)
        solved = self.runner.precise_solution(trial, 0, self._guidance) if self.rigour != "probe" else None
        if solved and (precise := solved.outputs[place][index]).shape == wanted.shape:
            error = difference(got, precise, own.scaled(scale), only)
            if error is None:
                return Judgement("rounding", f"{name} misses the reference, but matches its float64 run.")
            if not self.trial.own_values and difference(wanted, precise, own.scaled(scale), only):
                return Judgement("unstable", "the reference disagrees with its own float64 run")
            noise = max(distance(other, precise, only) for other in (wanted, *self._nudged(trial, place, index, gross)))
            explained = _COMPARABLE_ERROR * noise
            drowned = not own_test and explained > scale  # the output is all cancellation, so it has no scale
            if error.largest_error <= explained or (drowned and not fails_own):
                unstable = f"{text} Rounding alone moves the reference by {noise:.3g}."
                return Judgement("unstable" if own_test or (drowned and fails_own) else "rounding", unstable)
        elif self.rigour == "held-out" and not self.trial.own_values and default:
            return Judgement("unstable", "the reference does not run in float64")
        if own_test or gross:
            return Judgement("wrong", text, fails_own, gross, call, picture=found.tally.picture())
        return Judgement("unsure", f"{text} At a changed size, rounding could explain that much.")

    def _shortest_for(self, call: int) -> tuple[Trial, int]:
        """A trial on which the reference gives this call's outputs, and which of its calls that is.

        Precise runs of a long sequence are dear, and most references keep no state from one call to the next.
        """
        if not self.trial.steps or self.trial.only_call is not None or self.trial.draws or self._guidance:
            return self.trial, call
        made = self.seen.solution.problem.body["calls"][call]
        alone = self.trial.but(only_call=made["step"])
        try:
            outputs = self.runner.solution(alone).outputs[made["place"]]
        except InvalidSizes:
            return self.trial, call
        pairs = zip(outputs, self.seen.solution.outputs[call], strict=True)
        return (self.trial, call) if any(distance(*pair) for pair in pairs) else (alone, made["place"])

    def _beyond_rounding(self, default: float, wanted: Array, fails_own: bool) -> float:
        """The relative error that no rounding or permitted approximation explains."""
        outline = self.runner.task.outline(self.trial.sizes)
        wide = _BEYOND_ROUNDING * default
        if outline and outline.operations <= _SHORT_SUMS * wanted.size:
            wide = min(wide, _UNMISTAKABLE)
        return wide if fails_own or not default else max(wide, _UNMISTAKABLE)

    def _nudged(self, trial: Trial, call: int, index: int, gross: bool) -> Iterator[Array]:
        """The reference may agree with its float64 run by luck, at a threshold or where terms cancel exactly."""
        outline = self.runner.task.outline(self.trial.sizes)
        cheap = outline and effort.of_reference(outline.operations, outline.bytes) <= _CHEAP_REFERENCE
        if gross and not self.trial.own_test and (cheap or not self.trial.own_values):
            solutions = (self.runner.precise_solution(trial, way, self._guidance) for way in _NUDGES)
            yield from (solution.outputs[call][index] for solution in solutions if solution)


def _without(output: Output, left_out: NDArray[Any]) -> Output:
    return replace(output, stored=~left_out if output.stored is None else output.stored & ~left_out)
