"""Plans how a large task is folded, and brings a candidate's folded outputs into the form of the reference's."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from validator.engine.compare import errors
from validator.engine.observation import Output
from validator.model import effort
from validator.model.arrays import Array
from validator.model.compact import distinct_rows_for
from validator.model.errors import TooLarge
from validator.model.folding import MOST_DISTINCT, MOST_ROWS, Folding
from validator.tasks.shrink import Shrinker
from validator.tasks.task import Outline

# For the distinct rows together: what is cheap, what a third row is worth, and the limit.
_BYTES = (32e6, 320e6, 1.3e9)
_OPERATIONS = (2e9, 3e10, 6e11)
MOST_UNFOLDED_BYTES = 640e6
MOST_TRIAL_OPERATIONS, MOST_TRIAL_BYTES = 4e11, 1.3e9  # of a trial that is not folded
_FEWEST_ROWS = 4
_WORTH_BEING_COMPACT = 128e6  # bytes
_STEP = 1 << 22  # elements


@dataclass(frozen=True)
class FoldedSize:
    folding: Folding
    is_compact: bool  # its large weights repeat rows too
    bytes: float  # that are held
    operations: float  # of the reference

    @property
    def effort(self) -> float:
        """Of a trial, the kernels apart."""
        return 3 * effort.of_reference(self.operations, self.bytes)


def plan(outline: Outline, seed: int, *, spare_rows: int = 0, may_be_compact: bool = True) -> FoldedSize:
    """Along the first side of its largest input, or else of its largest output. Raises `TooLarge` where neither fits.

    The largest input may be a weight, whose rows all go into each row of the result.
    """
    of_input, of_output = (_leading(shapes, outline) for shapes in (outline.inputs, outline.outputs or []))
    if of_output != of_input and any(_starts(shape[:-1], of_output) for shape in outline.inputs):
        with contextlib.suppress(TooLarge):
            return _along(of_output, outline, seed, spare_rows, may_be_compact)
    return _along(of_input, outline, seed, spare_rows, may_be_compact)


def _leading(shapes: Sequence[Sequence[int]], outline: Outline) -> tuple[int, ...]:
    """The first side of the largest. A short one is joined with the next, where the task cannot run as it is.

    That next side is often a sequence, whose rows do not stay equal, so it is the last resort.
    """
    shape = max(filter(None, shapes), key=math.prod, default=[1])
    is_too_large = outline.bytes > MOST_TRIAL_BYTES or outline.operations > MOST_TRIAL_OPERATIONS
    return tuple(shape[: 2 if 0 < shape[0] < _FEWEST_ROWS and is_too_large else 1])


def _starts(shape: Sequence[int], leading: tuple[int, ...]) -> bool:
    return tuple(shape[: len(leading)]) == leading or tuple(shape[:1]) == (math.prod(leading),)


def _along(leading: tuple[int, ...], outline: Outline, seed: int, spare_rows: int, may_be_compact: bool) -> FoldedSize:
    length, batch = math.prod(leading), leading[0] if len(leading) > 1 else 0
    parts = range(-(-length // MOST_ROWS), length // _FEWEST_ROWS + 1)
    rows = next((length // part for part in parts[:MOST_ROWS] if length % part == 0), None) if length else None
    if rows is None:
        raise TooLarge(f"its largest input has no first side that divides into {_FEWEST_ROWS} rows or more")
    folding = Folding(length=length, rows=rows, distinct=2, seed=seed, batch=batch)
    others = [shape for shape in outline.inputs if not _starts(shape, leading)]
    width, weights = 2 if outline.narrow else 4, [*others, *outline.weights]
    unfolded = whole = width * sum(map(math.prod, weights))
    large = width * sum(map(math.prod, _compact_shapes(weights)))
    if is_compact := may_be_compact and large > _WORTH_BEING_COMPACT and "linalg" not in outline.families:
        unfolded -= large
    results = width * sum(math.prod(shape) for shape in outline.outputs or [] if not folding.has_rows(shape))
    if unfolded + results > MOST_UNFOLDED_BYTES:
        size = f"{(unfolded + results) / 1e6:,.0f} MB, and the limit is {MOST_UNFOLDED_BYTES / 1e6:.0f} MB"
        raise TooLarge(f"its weights, and its inputs and outputs without those rows, take {size}")
    row_bytes, row_operations = max(1, outline.bytes - whole) / rows, max(1, outline.operations) / rows
    cheap, third, most = (int(min(a / row_bytes, b / row_operations)) for a, b in zip(_BYTES, _OPERATIONS, strict=True))
    distinct = min(max(cheap, min(third, 3), 2), MOST_DISTINCT - spare_rows, rows // 2) + spare_rows
    if distinct > most:
        cost = f"{distinct * row_bytes / 1e6:,.0f} MB and {distinct * row_operations:.1e} operations"
        raise TooLarge(
            f"{distinct} rows take {cost}; the limits are {_BYTES[2] / 1e6:,.0f} MB and {_OPERATIONS[2]:.0e}"
        )
    folding = folding.model_copy(update={"distinct": distinct})
    return FoldedSize(folding, is_compact, unfolded + distinct * row_bytes, distinct * row_operations)


def _compact_shapes(shapes: list[list[int]]) -> list[list[int]]:
    return [shape for shape in shapes if distinct_rows_for(shape)]


def needs_compact_trials(shrinker: Shrinker) -> bool:
    """Whether inputs or weights are large at any size. Equal rows would make matrices that cannot be factorised."""
    task = shrinker.task

    def has_large_tensors(outline: Outline) -> bool:
        return bool(_compact_shapes([*outline.inputs, *outline.weights]))

    if not has_large_tensors(task.measured) or "linalg" in task.measured.families:
        return False
    floors = (shrinker.smallest_batch, shrinker.smallest)  # the first is found sooner
    return all(has_large_tensors(task.outline(floor()) or task.measured) for floor in floors)


def as_wanted(output: Output, highest: Array | None, wanted: Array, folding: Folding) -> Output:
    """Of the twins of each element, the one that is furthest from the reference stands for all."""
    got = output.array
    if got.whole_shape != wanted.whole_shape or got.data is None:
        return output
    if wanted.folding and not got.folding:
        return _folded(output, wanted, folding)
    if got.folding and not wanted.folding:
        if highest or output.stored is not None:
            raise TooLarge("its output is folded, and the reference's has no equal rows")
        data = got.data.reshape(folding.distinct, -1)[folding.order].reshape(-1)
        return replace(output, array=Array(got.dtype, got.whole_shape, data))
    return replace(output, array=_furthest(got, highest, wanted)) if highest else output


def _furthest(lowest: Array, highest: Array, wanted: Array) -> Array:
    assert lowest.data is not None and highest.data is not None
    chosen, others = lowest.data.copy().reshape(lowest.size, -1), highest.data.reshape(lowest.size, -1)
    for start in range(0, lowest.size, _STEP):
        low, high, right = (array.part(start, start + _STEP) for array in (lowest, highest, wanted))
        further = start + np.flatnonzero(errors(high, right) > errors(low, right))
        chosen[further] = others[further]
    return replace(lowest, data=chosen.reshape(-1))


def _folded(output: Output, wanted: Array, folding: Folding) -> Output:
    got = output.array
    assert got.data is not None
    data = got.data.reshape(folding.rows, got.size // folding.rows, -1)
    flags = np.ones(data.shape[:2], bool) if output.stored is None else output.stored.reshape(data.shape[:2])
    chosen, stored = [], []
    for row, right in enumerate(wanted.values().reshape(folding.distinct, -1)):
        twins = np.flatnonzero(folding.order == row)
        values = replace(got, data=data[twins].reshape(-1)).values().reshape(twins.size, -1)
        with np.errstate(all="ignore"):
            error = np.nan_to_num(np.abs(values.astype(np.result_type(values, np.float64)) - right), nan=np.inf)
        error[(values == right) | (np.isnan(values) & np.isnan(right))] = -1
        error[~flags[twins]] = -2
        chosen.append(data[twins[error.argmax(axis=0)], np.arange(right.size)])
        stored.append(flags[twins].any(axis=0))
    array = replace(wanted, dtype=got.dtype, data=np.concatenate(chosen).reshape(-1))
    return Output(array, output.record, None if output.stored is None else np.concatenate(stored))
