"""Tasks whose own test would pass an answer that ignores the inputs."""

from __future__ import annotations

from validator.engine.compare import default_tolerance, difference, fits_a_constant
from validator.engine.outputs import Tolerances
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.tasks.task import Solution

_ENOUGH_ELEMENTS = 8  # fewer may be close to each other by chance


def weak_task(solution: Solution, trial: Trial, tolerances: Tolerances) -> list[Finding]:
    calls = solution.outputs
    if len({tuple(output.shape for output in call) for call in calls}) != 1:
        return []
    by_output = [
        (arrays, tolerances.for_type(default_tolerance(arrays[0], solution.inputs)))
        for arrays in map(list, zip(*calls, strict=True))
    ]
    constants = [fits_a_constant(arrays, tolerance) for arrays, tolerance in by_output]
    several = len(calls) > 1 or sum(output.size for output in calls[0]) >= _ENOUGH_ELEMENTS
    if all(constant == 0 for constant in constants):
        answer = "zeros"
    elif several and None not in constants:
        answer = f"the constant {constants[0]:.4g}"
    elif len(calls) > 1 and not any(difference(arrays[0], arrays[-1], tolerance) for arrays, tolerance in by_output):
        answer = "one stored output, whatever the input"
    else:
        return []
    message = f"The task's own test would pass {answer}, so passing it shows little. Tighten it, or widen its inputs."
    return [Finding(kind="weak-task", verdict=None, message=message, witness=trial)]
