"""Weighs the evidence that rounding explains a mismatch.

The reference's own noise comes from its float64 runs. The candidate's comes from running its own arithmetic in higher
precision, twice, with whatever must still round going up and then down.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.engine.compare import Tolerance, errors
from validator.engine.observation import Observation
from validator.engine.runner import Runner
from validator.model.arrays import Array
from validator.model.trial import Trial

_MOST_INSTRUCTIONS = 15 * 10**8  # of the usual run; the precise one is about ten times as slow
_MOST_OPERATIONS = 10**10
_MOST_BYTES = 2 * 10**8  # that the operators of one call move
_SLOWER = 24  # instructions for each usual one, at most
_ABOVE_THE_NOISE = 2  # the nudges are already several times what rounding does
_NO_NOISE_THERE = 1000  # an error so far above its own element's noise owes nothing to a step that others are near
_STAYS = 4  # times what higher precision changes

Flags = NDArray[np.bool_]


def in_higher_precision(trial: Trial, bias: int) -> Trial:
    instructions = _SLOWER * trial.instructions
    return trial.but(precise=bias, extent="whole", instructions=instructions, races=False, metered=False)


@dataclass(frozen=True)
class Mismatch:
    """One output, against the reference's float64 run."""

    got: Array
    exact: Array
    tolerance: Tolerance
    only: NDArray[Any] | None  # the elements that are compared

    def errors_of(self, other: Array, against: Array | None = None) -> NDArray[np.float64]:
        found = errors(other, against or self.exact)
        return found if self.only is None else np.where(self.only, found, 0)

    @property
    def allowed(self) -> NDArray[np.float64]:
        values = self.exact.values()
        size = np.nan_to_num(np.abs(values.astype(np.result_type(values, np.float64))), posinf=0)
        return np.asarray(np.maximum(self.tolerance.atol + self.tolerance.rtol * size, np.finfo(np.float32).tiny))

    def unexplained(self, others: list[Array]) -> Flags:
        """The wrong elements that other runs of the reference, which differ only in rounding, do not account for."""
        error = self.errors_of(self.got)
        noise = functools.reduce(np.maximum, map(self.errors_of, others))
        beyond = (error > _ABOVE_THE_NOISE * noise.max()) | (error > _NO_NOISE_THERE * noise)
        return np.asarray(beyond & (error > self.allowed))


@dataclass(frozen=True)
class Evidence:
    stays: float  # the largest error that higher precision leaves as it is, in tolerances; 0 if there is none
    words: str


class PreciseRuns:
    """Of one trial. They are made when they are first needed."""

    def __init__(self, runner: Runner, usual: Observation) -> None:
        self._runner = runner
        self._usual = usual
        self._runs: list[Observation] | None = None

    def _made(self) -> list[Observation]:
        """Empty where they cannot be had."""
        usual, trial = self._usual, self._usual.trial
        operations = sum(work.operations for work in usual.device.framework)
        too_expensive = usual.instructions > _MOST_INSTRUCTIONS or operations > _MOST_OPERATIONS
        too_expensive |= max((work.bytes for work in usual.device.framework[1:]), default=0) > _MOST_BYTES
        if too_expensive or usual.device.sampled or trial.folding or trial.device != "sim":
            return []
        runs = [self._runner.observe(in_higher_precision(trial, bias)) for bias in (1, -1)]
        return runs if all(run.report.ending == "returned" for run in runs) else []

    def outputs(self, call: int, index: int, like: Array) -> list[Array]:
        """One output from both runs, or from neither."""
        if self._runs is None:
            self._runs = self._made()
        calls = [run.outputs[call] for run in self._runs if call < len(run.outputs)]
        precise = [outputs[index].array for outputs in calls if index < len(outputs)]
        return precise if len(precise) == 2 and all(other.shape == like.shape for other in precise) else []

    def evidence(self, mismatch: Mismatch, suspects: Flags, call: int, index: int) -> Evidence | None:
        got = mismatch.got
        if not (precise := self.outputs(call, index, got)):
            return None
        allowed = mismatch.allowed
        left = np.min([mismatch.errors_of(other) for other in precise], axis=0)
        moved = np.max([mismatch.errors_of(other, got) for other in precise], axis=0)
        with np.errstate(all="ignore"):
            # One element may stay by chance, so it must stand out from all that moves, unless nothing near it does.
            stands_out = left / allowed > _STAYS * (moved / allowed).max()
            is_a_step = (left > _NO_NOISE_THERE * moved) & (left > 100 * allowed)
        stays = suspects & (left > allowed) & (stands_out | is_a_step)
        if stays.any():
            words = f"That is no rounding: in higher precision its own arithmetic is off by {left[stays].max():.3g}."
            return Evidence(float((left / allowed)[stays].max()), words)
        if (left > allowed)[suspects].any():
            return Evidence(0, f"Running its own arithmetic in higher precision moves it by {moved.max():.3g}.")
        return Evidence(0, f"In higher precision its own arithmetic is off by only {left[suspects].max():.3g}.")
