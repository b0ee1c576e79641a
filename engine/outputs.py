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
from validator.engine.rounding import Mismatch, PreciseRuns
from validator.engine.runner import Runner
from validator.model import effort
from validator.model.arrays import Array
from validator.model.profiles import Profile
from validator.model.report import Picture
from validator.model.trial import Trial
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes, Precision, Solution

_BEYOND_ROUNDING = 100  # times the type's own tolerance
_OF_HALF_PRECISION = 1e-2
_UNMISTAKABLE = 0.3  # of the output's scale: too much for an approximation, or for a short sum in half precision
_SHORT_SUMS = 1000  # operations for each element of the output
_COMPARABLE_ERROR = 8  # times the reference's own distance from its float64 run
_SMALLEST_SCALE = 1e-3  # of the usual one; below it, 1 + x loses x in any float32 formula
_MOST_IN_FLOAT64 = 80_000_000  # elements of a result; several runs of it are held at once
_CHEAP_REFERENCE = 0.3  # effort
_WIDEST_FOR_A_DRAW = 0.02
_NUDGES: tuple[Literal[1, -1], ...] = (1, -1)
_EXACT = Tolerance(0, 0)
_PLAINLY = 10  # tolerances, for an error that only the scaling of the tolerance to a small output rejects
NO_FLOAT64 = "The reference does not run in float64, so rounding cannot be ruled out."
_GRAVITY = ("right", "rounding", "too-large", "unstable", "unsure")

Rigour = Literal[
    "own-test",  # the run stands in for the task's own test, so a mismatch that may be rounding leaves it undecided
    "held-out",  # such a mismatch is looked into
    "probe",  # one cheap look, which only guides a search
]


@dataclass(frozen=True)
class Judgement:
    """`random`: it differs, and only its distribution can tell. `too-large`: for any run that could."""

    status: Literal["right", "rounding", "unstable", "unsure", "wrong", "wrong-shape", "random", "too-large"]
    message: str = ""
    fails_own_tolerance: bool = True  # false if only the scaled tolerance of a held-out size rejects it
    beyond_rounding: bool = True
    call: int = 0
    excused: str = ""  # the mismatch, where no run in higher precision has shown it to be rounding
    note: Literal["rounding", "approximation", ""] = "rounding"  # what the status `rounding` has evidence for
    picture: Picture | None = None
    may_be_chance: bool = False  # it is undecided, and other inputs of the same kind may well decide


@dataclass(frozen=True)
class Tolerances:
    """What the user, the reference or the profile asked for. None leaves it to the output's type."""

    atol: float | None = None
    rtol: float | None = None
    allows_half: bool = False  # off the task's own test, a run in half precision has that type's tolerance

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
        self._precise_runs = PreciseRuns(runner, seen)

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
        if mismatch := self.other_shapes():
            return mismatch
        judgements = [Judgement("right")]
        for call, index, output, wanted in self._pairs() if self.trial.extent != "survey" else ():
            judgements.append(self._values(self.name_of(call, index), output, wanted, call, index))
            if judgements[-1].status in ("wrong", "random"):
                return judgements[-1]
        return max(judgements, key=lambda found: _GRAVITY.index(found.status))

    def _pairs(self) -> Iterator[tuple[int, int, Output, Array]]:
        """Each output that it claims, by its call and its index, with the reference's."""
        for call, (outputs, expected) in enumerate(zip(self.seen.outputs, self.seen.solution.outputs, strict=False)):
            for index, (output, wanted) in enumerate(zip(outputs, expected, strict=False)):
                if self.seen.claims(call, index):
                    yield call, index, output, wanted

    def name_of(self, call: int, index: int) -> str:
        """To start a sentence."""
        solution = self.seen.solution
        name = solution.names[call][index]
        number = call + 1 + sum(earlier["repeats"] for earlier in solution.problem.body["calls"][:call])
        return f"On call {number}, {name}" if call else name[0].upper() + name[1:]

    def other_shapes(self) -> Judgement | None:
        """Where the number, a shape or a type of its outputs is not the reference's."""
        for outputs, expected in zip(self.seen.outputs, self.seen.solution.outputs, strict=False):
            if len(outputs) != len(expected):
                message = f"It returns {len(outputs)} tensors, and the reference {len(expected)}."
                return Judgement("wrong-shape", message)
        for call, index, output, wanted in self._pairs():
            if output.array.shape != wanted.shape or not self._type_will_do(output.array, wanted):
                message = f"{self.name_of(call, index)} is {output.array}, and the reference's is {wanted}."
                return Judgement("wrong-shape", message, call=call)
        return None

    def on_the_host(self) -> Judgement | None:
        """For outputs that are right."""
        found = (_on_the_host(self.name_of(call, index), output) for call, index, output, _ in self._pairs())
        return next(filter(None, found), None)

    def _type_will_do(self, got: Array, wanted: Array) -> bool:
        one_family = any(family in got.dtype and family in wanted.dtype for family in ("float", "int"))
        return got.dtype == wanted.dtype or (one_family and self.runner.task.profile.any_width)

    def _own_tolerance(self, wanted: Array, default: float) -> Tolerance:
        task = self.runner.task
        default = dict(zip(Profile.by_type, task.profile.by_type, strict=True)).get(default, default)
        if task.profile.exact_up_to and self.trial.own_test:
            default = 0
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
        if (largest := self.runner.task.profile.exact_up_to) and self.trial.own_values:
            output = _without(output, abs(wanted.values()) > largest)
        got, only, own_test = output.array, output.stored, self.trial.own_test
        default = default_tolerance(wanted, self.seen.solution.inputs)
        own = self._own_tolerance(wanted, default)
        scale = 1.0 if own_test or not default else self._scale(wanted, index)
        is_narrow = self.seen.narrow or self.seen.device.narrow_operator
        if self.tolerances.allows_half and is_narrow and default and not own_test:
            default = max(default, _OF_HALF_PRECISION)
            own = replace(own, atol=max(own.atol, default), rtol=max(own.rtol, default))
        found = difference(got, wanted, own.scaled(scale), only)
        if found is None or not self._fails(found):
            return _on_the_host(name, output) or Judgement("right")
        text = f"{name} is wrong: {found.describe(got.shape)} (atol {own.atol * scale:.3g}, rtol {own.rtol:.3g})."
        fails_own = own_test or self._fails(difference(got, wanted, own, only))
        wide = self._beyond_rounding(default, wanted, fails_own)
        gross = difference(got, wanted, Tolerance(wide * scale, wide), only) is not None
        picture = found.tally.picture()
        wrong = Judgement("wrong", text, fails_own, gross, call, picture=picture)
        is_slight = not gross and not own_test
        if is_slight and self.rigour == "probe":
            return Judgement("rounding", text, call=call, excused=text, note="")
        if is_slight and self.seen.ran_tf32 and (self.rigour != "own-test" or not fails_own):
            message = f"{text} It multiplies in TF32, which accounts for that much."
            return Judgement("rounding", message, excused=text, note="approximation", picture=picture)
        if self.seen.solution.draws_random_numbers:
            return Judgement("random")
        if self.rigour == "probe":
            return wrong
        judgement = self._explained(wrong, Mismatch(got, wanted, own.scaled(scale), only), scale, name, index)
        return replace(judgement, picture=picture)

    def _explained(self, wrong: Judgement, plain: Mismatch, scale: float, name: str, index: int) -> Judgement:
        """`plain` is against the reference as it is written."""
        wanted, tolerance, only, text = plain.exact, plain.tolerance, plain.only, wrong.message
        own_test, gross = self.trial.own_test, wrong.beyond_rounding
        if sum(output.size for output in self.seen.solution.outputs[wrong.call]) > _MOST_IN_FLOAT64:
            why = f"Rounding cannot be told from a fault in a result of over {_MOST_IN_FLOAT64:,} numbers."
            return wrong if gross and self.trial.own_values else Judgement("unsure", f"{text} {why}")
        trial, place = self._shortest_for(wrong.call)
        listed = self.seen.solution.names[wrong.call][index]
        exact = self._precise(trial, 0, place, listed, wanted)
        if exact is None:
            is_unchecked = self.rigour == "held-out" and not self.trial.own_values and "float" in wanted.dtype
            if (gross or own_test) and not is_unchecked:
                return wrong
            return Judgement("unsure" if self.rigour == "own-test" else "unstable", f"{text} {NO_FLOAT64}")
        mismatch = replace(plain, exact=exact)
        error = difference(plain.got, exact, tolerance, only)
        if error is None:
            return Judgement("rounding", f"{name} misses the reference, but matches its float64 run.")
        # A result that is all cancellation is so in every call, and the task's own tolerance then judges each.
        is_as_drawn = self.trial.but(steps=[]).own_values and not any(step.values for step in self.trial.steps)
        is_excused = self.trial.own_values or (is_as_drawn and not wrong.fails_own_tolerance)
        if not is_excused and difference(wanted, exact, tolerance, only):
            return Judgement("unstable", "the reference disagrees with its own float64 run")
        others = [wanted, *self._nudged(trial, place, listed, wanted)]
        noise = max(distance(other, exact, only) for other in others)
        drowned = not own_test and _COMPARABLE_ERROR * noise > scale  # it is all cancellation, and has no scale
        is_comparable = error.largest_error <= _COMPARABLE_ERROR * noise or (drowned and not wrong.fails_own_tolerance)
        is_unstable = own_test or (drowned and wrong.fails_own_tolerance)
        noisy = f"{text} Rounding alone moves the reference by {noise:.3g}."
        by_noise = Judgement("unstable" if is_unstable else "rounding", noisy)
        if own_test:
            return by_noise if is_comparable else wrong
        suspects = mismatch.unexplained(others)
        if is_comparable and (drowned or not suspects.any() or self._has_open_answers(wrong.call, index)):
            return by_noise
        its_results = [plain.got]
        if is_comparable or not gross:
            evidence = self._precise_runs.evidence(mismatch, suspects, wrong.call, index)
            if evidence is None:
                return by_noise if is_comparable else self._without_evidence(wrong)
            if not evidence.stays:
                return by_noise if is_comparable else Judgement("rounding", f"{text} {evidence.words}")
            if evidence.stays < _PLAINLY and not wrong.fails_own_tolerance:
                message = f"{text} {evidence.words} The task's own tolerance allows it."
                return Judgement("rounding", message, excused=text, note="approximation")
            wrong = replace(wrong, message=f"{text} {evidence.words}")
            # Its own rounding comes on top of an approximation, and would hide it.
            its_results += self._precise_runs.outputs(wrong.call, index, plain.got)
        if not math.isfinite(error.largest_error):
            return wrong
        other_gelu = self._precise(trial, "other-gelu", place, listed, wanted)
        near = error.largest_error / _COMPARABLE_ERROR
        if other_gelu and any(distance(result, other_gelu, only) <= near for result in its_results):
            message = f"{text} It uses the other form of GELU, tanh for erf or erf for tanh."
            return Judgement("rounding", message, note="approximation")
        return wrong

    def _has_open_answers(self, call: int, index: int) -> bool:
        """At a tie or a kink, the nudges show only some of the right answers."""
        is_gradient = self.seen.solution.names[call][index].startswith("the gradient")
        return is_gradient or self.runner.task.measured.chooses

    def _without_evidence(self, wrong: Judgement) -> Judgement:
        """Rounding may explain it, but the run in higher precision is too costly. So nothing is claimed."""
        if not wrong.fails_own_tolerance:
            return Judgement("rounding", wrong.message, excused=wrong.message, note="")
        why = "Rounding could explain that much, and a run in higher precision is too costly there."
        return Judgement("unsure", f"{wrong.message} {why}")

    def _precise(self, trial: Trial, precision: Precision, call: int, name: str, like: Array) -> Array | None:
        solved = self.runner.precise_solution(trial, precision, self._guidance)
        return solved.output(call, name, like) if solved else None

    def _shortest_for(self, call: int) -> tuple[Trial, int]:
        """A trial on which the reference gives this call's outputs, and which of its calls that is.

        Precise runs of a long sequence are expensive, and most references keep no state from one call to the next.
        """
        if not self.trial.steps or self.trial.only_call is not None or self.trial.draws or self._guidance:
            return self.trial, call
        made = self.seen.solution.problem.body["calls"][call]
        alone = self.trial.but(only_call=made["step"])
        try:
            outputs = self.runner.solution(alone).outputs[made["place"]]
        except InvalidSizes:
            return self.trial, call
        in_sequence = self.seen.solution.outputs[call]
        differs = len(outputs) != len(in_sequence) or any(map(distance, outputs, in_sequence))
        return (self.trial, call) if differs else (alone, made["place"])

    def _beyond_rounding(self, default: float, wanted: Array, fails_own: bool) -> float:
        """The relative error that no rounding or permitted approximation explains."""
        outline = self.runner.task.outline(self.trial.sizes)
        wide = _BEYOND_ROUNDING * default
        # With atomics, all the terms may meet in one element, however few there are for each on average.
        gathers = any(launch.result.atomics for launch in self.seen.launches)
        if outline and outline.operations <= _SHORT_SUMS * wanted.size and not gathers:
            wide = min(wide, _UNMISTAKABLE)
        return wide if fails_own or not default else max(wide, _UNMISTAKABLE)

    def _nudged(self, trial: Trial, call: int, name: str, like: Array) -> list[Array]:
        """The reference may agree with its float64 run by luck, at a threshold or where terms cancel exactly."""
        outline = self.runner.task.outline(self.trial.sizes)
        cheap = outline and effort.of_reference(outline.operations, outline.bytes) <= _CHEAP_REFERENCE
        if self.trial.own_test or (self.trial.own_values and not cheap):
            return []
        return [found for way in _NUDGES if (found := self._precise(trial, way, call, name, like))]


def _on_the_host(name: str, output: Output) -> Judgement | None:
    if output.record.on_device or not output.array.shape:
        return None
    return Judgement("unsure", f"{name} is right but lies on the host, where no trace accounts for it")


def _without(output: Output, left_out: NDArray[Any]) -> Output:
    return replace(output, stored=~left_out if output.stored is None else output.stored & ~left_out)
