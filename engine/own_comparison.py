"""Judges outputs where a task compares them by code of its own, such as a residual or a cosine."""

from __future__ import annotations

from dataclasses import replace

from validator.engine.compare import Tolerance, difference, magnitude
from validator.engine.outputs import Judgement, OutputJudge
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes

_UNMISTAKABLE = 0.3  # of an output's scale
_NOT_RUN = "The task compares outputs by code of its own, which {}; to compare elements, give --atol."


def by_the_tasks_comparison(plain: OutputJudge, by_elements: Judgement) -> Judgement:
    """It decides on the task's own kind of values. On others it can clear a result, but it was not written for them."""
    task, trial, seen = plain.runner.task, plain.trial, plain.seen
    is_own_test = trial.own_test or (plain.rigour == "own-test" and trial.own_values)
    if (
        trial.extent == "survey"
        or by_elements.status == "wrong-shape"
        or (by_elements.status == "right" and not is_own_test)
    ):
        return by_elements
    is_whole = not (seen.device.sampled or trial.folding or trial.backward or trial.buffers)
    if not (task.profile.runs_comparison and is_whole):
        why = "needs the whole result" if task.profile.runs_comparison else "is not run"
        return _unless_right(by_elements, _NOT_RUN.format(why))
    outputs = [[output.array for output in call] for call in seen.outputs]
    try:
        said = task.own_comparison(trial, Guidance(seen.solution.outputs, outputs), is_own_test=is_own_test)
    except InvalidSizes as failure:
        return _unless_right(by_elements, _NOT_RUN.format(f"fails here ({failure})"))
    if said.objection is None:
        return Judgement("right")
    if not said.accepts_the_reference:
        return (
            by_elements if by_elements.status == "right" else Judgement("unstable", "the task rejects its own answer")
        )
    message = f"The task's own comparison rejects it: {said.objection} {by_elements.message}".strip()
    if is_own_test:
        return replace(by_elements, status="wrong", message=message, beyond_rounding=_is_far_off(plain))
    if by_elements.status == "wrong" and _is_far_off(plain):
        return replace(by_elements, message=message)
    return Judgement("unstable", message)


def _unless_right(by_elements: Judgement, why: str) -> Judgement:
    return by_elements if by_elements.status == "right" else Judgement("unsure", f"{by_elements.message} {why}".strip())


def _is_far_off(plain: OutputJudge) -> bool:
    calls = zip(plain.seen.outputs, plain.seen.solution.outputs, strict=False)
    pairs = (pair for call in calls for pair in zip(*call, strict=True))
    return any(
        difference(got.array, wanted, Tolerance(_UNMISTAKABLE * magnitude(wanted), _UNMISTAKABLE), None)
        for got, wanted in pairs
    )
