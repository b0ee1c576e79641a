"""Judges outputs where a task compares them by their cosine similarity."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from validator.engine.outputs import NO_FLOAT64, Judgement, OutputJudge
from validator.model.arrays import Array
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes, Solution

# Rounding can send a token to another expert, which costs a few hundredths. Nothing of that kind costs this much.
_UNMISTAKABLE = 0.7
_SHORTEST_ROW, _SMALL_ROW = 32, 0.25
_MOST_TURNS = 4  # each is a run of the reference


@dataclass(frozen=True)
class _Worst:
    """The output that is least like the reference's."""

    similarity: float
    call: int
    index: int
    row: int | None = None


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
        whose = "its similarity" if worst.row is None else f"the similarity of its row {worst.row}"
        text += f"{whose} to the reference's is {worst.similarity:.3f}, and the task asks for {least:g}."
    is_gross = worst.similarity < _UNMISTAKABLE
    if not trial.own_values and plain.rigour != "probe":
        exact = plain.runner.precise_solution(trial, 0, None)
        if exact is None:
            return Judgement("unsure", f"{text} {NO_FLOAT64}")
        if (agreement := _worst(seen.solution.outputs, exact, sees_scale).similarity) < least:
            message = "the reference disagrees with its own float64 run"
            return Judgement("unstable", message, may_be_chance=agreement >= _UNMISTAKABLE)
    if not is_gross and task.measured.chooses:
        if plain.rigour == "own-test" and _is_another_valid_answer(plain, got, least, sees_scale):
            return Judgement("right")
        return Judgement(
            "unsure", f"{text} A choice between nearly equal values could explain that.", may_be_chance=True
        )
    if not is_gross and not trial.own_values:
        return Judgement("unsure", f"{text} That limit was not set for such values.", may_be_chance=True)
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
    found = []
    for call, outputs in enumerate(zip(got, solution.outputs, strict=False)):
        for index, pair in enumerate(zip(*outputs, strict=True)):
            found.append(_Worst(similarity(*pair, sees_scale=sees_scale), call, index))
            if sees_scale and found[-1].similarity >= _UNMISTAKABLE and (unlike := _unlike_row(*pair)):
                found.append(_Worst(unlike[0], call, index, unlike[1]))
    return min(found, key=lambda worst: worst.similarity, default=_Worst(1.0, 0, 0))


def _unlike_row(got: Array, wanted: Array) -> tuple[float, int] | None:
    """The similarity and number of a row that is unmistakably wrong. A long cache's cosine hides its one new row."""
    if len(wanted.shape) < 2 or wanted.size < _SHORTEST_ROW * wanted.shape[0] or not wanted.size:
        return None
    a, b = (array.values().astype(np.float64).reshape(wanted.shape[0], -1) for array in (got, wanted))
    a, b = (np.where(np.isfinite(b), rows, 0) for rows in (a, b))
    # A row that is much smaller than the others may be all cancellation, so it is measured by their length.
    lengths = np.maximum((a * a + b * b).sum(1), _SMALL_ROW * np.median((b * b).sum(1)))
    rows = 1 - ((a - b) ** 2).sum(1) / np.where(lengths, lengths, 1)
    return (float(rows.min()), int(rows.argmin())) if rows.min() < _UNMISTAKABLE else None


def similarity(got: Array, wanted: Array, *, sees_scale: bool) -> float:
    """The cosine. If it `sees_scale`, it also falls as the lengths part: 2ab / (aa + bb)."""
    a, b = (array.values().astype(np.float64).reshape(-1) for array in (got, wanted))
    is_finite = np.isfinite(b)
    if not np.isfinite(a[is_finite]).all():
        return -math.inf
    a, b = a[is_finite], b[is_finite]
    lengths = (a @ a + b @ b) / 2 if sees_scale else math.sqrt((a @ a) * (b @ b))
    return float(a @ b / lengths) if lengths else float(np.array_equal(a, b))
