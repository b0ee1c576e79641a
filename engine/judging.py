"""Judges a trial's outputs where the reference has more than one right answer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.engine.compare import Tolerance, default_tolerance, magnitude, mismatches
from validator.engine.cosine import by_cosine
from validator.engine.distribution import judge_distribution
from validator.engine.outputs import Judgement, OutputJudge
from validator.engine.own_comparison import by_the_tasks_comparison
from validator.model.arrays import Array
from validator.tasks import latitude
from validator.tasks.latitude import Guidance
from validator.tasks.task import InvalidSizes, Solution

_MOST_OPEN = 0.5  # of the elements; with more, too little is left to call a trial right
_MOVED = 0.1  # of the tolerance
Masks = list[list[NDArray[np.bool_]]]  # for each output of each call


def judge(plain: OutputJudge) -> Judgement:
    """`plain` compares with the reference's usual answer, and most trials need no more."""
    if (least := plain.runner.task.profile.least_cosine) and plain.tolerances.atol is None:
        return by_cosine(plain, least)
    judgement = plain.judge()
    if plain.runner.task.profile.own_comparison and plain.tolerances.atol is None:
        return by_the_tasks_comparison(plain, judgement)
    if judgement.status == "random":
        return judge_distribution(plain)
    if judgement.status in ("right", "wrong-shape"):
        return judgement
    task = plain.runner.task
    outline = task.outline(plain.trial.sizes)
    outputs = [[output.array for output in call] for call in plain.seen.outputs]
    guidance = Guidance(plain.seen.solution.outputs, outputs)
    try:
        if outline and outline.chooses:
            judgement = _among_valid_answers(plain, guidance, judgement)
        degenerate = outline and outline.smallest_group < min(latitude.DEGENERATE_GROUP, task.measured.smallest_group)
        if degenerate and judgement.status in ("wrong", "unsure"):
            judgement = _without_cancelling_groups(plain, guidance, judgement)
    except InvalidSizes as failure:
        return Judgement("unsure", f"{judgement.message} Other valid answers could not be tried: {failure}")
    return judgement


def _among_valid_answers(plain: OutputJudge, guidance: Guidance, usual: Judgement) -> Judgement:
    """Choices that an output shows are followed. Others are made in several ways, and what they move is left out."""
    task, trial = plain.runner.task, plain.trial
    guided = task.solve(trial, guidance=guidance)
    found = guided.latitude
    judgement = plain.against(guided, guidance).judge()
    if judgement.status == "right":
        return judgement
    if found.undetermined:
        return Judgement("unstable", "the reference's decomposition has many valid answers on this input")
    others = [task.solve(trial, guidance=replace(guidance, turn=turn)) for turn in found.turns]
    if any(plain.against(other, None).matches() for other in others):
        return Judgement("right")
    masks = _moved(plain, guided, others)
    if not any(mask.any() for call in masks for mask in call):
        return judgement
    if not found.exhaustive:
        if not trial.own_values:
            return Judgement("unstable", "the reference has too many valid answers on this input")
        masks = [list(map(_whole_rows, *pair)) for pair in zip(masks, guided.outputs, strict=False)]
    judgement = plain.against(guided, guidance, masks).judge()
    if judgement.status in ("right", "rounding") and _share(masks) > _MOST_OPEN:
        return Judgement(
            "unstable", f"most of the output depends on ties that the reference leaves open. {usual.message}"
        )
    return judgement


def _without_cancelling_groups(plain: OutputJudge, guidance: Guidance, usual: Judgement) -> Judgement:
    """A variance of very few values is often tiny by chance, and then any usual formula for it loses its digits."""
    spoiled = plain.runner.task.solve(plain.trial, guidance=replace(guidance, turn=latitude.CANCELLING))
    masks = _moved(plain, plain.seen.solution, [spoiled])
    if not any(mask.any() for call in masks for mask in call):
        return usual
    rest = plain.against(plain.seen.solution, None, masks).judge()
    if rest.status not in ("right", "rounding"):
        return rest
    message = f"{usual.message} That is only where a variance of a few values cancels; the task has larger groups."
    return Judgement("rounding", message)


def _moved(plain: OutputJudge, usual: Solution, others: list[Solution]) -> Masks:
    masks: Masks = []
    for call, outputs in enumerate(usual.outputs[: len(plain.seen.outputs)]):
        masks.append([])
        for name, output in zip(usual.names[call], outputs, strict=True):
            allowed = plain.tolerances.for_type(default_tolerance(output, usual.inputs))
            slight = Tolerance(_MOVED * allowed.atol * min(1.0, magnitude(output)), _MOVED * allowed.rtol)
            mask = np.zeros(output.size, bool)
            for other in (solution.output(call, name, output) for solution in others):
                mask |= True if other is None else mismatches(other, output, slight)
            masks[-1].append(mask)
    return masks


def _whole_rows(mask: NDArray[Any], output: Array) -> NDArray[np.bool_]:
    """Not every choice was tried, so others may move further elements of a row that these have moved."""
    rows = mask.reshape(output.shape[0] if len(output.shape) > 1 else 1, -1)
    return np.broadcast_to(rows.any(axis=1, keepdims=True), rows.shape).reshape(-1)


def _share(masks: Masks) -> float:
    every = [mask for call in masks for mask in call]
    return sum(int(mask.sum()) for mask in every) / max(1, sum(mask.size for mask in every))
