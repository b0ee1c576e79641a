"""Tries to show that a pair's outputs are equal, cheapest means first."""

from __future__ import annotations

import numpy as np

from validator.equivalence.prover import numeric
from validator.equivalence.prover.field import Field
from validator.equivalence.prover.lemmas import Lemmas
from validator.equivalence.prover.pair import Pair
from validator.equivalence.prover.reals import REAL
from validator.equivalence.prover.sweep import sweep
from validator.equivalence.prover.templates import Graph
from validator.ptxsim.symbolic.tape import Undecidable

FIELD = "finite field"
_EXACT_BUDGET, _SWEEP_BUDGET = 25_000, 400_000
_WHOLE = (1 << 30,)
_FLOAT64_NOISE = 1e-9
_ROUNDING, _HALF_ROUNDING = 0.02, 0.2  # of the outputs' scale
_MOSTLY = 0.9  # a threshold may tip a few elements


def relative_gap(pair: Pair) -> float:
    """The largest, over inputs that need not lie in the task's domain."""
    scale = np.nan_to_num(np.abs(pair.varied[pair.left]), nan=0, posinf=0).max(axis=0)
    return float((pair.gaps(pair.varied).max(axis=0) / np.maximum(scale, 1e-3)).max())


def require_true_to_the_runs(pair: Pair) -> None:
    """Guards the step from machine terms and operators to the reals."""
    for side, ids, real in zip(("reference", "candidate"), (pair.left, pair.right), pair.real, strict=True):
        sorts = pair.reals.tape.sort[ids]
        ours, real = pair.varied[ids][:, 0], numeric.readable(real, sorts)[:, 0]
        scale = np.abs(real[np.isfinite(real)]).max(initial=0) + 1e-2
        slack = np.where(sorts == REAL, scale * (_HALF_ROUNDING if pair.is_half else _ROUNDING), 0)
        if np.isclose(ours, real, rtol=0, atol=slack).mean() < _MOSTLY:
            raise Undecidable(pair.obstacle or f"the {side}'s terms, in float64, are far from its real run")


def methods_of_proof(pair: Pair, seed: int) -> set[str] | None:
    """None where nothing shows it."""
    tape, left, right = pair.reals.tape, pair.left, pair.right
    field = Field(tape, seed)
    for step, ids, operands in tape.walk(pair.live):
        field.evaluate(step, ids, operands)
    agree = bool((field.prints[left] == field.prints[right]).all())
    if not agree and relative_gap(pair) > _FLOAT64_NOISE:
        return None
    exact = Lemmas(Graph(pair.reals), _EXACT_BUDGET)
    if exact.proved(left, right, _WHOLE, all_or_none=True).all():
        return exact.methods or {"normal form"}
    if agree:
        return {FIELD}
    lemmas = Lemmas(Graph(pair.reals), _SWEEP_BUDGET)
    sweep(field, lemmas, pair.varied, pair.live, pair.boundary, [left, right])
    lemmas.budget = max(lemmas.budget, _SWEEP_BUDGET // 4)
    return {FIELD, *lemmas.methods} if lemmas.proved(left, right, all_or_none=True).all() else None
