"""Compares one output with the reference's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.engine.where import Tally, region
from validator.model.arrays import Array

_CHUNK = 1 << 15  # elements compared at a time, which the processor's cache holds
_MOST_FLAGS = 1 << 20
_HUGE = np.float32(1e30)  # next to the largest float32, the order of a sum decides whether it overflows
_MOST_HUGE_NUMBERS = 100
_HALF_TYPES = ("float16", "bfloat16")


@dataclass(frozen=True)
class Tolerance:
    atol: float
    rtol: float
    of_either: bool = False  # `rtol` scales the larger of the two values, and not only the reference's

    def scaled(self, magnitude: float) -> Tolerance:
        return Tolerance(self.atol * magnitude, self.rtol, self.of_either)


def default_tolerance(output: Array, inputs: list[Array]) -> float:
    if "float" not in output.dtype and "complex" not in output.dtype:
        return 0.0
    if "float8" in output.dtype:
        return 0.25  # one step of the coarser of the two
    return 1e-2 if any(array.dtype in _HALF_TYPES or "float8" in array.dtype for array in (output, *inputs)) else 1e-4


@dataclass(frozen=True)
class Difference:
    wrong: int
    compared: int
    largest_error: float  # infinite where a NaN or an infinity has no counterpart
    index: int  # of the first wrong element
    got: Any
    wanted: Any
    flags: NDArray[np.bool_] | None  # of the wrong elements, in an output that is small enough
    tally: Tally

    def describe(self, shape: tuple[int, ...]) -> str:
        where = f"[{', '.join(map(str, np.unravel_index(self.index, shape)))}]" if shape else "the value"
        largest = f"; the largest error is {self.largest_error:.3g}" if math.isfinite(self.largest_error) else ""
        got, wanted = (f"{value:.6g}" if isinstance(value, float) else value for value in (self.got, self.wanted))
        part = region(self.flags.reshape(shape)) if self.flags is not None else ""
        count = f"{self.wrong} of {self.compared} elements differ" + (f", all in {part}" if part else "")
        return f"{count}: {where} is {got}, not {wanted}{largest}"


def _chunks(array: Array) -> Iterator[NDArray[Any]]:
    return (array.part(start, start + _CHUNK).values() for start in range(0, array.size, _CHUNK))


def _wide(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _has_huge(values: NDArray[Any]) -> bool:
    return not np.abs(values).max() < _HUGE


def magnitude(array: Array) -> float:
    """The root mean square of the elements that are not huge; 1 if they are all zero."""
    with np.errstate(all="ignore"):
        parts = (_wide(chunk[np.abs(chunk) < _HUGE] if _has_huge(chunk) else chunk) for chunk in _chunks(array))
        squares = sum(float(np.einsum("i,i", part.conj(), part).real) for part in parts)  # BLAS would spin threads
    return math.sqrt(squares / max(1, array.size)) or 1.0


def huge_numbers(arrays: Iterable[Array]) -> set[str]:
    """Those that are not finite with room to spare. They are rounded, as one number may come in several types."""
    found: set[str] = set()
    for chunk in (chunk for array in arrays for chunk in _chunks(array) if _has_huge(chunk)):
        found.update(map(rounded, np.unique(chunk[~(np.abs(chunk) < _HUGE)].real)[:_MOST_HUGE_NUMBERS].tolist()))
    return found


def rounded(number: float) -> str:
    return f"{number:.2g}"


def mismatches(got: Array, wanted: Array, tolerance: Tolerance) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        close = np.isclose(_wide(got.values()), _wide(wanted.values()), tolerance.rtol, tolerance.atol, equal_nan=True)
    return np.asarray(~close)


def fits_a_constant(arrays: list[Array], tolerance: Tolerance) -> float | None:
    """A number that is close to every element, if there is one; zero if that is."""
    low, high = -math.inf, math.inf
    for values in (_wide(chunk).real for array in arrays for chunk in _chunks(array)):
        slack = tolerance.atol + tolerance.rtol * np.abs(values)
        with np.errstate(all="ignore"):
            low, high = max(low, float((values - slack).max())), min(high, float((values + slack).min()))
        if not (low <= high and np.isfinite(values).all()):
            return None
    return 0.0 if low <= 0 <= high else (low + high) / 2


def difference(got: Array, wanted: Array, tolerance: Tolerance, only: NDArray[Any] | None = None) -> Difference | None:
    """As `torch.allclose`, except that a NaN matches a NaN. `only` flags the elements to compare."""
    wrong = 0
    largest = 0.0
    first = None
    tally = Tally(got.shape)
    flags = np.zeros(got.size, bool) if got.size <= _MOST_FLAGS and only is None else None
    for start, error, bad in _errors(got, wanted, tolerance, only):
        at = np.flatnonzero(bad) + start
        wrong += at.size
        largest = max(largest, float(error.max(where=bad, initial=0)))
        first = int(at[0]) if first is None else first
        tally.add(at)
        if flags is not None:
            flags[start : start + bad.size] = bad
    if first is None:
        return None
    compared = got.size if only is None else int(only.sum())
    got_there, wanted_there = (array.part(first, first + 1).values().item() for array in (got, wanted))
    return Difference(wrong, compared, largest, first, got_there, wanted_there, flags, tally)


def distance(one: Array, other: Array, only: NDArray[Any] | None = None) -> float:
    """The largest error of any element."""
    if one.shape != other.shape:
        return math.inf
    errors = _errors(one, other, Tolerance(0, 0), only)
    return max((float(error.max(where=bad, initial=0)) for _, error, bad in errors), default=0.0)


def errors(one: Array, other: Array) -> NDArray[np.float64]:
    """Of each element."""
    found = np.zeros(one.size)
    for start, error, bad in _errors(one, other, Tolerance(0, 0), None):
        found[start : start + bad.size] = np.where(bad, error, 0)
    return found


def _errors(
    got: Array, wanted: Array, tolerance: Tolerance, only: NDArray[Any] | None
) -> Iterator[tuple[int, NDArray[np.float64], NDArray[np.bool_]]]:
    """For each chunk that has a wrong element: where it starts, each element's error, and which are wrong."""
    for start, a, b in zip(itertools.count(0, _CHUNK), _chunks(got), _chunks(wanted), strict=False):
        bad = a != b
        if only is not None:
            bad &= only[start : start + _CHUNK]
        if not bad.any():
            continue
        with np.errstate(all="ignore"):
            x, y = _wide(a), _wide(b)
            error = np.abs(x - y)
            if a.dtype.kind in "iu":
                error = np.maximum(error, 1)  # large integers that differ may be one double
            size = np.maximum(np.abs(x), np.abs(y)) if tolerance.of_either else np.abs(y)
            is_finite = np.isfinite(error)
            bad &= ~(is_finite & (error <= tolerance.atol + tolerance.rtol * size))
        if not is_finite.all():
            error[~is_finite] = np.inf
            bad &= ~(np.isnan(x) & np.isnan(y))
        if bad.any():
            yield start, error, bad
