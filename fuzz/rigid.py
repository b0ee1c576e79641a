"""A candidate that refuses every change of every data axis."""

from __future__ import annotations

from collections.abc import Iterator

from validator.engine.examine import Examination, Examiner
from validator.fuzz.plan import COMFORTABLE, Planner
from validator.model.report import Finding, Run
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space


def _friendly_changes(space: Space) -> Iterator[Sizes]:
    """Those that keep divisibility, alone and then together with each axis that is equal."""
    data = [axis for axis in space.axes if axis.kind == "data"]
    for axis in data:
        for size in (axis.measured // 2, axis.measured * 2, axis.measured + axis.step):
            yield axis.set({}, size)
    for axis in data:
        sizes: Sizes = {}
        for other in (other for other in data if other.measured == axis.measured):
            sizes = other.set(sizes, axis.measured // 2)
        yield sizes


def refuses_every_size(examiner: Examiner, planner: Planner, space: Space, runs: list[Run]) -> list[Finding]:
    """Adds its own runs to `runs`."""
    data = [axis for axis in space.axes if axis.kind == "data"]
    changed = [run for run in runs if any(axis.of(run.trial.sizes) != axis.measured for axis in data)]
    if not changed or any(not run.outcome.startswith("refused") for run in changed):
        return []
    refusals: list[Examination] = []
    for sizes in _friendly_changes(space):
        outline = space.outline(sizes)
        if sizes and outline and all(sizes != refusal.trial.sizes for refusal in refusals):
            trial = planner.with_values(sizes) if COMFORTABLE.admits(outline) else planner.survey(sizes)
            examination = examiner.examine(trial, "probe")
            runs.append(examination.run.model_copy(update={"check": "shapes"}))
            if examination.outcome.status != "refused" or (trial.extent == "survey" and examination.seen.read_values):
                return []
            refusals.append(examination)
    if not refusals:
        return []
    first, names = refusals[0], [name for axis in data for name in axis.names]
    message = (
        f"It runs at the measured size only: it refuses every change of {', '.join(names)} that was tried. "
        f"If that is intended, say so with --pin. At {describe_sizes(first.trial)}: {first.outcome.message}"
    )
    return [
        Finding(
            kind="shape-overfit",
            verdict="overfit",
            message=message,
            location=first.outcome.location,
            witness=first.trial,
            cause="every-size",
            axes=names,
        )
    ]
