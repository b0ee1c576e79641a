"""Judges outputs where a task compares them by their cosine similarity."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from validator.engine.outputs import Judgement, OutputJudge
from validator.model.arrays import Array
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes, Solution

# Rounding can send a token to another expert, which costs a few hundredths. Nothing of that kind costs this much.
_UNMISTAKABLE = 0.7
_MOST_TURNS = 4  # each is a run of the reference


@dataclass(frozen=True)
class _Worst:
    """The output that is least like the reference's."""

    similarity: float
    call: int
    index: int


def by_cosine(plain: OutputJudge, least: float) -> Judgement:
    seen, trial, task = plain.seen, plain.trial, plain.runner.task
    if mismatch := plain.other_shapes():
        return mismatch
    if trial.extent == "survey":
        return Judgement("right")
    if any(output.stored is not None for call in seen.outputs for output in call):
        return Judgement("too-large")  # a cosine needs the whole result
    got = [[output.array for output in call] for call in seen.outputs]
    # A cosine is blind to scale. The task's own test may be, and no other is.
    sees_scale = not trial.own_test
    worst = _worst(got, seen.solution, sees_scale)
    if worst.similarity >= least:
        return plain.on_the_host() or Judgement("right")
    text = f"{plain.name_of(worst.call, worst.index)} is wrong: "
    if math.isinf(worst.similarity):
        text += "it has a NaN or an infinity that the reference has not."
    else:
        text += f"its similarity to the reference's is {worst.similarity:.3f}, and the task asks for {least:g}."
    is_gross = worst.similarity < _UNMISTAKABLE
    if not is_gross and task.measured.chooses:
        if plain.rigour == "own-test" and _is_another_valid_answer(plain, got, least, sees_scale):
            return Judgement("right")
        return Judgement("unstable", f"{text} A choice between nearly equal values could explain that.")
    if not is_gross and not trial.own_values:
        return Judgement("unstable", f"{text} That limit was not set for such values.")
    if not trial.own_values and plain.rigour != "probe":
        exact = plain.runner.precise_solution(trial, 0, None)
        if exact is None or _worst(seen.solution.outputs, exact, sees_scale).similarity < least:
            return Judgement("unstable", "the reference disagrees with its own float64 run")
    return Judgement("wrong", text, beyond_rounding=is_gross, call=worst.call)


def _is_another_valid_answer(plain: OutputJudge, got: list[list[Array]], least: float, sees_scale: bool) -> bool:
    task, guidance = plain.runner.task, Guidance(plain.seen.solution.outputs, got)
    try:
        turns = task.solve(plain.trial, guidance=guidance).latitude.turns[:_MOST_TURNS]
        others = (task.solve(plain.trial, guidance=replace(guidance, turn=turn)) for turn in turns)
        return any(_worst(got, other, sees_scale).similarity >= least for other in others)
    except InvalidSizes:
        return False


def _worst(got: list[list[Array]], solution: Solution, sees_scale: bool) -> _Worst:
    every = (
        _Worst(similarity(*pair, sees_scale=sees_scale), call, index)
        for call, outputs in enumerate(zip(got, solution.outputs, strict=False))
        for index, pair in enumerate(zip(*outputs, strict=True))
    )
    return min(every, key=lambda found: found.similarity, default=_Worst(1.0, 0, 0))


def similarity(got: Array, wanted: Array, *, sees_scale: bool) -> float:
    """The cosine. If it `sees_scale`, it also falls as the lengths part: 2ab / (aa + bb)."""
    a, b = (array.values().astype(np.float64).reshape(-1) for array in (got, wanted))
    is_finite = np.isfinite(b)
    if not np.isfinite(a[is_finite]).all():
        return -math.inf
    a, b = a[is_finite], b[is_finite]
    lengths = (a @ a + b @ b) / 2 if sees_scale else math.sqrt((a @ a) * (b @ b))
    return float(a @ b / lengths) if lengths else float(np.array_equal(a, b))
