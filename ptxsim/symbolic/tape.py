"""A graph of terms, recorded a whole array of nodes at a time, so that it can be evaluated that way too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]
Flags = NDArray[np.bool_]
MAX_NODES = 4_000_000
MAX_OPERANDS = 3


class Undecidable(Exception):
    """Why no proof can be attempted."""


class TooLarge(Undecidable):
    pass


@dataclass(frozen=True)
class Step:
    """The nodes from `start` to `stop` share an operation."""

    name: str
    start: int
    stop: int
    arity: int
    detail: Any = None
    inputs: Ids | None = None  # of an operation in which every node may depend on all of these


def _longer(array: NDArray[Any], more: int) -> NDArray[Any]:
    return np.concatenate([array, np.zeros((more, *array.shape[1:]), array.dtype)])


class Tape:
    """Node 0 is no node. Operands come before their users."""

    def __init__(self) -> None:
        self.steps = [Step("", 0, 1, 0)]
        self.size = 1
        self.step_of = np.zeros(1024, np.int32)
        self.operation = np.zeros(1024, np.int16)
        self.sort = np.zeros(1024, np.uint8)
        self.operands = np.zeros((1024, MAX_OPERANDS), np.int32)
        self._codes = {"": 0}

    def code(self, name: str) -> int:
        return self._codes.setdefault(name, len(self._codes))

    def are(self, ids: Ids, name: str) -> Flags:
        same: Flags = self.operation[ids] == self.code(name)
        return same

    def name(self, id: int) -> str:
        return self.steps[int(self.step_of[id])].name

    def arguments(self, id: int) -> list[int]:
        return [operand for operand in self.operands[id].tolist() if operand]

    def append(
        self, name: str, sort: Any, count: int, *operands: Ids, detail: Any = None, inputs: Ids | None = None
    ) -> Ids:
        start, stop = self.size, self.size + count
        if stop > MAX_NODES:
            raise TooLarge(f"it takes more than {MAX_NODES:,} terms")
        if stop > len(self.sort):
            self.step_of, self.operation = _longer(self.step_of, stop), _longer(self.operation, stop)
            self.sort, self.operands = _longer(self.sort, stop), _longer(self.operands, stop)
        self.step_of[start:stop], self.operation[start:stop] = len(self.steps), self.code(name)
        self.sort[start:stop] = sort
        for place, operand in enumerate(operands):
            self.operands[start:stop, place] = operand
        self.steps.append(Step(name, start, stop, len(operands), detail, inputs))
        self.size = stop
        return np.arange(start, stop, dtype=np.int32)

    def cone(self, *roots: Ids) -> Flags:
        """The nodes that these depend on, and themselves."""
        live = np.zeros(self.size, bool)
        for root in roots:
            live[root] = True
        for step in reversed(self.steps):
            wanted = live[step.start : step.stop]
            if step.arity:
                live[self.operands[step.start : step.stop][wanted]] = True
            elif step.inputs is not None and wanted.any():
                live[step.inputs] = True
        live[0] = False
        return live

    def walk(self, live: Flags) -> Iterator[tuple[Step, Ids, list[Ids]]]:
        """Each step that has live nodes, those nodes, and their operands."""
        for step in self.steps[1:]:
            ids = live[step.start : step.stop].nonzero()[0].astype(np.int32)
            if ids.size:
                ids += step.start
                yield step, ids, list(self.operands[ids, : step.arity].T)
