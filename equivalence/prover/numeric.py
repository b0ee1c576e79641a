"""Evaluates terms in float64, on several inputs at once. An integer travels as its bits, and a flag as 0 or 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from validator.equivalence.prover import integers
from validator.equivalence.prover.reals import INTEGER, Number
from validator.ptxsim.symbolic.tape import Flags, Ids, Tape

Values = NDArray[np.float64]  # by node, and by input
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "exp", "log", "sqrt", "tanh", "sin", "cos", "floor")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "round": np.rint,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "lt": np.less,
    "eq": np.equal,
    "select": np.where,
    "not": lambda x: 1 - x,
    "erf": lambda x: torch.erf(torch.from_numpy(x)).numpy(),
    "to_real": lambda x: x.view(np.int64),
    "to_integer": lambda x: x.astype(np.int64).view(np.float64),
}


def computed(name: str, *operands: Values) -> Values:
    if name not in integers.OPERATIONS:
        return np.asarray(_FUNCTIONS[name](*operands), np.float64)
    result = integers.OPERATIONS[name](operands[0].view(np.int64), operands[1].view(np.int64))
    return np.asarray(result if name in integers.TESTS else result.view(np.float64), np.float64)


def word_of(number: Number, sort: int) -> float:
    return float(np.int64(int(number)).view(np.float64)) if sort == INTEGER else float(number)


def readable(values: Values, sorts: NDArray[np.uint8]) -> Values:
    return np.where(sorts[:, None] == INTEGER, values.view(np.int64), values)


class Evaluation:
    def __init__(self, tape: Tape, live: Flags, given: Sequence[tuple[Ids, Values]]) -> None:
        """`given`: the values of the variables."""
        self.tape, self._rows = tape, live.cumsum() * live
        rows, count = self._rows, given[0][1].shape[1] if given else 1
        values = self._values = np.full((int(live.sum()) + 1, count), np.nan)
        for ids, known in given:
            values[rows[ids]] = known
        with np.errstate(all="ignore"):
            for step, ids, operands in tape.walk(live):
                span = slice(rows[ids[0]], rows[ids[-1]] + 1)
                if step.name == "constant":
                    values[span] = word_of(step.detail, tape.sort[step.start])
                elif step.inputs is not None:
                    values[span] = np.stack([step.detail[2](x) for x in values[rows[step.inputs]].T], 1)[
                        ids - step.start
                    ]
                elif operands:
                    values[span] = computed(step.name, *(values.take(rows[operand], 0) for operand in operands))

    def __getitem__(self, ids: Ids) -> Values:
        """Integers as the nearest floats."""
        return readable(self._values[self._rows[ids]], self.tape.sort[ids])

    def words(self, ids: Ids) -> NDArray[np.int64]:
        return np.asarray(self._values[self._rows[ids]]).view(np.int64)
