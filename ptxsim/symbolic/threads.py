"""Threads that are at one place in a kernel. A branch on data sends a thread both ways, and the two meet again."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.ptxsim.semantics import Value
from validator.ptxsim.semantics.bits import invert
from validator.ptxsim.semantics.operands import Operands, storage
from validator.ptxsim.symbolic.cells import Cells
from validator.ptxsim.symbolic.tape import Ids, Undecidable
from validator.ptxsim.symbolic.terms import NO_BITS, Lanes, Terms, known
from validator.ptxsim.syntax import PRED, U32, Register

_DEEPEST = 40  # nested branches on data
_TRUE = np.ones(1, np.uint64)
_UNSET = Lanes(NO_BITS)


@dataclass
class Group:
    threads: NDArray[np.int64]  # ascending, counted through the grid
    registers: dict[Register, Lanes]
    paths: Ids  # 0 for a thread that is here whatever the data

    def take(self, lanes: NDArray[Any], live: list[Register]) -> Group:
        registers = {register: self.registers[register].take(lanes) for register in live if register in self.registers}
        return Group(self.threads[lanes], registers, self.paths[lanes])


def _joined(a: Lanes, b: Lanes, counts: tuple[int, int], order: NDArray[np.int64]) -> Lanes:
    def both(x: NDArray[np.generic], y: NDArray[np.generic]) -> NDArray[np.generic]:
        if len(x) == len(y) == 1 and x[0] == y[0]:
            return x
        whole = np.empty(sum(counts), x.dtype)
        whole[: counts[0]], whole[counts[0] :] = x, y
        return whole[order]

    if a.ids is None and b.ids is None:
        return Lanes(both(a.bits, b.bits))
    first, second = (np.zeros(1, np.int32) if ids is None else ids for ids in (a.ids, b.ids))
    return Lanes(both(a.bits, b.bits), both(first, second).astype(np.int32, copy=False))


class Paths:
    """The conditions under which lanes run. Paths 2k and 2k + 1 are the two sides of one test."""

    def __init__(self, terms: Terms, threads: int) -> None:
        self.terms = terms
        self.copies = np.ones(threads, np.int32)  # of each thread, over all groups
        self._rows = np.zeros((1024, 4), np.int32)  # parent, test, whole condition, depth
        self._size = 2

    def _predicate(self, ids: Ids) -> Value:
        return Value(PRED, Lanes(_TRUE, ids if ids.any() else None))

    def condition(self, paths: Ids) -> Value:
        return self._predicate(self._rows[paths, 2])

    def _fork(self, parents: Ids, test: Value) -> Ids:
        """The side where the test holds."""
        terms, start, stop = self.terms, self._size, self._size + 2 * len(parents)
        if self._rows[parents, 3].max() >= _DEEPEST:
            raise Undecidable("a loop's length depends on data")
        if stop > len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros((stop, 4), np.int32)])
        for side, outcome in enumerate((test, invert(terms, test))):
            whole = terms.integer("and", self.condition(parents), outcome) if parents.any() else outcome
            columns = (parents, terms.nodes(outcome), terms.nodes(whole), self._rows[parents, 3] + 1)
            self._rows[start + side : stop : 2] = np.stack(np.broadcast_arrays(*columns), axis=1)
        self._size = stop
        return np.arange(start, stop, 2, dtype=np.int32)

    def split(self, group: Group, test: Lanes, live: list[list[Register]]) -> list[Group]:
        """Those that take the branch, and those that do not."""
        holds = np.broadcast_to(test.bits != 0, group.threads.shape)
        if test.ids is None:
            return [group.take(holds, live[0]), group.take(~holds, live[1])]
        open_ = np.broadcast_to(test.ids != 0, holds.shape)
        forked = self._fork(group.paths[open_], Value(PRED, test.take(open_)))
        self.copies[group.threads[open_]] += 1
        sides = []
        for side, lanes in enumerate((holds | open_, ~holds | open_)):
            paths = group.paths.copy()
            paths[open_] = forked + side
            sides.append(Group(group.threads, group.registers, paths).take(lanes, live[side]))
        return sides

    def merge(self, a: Group, b: Group, live: list[Register]) -> Group:
        if a.paths.any() and b.paths.any():
            _, in_a, in_b = np.intersect1d(a.threads, b.threads, assume_unique=True, return_indices=True)
            if in_a.size:
                both = self._reunited(a.take(in_a, live), b.take(in_b, live), live)
                for group, met in ((a, in_a), (b, in_b)):
                    if len(met) < len(group.threads):
                        alone = np.delete(np.arange(len(group.threads), dtype=np.int32), met)
                        both = self.merge(both, group.take(alone, live), live)
                return both
        threads = np.concatenate([a.threads, b.threads])
        order, counts = threads.argsort(kind="stable"), (len(a.threads), len(b.threads))
        registers = {r: _joined(a.registers.get(r, _UNSET), b.registers.get(r, _UNSET), counts, order) for r in live}
        return Group(threads[order], registers, np.concatenate([a.paths, b.paths])[order])

    def _reunited(self, a: Group, b: Group, live: list[Register]) -> Group:
        terms, siblings = self.terms, a.paths ^ 1 == b.paths
        chooser = self._predicate(np.where(siblings, self._rows[a.paths, 1], self._rows[a.paths, 2]))
        registers = {
            register: terms.select(
                chooser, *(Value(storage(register), side.registers.get(register, _UNSET)) for side in (a, b))
            ).term
            for register in live
        }
        self.copies[a.threads] -= 1
        whole = self.copies[a.threads] == 1
        paths = np.where(whole, 0, self._rows[a.paths, 0])
        if (mixed := ~siblings & ~whole).any():
            either = terms.integer("or", self.condition(a.paths[mixed]), self.condition(b.paths[mixed]))
            paths[mixed] = self._fork(np.zeros(int(mixed.sum()), np.int32), either)
        return Group(a.threads, registers, paths)


class GroupOperands(Operands):
    def __init__(self, cells: Cells, group: Group) -> None:
        super().__init__(cells.terms, cells.layout.addresses, cells.layout.target, cells.layout.ranked_names)
        self.cells, self.shape, self.group, self.block_size = cells, cells.shape, group, cells.block_size

    def load(self, register: Register) -> Value:
        return Value(storage(register), self.group.registers.get(register, _UNSET))

    def store(self, register: Register, value: Value) -> None:
        self.group.registers[register] = value.term

    def coordinate(self, name: str, axis: int) -> Value:
        if name == "cluster_nctaid":
            return self.domain.constant(U32, self.shape.cluster[axis])
        sides = self.shape.block if name.endswith("tid") else self.shape.grid
        if name.startswith("n") or sides[axis] == 1:
            return self.domain.constant(U32, sides[axis] if name.startswith("n") else 0)
        index = np.divmod(self.group.threads, self.block_size)[name == "tid"]
        return known(Value(U32, (index // math.prod(sides[:axis]) % sides[axis]).astype(np.uint64)))

    def state(self, name: str) -> Value | None:
        if name in ("block", "thread"):
            return known(Value(U32, np.divmod(self.group.threads, self.block_size)[name == "thread"].astype(np.uint64)))
        if name == "cluster_ctarank":
            return known(Value(U32, self.cells.ranks[self.group.threads // self.block_size].astype(np.uint64)))
        of_the_launch = {"dynamic_smem_size": self.shape.dynamic_shared, "cluster_nctarank": self.shape.cluster_size}
        return self.domain.constant(U32, of_the_launch[name]) if name in of_the_launch else None
