"""A template is the part in which two terms differ, over fresh variables. One proof serves all its instances."""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from validator.equivalence.prover.reals import Number, Reals
from validator.ptxsim.symbolic.tape import Flags, Ids

LARGEST = 4000  # nodes
_BOTH = 3


class Node(NamedTuple):
    name: str  # `leaf`, `constant` or an operation
    sort: int
    operands: tuple[int, ...] = ()
    number: Number = 0


class Template(NamedTuple):
    nodes: tuple[Node, ...]  # operands first
    left: int
    right: int


class Graph:
    """The terms, with each replaced by the earliest one that is known to equal it."""

    def __init__(self, reals: Reals) -> None:
        self.reals, self.tape = reals, reals.tape
        self.earliest = np.arange(reals.tape.size, dtype=np.int32)

    def template(self, left: int, right: int, depth: int) -> Template | None:
        """What both terms use becomes a leaf, after `depth` more levels. None if that leaves too much."""
        tape = self.tape
        reached = {left: (1, depth), right: (2, depth)}
        pending, operands = sorted((-left, -right)), {}
        while pending:
            id = -heapq.heappop(pending)
            sides, levels = reached[id]
            opens = sides != _BOTH or levels > 0
            operands[id] = [x for x in self.earliest[tape.operands[id]].tolist() if x] if opens else []
            for operand in operands[id]:
                if operand not in reached:
                    heapq.heappush(pending, -operand)
                other_sides, other_levels = reached.get(operand, (0, depth))
                reached[operand] = sides | other_sides, min(levels - (sides == _BOTH), other_levels)
            if len(reached) > LARGEST:
                return None
        places = {id: place for place, id in enumerate(reversed(operands))}
        nodes = (
            Node("constant", int(tape.sort[id]), number=self.reals.exact[id])
            if id in self.reals.exact
            else Node(
                tape.name(id) if operands[id] else "leaf", int(tape.sort[id]), tuple(places[x] for x in operands[id])
            )
            for id in places
        )
        return Template(tuple(nodes), places[left], places[right])

    def instances(self, template: Template, left: Ids, right: Ids) -> Flags:
        tape, fits = self.tape, np.ones(len(left), bool)
        bound = {template.left: left, template.right: right}
        for place in reversed(range(len(template.nodes))):
            node, ids = template.nodes[place], bound.pop(place)
            if node.name == "constant":
                fits &= ids == self.earliest[self.reals.constant(node.number, node.sort)]
            elif node.name == "leaf":
                fits &= tape.sort[ids] == node.sort
            else:
                fits &= tape.are(ids, node.name)
                for operand, found in zip(node.operands, self.earliest[tape.operands[ids]].T, strict=False):
                    fits &= bound.setdefault(operand, found) == found
        return fits
