"""Fits the cost model to half of the tasks with recorded times, and reports its error on the other half.

python benchmarks/cost_model.py fit TIMES.jsonl FOLDER      # rewrites model/cost/constants.json; needs scipy
python benchmarks/cost_model.py report TIMES.jsonl FOLDER

Each line of TIMES.jsonl is a `recorded_times.Row`. FOLDER keeps the counted work.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from recorded_times import Row, Sample, samples
from scipy import optimize, stats

from validator.model.cost import constants as fitted
from validator.model.cost.calls import CallTime, call_time, exposure, uncertainty
from validator.model.cost.constants import FITTED, Constants, Errors

_PULL = 0.6  # toward the present constants, so that one which few rows speak of stays near what it was
_REFERENCE_WEIGHT = 0.5  # each is timed on several GPUs, and errs alike on all
_OUTLIER = 0.3  # an error in the logarithm past this counts for less
_FITTED_COVERAGE = 0.94  # on the half that was fitted, where errors are smaller than they will be elsewhere


def _numbers(tree: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for key, value in tree.items():
        if isinstance(value, dict) and key != "errors":
            yield from _numbers(value)
        elif isinstance(value, float) and value:
            yield tree, key


def _scaled(logarithms: np.ndarray) -> Constants:
    tree = FITTED.model_dump()
    for (owner, key), change in zip(list(_numbers(tree)), logarithms, strict=True):
        owner[key] *= math.exp(change)
    return Constants.model_validate(tree)


def _errors(sample: Sample, constants: Constants, slowness: float) -> list[tuple[float, CallTime, CallTime | None]]:
    """In the logarithm of its time, and then of its speedup if that was recorded."""
    own = call_time(sample.gpu, sample.demand, constants, slowness)
    found: list[tuple[float, CallTime, CallTime | None]] = [(math.log(own.seconds / sample.row.seconds), own, None)]
    if sample.reference and sample.row.reference_seconds:
        reference = call_time(sample.gpu, sample.reference, constants, slowness)
        found.append((math.log(reference.seconds / sample.row.reference_seconds) - found[0][0], own, reference))
    return found


def fit_times(half: list[Sample]) -> tuple[Constants, dict[str, float]]:
    """Also gives the slowness of each machine's host, against that of the one with most candidates."""
    usual = max({s.row.machine for s in half}, key=[s.row.machine for s in half if s.row.kernel].count)
    others = sorted({sample.row.machine for sample in half} - {usual})
    count = len(list(_numbers(FITTED.model_dump())))

    def unpacked(guess: np.ndarray) -> tuple[Constants, dict[str, float]]:
        return _scaled(guess[:count]), {usual: 1.0, **dict(zip(others, np.exp(guess[count:]).tolist(), strict=True))}

    def residuals(guess: np.ndarray) -> np.ndarray:
        constants, slowness = unpacked(guess)
        weighted = [
            (error, 1 if sample.row.kernel else _REFERENCE_WEIGHT)
            for sample in half
            for error, _, _ in _errors(sample, constants, slowness[sample.row.machine])
        ]
        errors, weights = np.array(weighted).T
        return np.concatenate([weights * errors / (1 + (errors / _OUTLIER) ** 2) ** 0.25, _PULL * guess])

    return unpacked(optimize.least_squares(residuals, np.zeros(count + len(others)), ftol=1e-3).x)


def fit_errors(half: list[Sample], constants: Constants, slowness: dict[str, float]) -> Errors:
    """By the likelihood of a t distribution. The width then covers a set share of the speedups."""
    found = [error for sample in half for error in _errors(sample, constants, slowness[sample.row.machine])]
    names = [*constants.errors.parts]
    weights = np.array([[*(exposure(own, other)[name] for name in names), 1] for _, own, other in found])
    errors = np.abs([error for error, _, _ in found])
    is_speedup = np.array([other is not None for _, _, other in found])

    def deviations(guess: np.ndarray) -> np.ndarray:
        return np.sqrt(weights @ np.exp(2 * guess))

    def loss(guess: np.ndarray) -> float:
        likelihoods = stats.t.logpdf(errors, 4, scale=deviations(guess))
        return float(-likelihoods @ np.where(is_speedup, 1, _REFERENCE_WEIGHT**2) + 2 * np.sum((guess - start) ** 2))

    start = np.log([0.3] * len(names) + [0.1])
    best = optimize.minimize(loss, start).x
    *parts, floor = np.exp(best).tolist()
    width = np.quantile((errors / deviations(best))[is_speedup], _FITTED_COVERAGE)
    return Errors(parts=dict(zip(names, parts, strict=True)), floor=floor, width=float(width))


def _rounded(tree: Any) -> Any:
    return {key: _rounded(value) for key, value in tree.items()} if isinstance(tree, dict) else float(f"{tree:.3g}")


def fit(half: list[Sample]) -> Constants:
    constants, slowness = fit_times(half)
    constants.errors = fit_errors(half, constants, slowness)
    constants = Constants.model_validate(_rounded(constants.model_dump()))
    Path(fitted.__file__).with_suffix(".json").write_text(constants.model_dump_json(indent=2) + "\n")
    return constants


def _agreement(name: str, errors: list[float], recorded: list[float], of: int) -> str:
    rank = stats.spearmanr(np.log(recorded) + errors, recorded).statistic
    typical, worst = np.exp(np.quantile(np.abs(errors), (0.5, 0.9)))
    return (
        f"{name}: {len(errors)} of {of} modelled; rank correlation {rank:.3f}; "
        f"off by a factor of {typical:.2f} at the median, and {worst:.2f} at the 90th percentile"
    )


def report(rows: list[Row], half: list[Sample], constants: Constants) -> None:
    def group(row: Row) -> str:
        return f"times of {'candidates' if row.kernel else 'references'} on {row.machine}"

    for name in sorted(set(map(group, rows))):
        chosen = [sample for sample in half if group(sample.row) == name]
        errors = [_errors(sample, constants, 1)[0][0] for sample in chosen]
        print(_agreement(name, errors, [s.row.seconds for s in chosen], [*map(group, rows)].count(name)))
    if compared := [sample for sample in half if sample.reference]:
        found = [_errors(sample, constants, 1)[1] for sample in compared]
        errors = [error for error, _, _ in found]
        recorded = [sample.row.reference_seconds / sample.row.seconds for sample in compared]
        print(_agreement("speedups", errors, recorded, sum(bool(row.reference_seconds) for row in rows)))
        factors = np.array([uncertainty(own, other, constants) for _, own, other in found])
        held = np.abs(errors) <= np.log(factors)
        print(
            f"the interval holds {held.sum()}, or {held.mean():.1%}; its median width is {np.median(factors) ** 2:.2f}"
        )


def main(action: str, table: str, folder: str) -> None:
    rows = [Row.model_validate_json(line) for line in Path(table).read_text().splitlines()]
    rows = [row for row in rows if row.is_for_fitting == (action == "fit")]
    half = samples(rows, Path(folder))
    report(rows, half, fit(half) if action == "fit" else FITTED)


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("fit", "report"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
