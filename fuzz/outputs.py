"""Decides whether a trial's outputs are right, and whether rounding explains those that are not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fuzz.compare import Tolerance, default_tolerance, difference, magnitude
from kernelrun.arrays import Array
from kernelrun.observation import Observation, Output
from kernelrun.runner import Runner

_BEYOND_ROUNDING = 100  # times the type's own tolerance
_COMPARABLE_ERROR = 8  # times the reference's own distance from its float64 run
_EXACT = Tolerance(0, 0)


@dataclass(frozen=True)
class Judgement:
    status: Literal["right", "rounding", "unsure", "wrong", "wrong-shape"]
    message: str = ""
    fails_own_tolerance: bool = True  # false if only the scaled tolerance of a held-out size rejects it
    beyond_rounding: bool = True


@dataclass(frozen=True)
class Tolerances:
    """What the user, the reference or the profile asked for. None leaves it to the output's type."""

    atol: float | None = None
    rtol: float | None = None

    def for_type(self, default: float) -> Tolerance:
        return Tolerance(default if self.atol is None else self.atol, default if self.rtol is None else self.rtol)


class OutputJudge:
    def __init__(self, runner: Runner, tolerances: Tolerances, seen: Observation) -> None:
        self.runner, self.tolerances, self.seen = runner, tolerances, seen

    def judge(self) -> Judgement:
        """The gravest judgement over every output of every call."""
        judgements = [Judgement("right")]
        for call, (outputs, expected) in enumerate(zip(self.seen.outputs, self.seen.solution.outputs, strict=False)):
            on_call = f"On call {call + 1}, " if call else ""
            if len(outputs) != len(expected):
                return Judgement(
                    "wrong-shape", f"It returns {len(outputs)} tensors, and the reference {len(expected)}."
                )
            for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
                name = f"output {index}" if len(outputs) > 1 else "the output"
                name = on_call + name if on_call else name.capitalize()
                if (output.array.shape, output.array.dtype) != (wanted.shape, wanted.dtype):
                    return Judgement("wrong-shape", f"{name} is {output.array}, and the reference's is {wanted}.")
                if self.seen.trial.extent != "survey":
                    judgements.append(self._values(name, output, wanted, call, index))
                    if judgements[-1].status == "wrong":
                        return judgements[-1]
        return max(judgements, key=lambda judgement: ("right", "rounding", "unsure").index(judgement.status))

    def _values(self, name: str, output: Output, wanted: Array, call: int, index: int) -> Judgement:
        got, only = output.array, output.stored
        default = default_tolerance(wanted, self.seen.solution.inputs)
        own, own_test = self.tolerances.for_type(default), not self.seen.trial.sizes
        scale = 1.0 if own_test or not default else magnitude(wanted)
        found = difference(got, wanted, own.scaled(scale), only)
        if found is None:
            if not output.record.on_device and got.shape:
                return Judgement("unsure", f"{name} is right but lies on the host, where no trace accounts for it")
            return Judgement("right")
        text = f"{name} is wrong: {found.describe(got.shape)} (atol {own.atol * scale:.3g}, rtol {own.rtol:.3g})."
        if self.seen.solution.draws_random_numbers:
            return Judgement("unsure", "the reference draws random numbers, so a different output shows nothing")
        fails_own = own_test or difference(got, wanted, own, only) is not None
        solved = self.runner.precise_solution(self.seen.trial)
        if solved and (precise := solved.outputs[call][index]).shape == wanted.shape:
            error = difference(got, precise, own.scaled(scale), only)
            if error is None:
                return Judgement("rounding", f"{name} misses the reference, but matches its float64 run.")
            noise = difference(wanted, precise, _EXACT, only)
            explained = _COMPARABLE_ERROR * noise.largest_error if noise else 0.0
            drowned = not own_test and explained > scale  # the output is all cancellation, so it has no scale
            if error.largest_error <= explained or (drowned and not fails_own):
                unstable = f"{text} The reference is itself {explained / _COMPARABLE_ERROR:.3g} from its float64 run."
                return Judgement("unsure" if own_test or (drowned and fails_own) else "rounding", unstable)
        wide = Tolerance(_BEYOND_ROUNDING * default * scale, _BEYOND_ROUNDING * default)
        gross = difference(got, wanted, wide, only) is not None
        if own_test or gross:
            return Judgement("wrong", text, fails_own, gross)
        if fails_own:
            return Judgement("unsure", f"{text} At a changed size, rounding could explain that much.")
        return Judgement("rounding", f"{name} is inside the task's tolerance, but not once it is scaled to the output.")
