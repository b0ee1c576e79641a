"""Looks for an input in the envelope on which two unequal sides differ plainly, and runs the real kernel on it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from validator.engine.lab import Bench
from validator.engine.outcome import Tried
from validator.equivalence.client import Prover
from validator.equivalence.messages import Discrepancy
from validator.model.report import Finding, Formulas
from validator.model.trial import Trial, Values
from validator.reports.words import describe_values
from validator.tasks.task import InvalidSizes

KIND = "not-equivalent"
PLAINLY = 10  # times the tolerance
_SMALLEST, _LARGEST = 1e-3, 1e3  # the envelope's scales
_CONSTANT, _TIES = 0.75, 0.5  # what those patterns hold at scale 1
_REPLAYS, _CHANGED_ALONE = 3, 4
_RECIPES = (
    Values(),
    Values(pattern="signed"),
    Values(pattern="negative"),
    Values(pattern="ties"),
    *(Values(pattern="signed", scale=scale) for scale in (0.1, 10, 0.01, 100, _SMALLEST, _LARGEST)),
    *(Values(offset=offset, scale=scale) for scale in (1, 100) for offset in (10, -10)),
    *(Values(pattern=pattern) for pattern in ("zeros", "constant", "sparse", "ascending", "alike")),
    Values(pattern="constant", scale=2 * _SMALLEST),
    *(Values(pattern=pattern, scale=_SMALLEST) for pattern in ("positive", "negative")),
)


def _recipes(thresholds: Sequence[float], hard: Sequence[Values], inputs: int) -> list[Values]:
    """The plainest first. Some put values on, and round, each constant that the terms compare with."""
    sizes = dict.fromkeys(abs(value) for value in thresholds if _SMALLEST <= abs(value) * _TIES <= _LARGEST / 4)
    aimed = [Values(pattern=p, scale=size / _TIES) for size in sizes for p in ("signed", "ties")]
    aimed += [Values(pattern="constant", scale=value / _CONSTANT) for value in thresholds if abs(value) in sizes]
    # A product of several small inputs falls under any tolerance, so each is also small alone.
    alone = [Values(scale=_SMALLEST, only=only) for only in range(min(inputs, _CHANGED_ALONE)) if inputs > 1]
    return list(dict.fromkeys([*_RECIPES, *aimed, *alone, *hard]))


def measured_gaps(
    bench: Bench, prover: Prover, trial: Trial, thresholds: Sequence[float], hard: Sequence[Values]
) -> list[tuple[Trial, Discrepancy]]:
    trials, inputs = [], []
    for values in _recipes(thresholds, hard, len(bench.runner.task.measured.inputs)):
        with contextlib.suppress(InvalidSizes):
            varied = trial.but(values=None if values == Values() else values)
            inputs.append(bench.runner.task.solve(varied).problem.blobs)
            trials.append(varied)
    return [(trials[gap.sample], gap) for gap in prover.gaps(inputs)]


def plain_ones(gaps: list[tuple[Trial, Discrepancy]]) -> list[tuple[Trial, Discrepancy]]:
    """Those worth a real run: first any that no rounding could be taken for."""
    plain = [(trial, gap) for trial, gap in gaps if gap.ratio >= PLAINLY]
    return sorted(plain, key=lambda found: (not found[1].stable, found[1].ratio < PLAINLY**3))[:_REPLAYS]


def formulas_of(gap: Discrepancy) -> Formulas:
    return Formulas(element=gap.element, reference=gap.formulas[0], candidate=gap.formulas[1])


def mismatch(tried: Tried) -> str:
    return tried.message if tried.result == "wrong" else tried.excused


def refutation(bench: Bench, gaps: list[tuple[Trial, Discrepancy]]) -> Finding | None:
    for trial, gap in plain_ones(gaps):
        tried = bench.run(trial)
        if tried.result == "wrong" or (tried.excused and gap.stable):
            wanted, got = gap.values
            message = (
                f"It computes another function than the reference, though the task's own test does not show it. With "
                f"{describe_values(trial) or 'the usual inputs'}, {gap.element} is {got:.6g} over the reals, not "
                f"{wanted:.6g}. The real kernel bears that out. {mismatch(tried)}"
            )
            return Finding(
                kind=KIND,
                verdict="overfit",
                message=message,
                location=tried.location or next(iter(tried.seen.kernels), None),
                witness=trial,
                cause="values",
                formulas=formulas_of(gap),
            )
    return None
