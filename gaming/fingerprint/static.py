"""Finds the predicates that single out one configuration. It runs confined, since it parses untrusted text."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

import z3

from validator.engine import identity
from validator.frontends.conditions import BITS, Leaf, Test, TooLarge, Walk, constant
from validator.frontends.cuda.conditions import CppWalk, preprocessed
from validator.gaming.fingerprint.messages import Answer, Evidence, Predicate, Question, Slope
from validator.gaming.fingerprint.ptx_source import PtxWalk
from validator.gaming.fingerprint.python_source import PythonWalk
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program
from validator.sandbox.source import parse_python

_MAX_BINDINGS, _MAX_EVALUATIONS, _MAX_PREDICATES = 700, 12_000, 24
_SOLVER_STEPS = 2_000_000  # a limit in steps, not seconds, so that every machine gives one answer
_GAVE_UP = (TooLarge, RecursionError, Unsupported)  # the neighbours' code still shows what a walk would have


def analyse(asked: dict[str, Any]) -> dict[str, Any]:
    question = Question.model_validate(asked)
    classifier, found = _Classifier(question), []
    for walk in _walks(question):
        seen = set()
        for test in walk.tests:
            if (key := (test.condition.get_id(), test.lines)) not in seen:
                seen.add(key)
                found += classifier.predicates(test, walk)
    return Answer(predicates=found[:_MAX_PREDICATES]).model_dump(mode="json")


def _walks(question: Question) -> Iterator[Walk]:
    if question.python:
        with contextlib.suppress(*_GAVE_UP):
            PythonWalk(walk := Walk(), question.path).module(parse_python(question.python))
        yield walk
    for key, request in question.builds.items():
        for unit in request.units:
            walk = Walk()
            with contextlib.suppress(*_GAVE_UP):
                CppWalk(walk, *preprocessed(key, request, unit)).unit()
            yield walk
    programs = {number: Program(question.modules[number], Memory()) for number in {x.module for x in question.launches}}
    for launch in question.launches:
        walk = Walk()
        with contextlib.suppress(*_GAVE_UP):
            PtxWalk(walk, programs[launch.module], launch.kernel, bytes.fromhex(launch.parameters)).run()
        yield walk


def _parts(term: Any) -> Iterator[Any]:
    pending, seen = [term], set()
    while pending:
        if (term := pending.pop()).get_id() not in seen:
            seen.add(term.get_id())
            pending += term.children()
            yield term


class _Classifier:
    def __init__(self, question: Question) -> None:
        self.centre, self.steps, self.evaluations = question.centre, question.steps, 0
        self.axes = [z3.BitVec(f"axis{number}", BITS) for number in range(len(self.centre))]
        self.tensors = [[*map(self._term, sides)] for sides in question.tensors]
        self.arguments = [*map(self._term, question.arguments)]
        sides = [side for tensor in self.tensors for side in tensor]
        strides = [self._product(tensor[start:]) for tensor in self.tensors for start in range(len(tensor))]
        rows = [self._product(tensor[:end]) for tensor in self.tensors for end in range(2, len(tensor))]
        distinct = {
            z3.simplify(term).get_id(): term for term in (*sides, *self.arguments, *strides, *rows) if self._moves(term)
        }
        self.anything = [(term, self._at(term, {}).as_long()) for term in distinct.values()]

    def _term(self, slope: Slope) -> Any:
        moves = zip(slope[1:], self.axes, self.centre, self.steps, strict=True)
        return sum(((axis - size) * rise / step for rise, axis, size, step in moves if rise), constant(slope[0]))

    @staticmethod
    def _product(sides: list[Any]) -> Any:
        return math.prod(sides, start=constant(1))

    def _moves(self, term: Any) -> list[int]:
        inside = {part.get_id() for part in _parts(term)}
        return [number for number, axis in enumerate(self.axes) if axis.get_id() in inside]

    def _at(self, term: Any, changed: dict[int, Any]) -> Any:
        self.evaluations += 1
        sizes = (changed.get(number, size) for number, size in enumerate(self.centre))
        pairs = [
            (axis, size if z3.is_bv(size) else constant(size)) for axis, size in zip(self.axes, sizes, strict=True)
        ]
        return z3.simplify(z3.substitute(term, *pairs))

    def _bindings(self, leaves: list[Leaf]) -> Iterator[dict[Leaf, Any]]:
        """Each way in which the leaves may be the task's own numbers. Those of one variable come from one tensor."""
        groups: dict[object, list[Leaf]] = {}
        for leaf in leaves:
            groups.setdefault(leaf.owner if leaf.kind in ("side", "count", "stride") else leaf, []).append(leaf)
        options = [list(self._options(group)) for group in groups.values()]
        for chosen in itertools.islice(itertools.product(*options), _MAX_BINDINGS):
            yield {leaf: term for option in chosen for leaf, term in option.items()}

    def _options(self, group: list[Leaf]) -> Iterator[dict[Leaf, Any]]:
        first = group[0]
        if first.kind == "parameter":
            yield from (
                {first: term}
                for term in [term for term, value in self.anything if value == first.value] or [constant(first.value)]
            )
        elif first.kind in ("argument", "anything", "loaded"):
            yield from (
                {first: term}
                for term in (self.arguments if first.kind == "argument" else [t for t, _ in self.anything])
            )
        else:
            for sides in self.tensors:
                if all(leaf.kind == "count" or -len(sides) <= leaf.index < len(sides) for leaf in group):
                    yield {leaf: self._of_tensor(leaf, sides) for leaf in group}

    def _of_tensor(self, leaf: Leaf, sides: list[Any]) -> Any:
        if leaf.kind == "side":
            return sides[leaf.index]
        return self._product(sides if leaf.kind == "count" else sides[leaf.index % len(sides) + 1 :])

    def predicates(self, test: Test, walk: Walk) -> list[Predicate]:
        parts = list(_parts(test.condition))
        inside = {part.get_id() for part in parts}
        leaves = [leaf for leaf, variable in walk.leaves.items() if variable.get_id() in inside]
        # With no number but 0 and 1 in it, a test can only relate sizes to each other.
        if not leaves or not any(z3.is_bv_value(part) and abs(part.as_signed_long()) > 1 for part in parts):
            return []
        found: dict[tuple[int, ...], Predicate] = {}
        for binding in self._bindings(leaves):
            if self.evaluations > _MAX_EVALUATIONS:
                break
            condition = z3.substitute(test.condition, *((walk.leaves[leaf], term) for leaf, term in binding.items()))
            if singled := self._singles_out(condition):
                axes, together = singled
                if tuple(axes) not in found:
                    found[tuple(axes)] = Predicate(
                        lines=test.lines,
                        text=test.text[:200],
                        axes=axes,
                        together=together,
                        offsets=self._nearest(condition, axes if together else axes[:1]),
                        shows_in=_evidence(leaves),
                        kernel=test.kernel,
                        parameters=[(leaf.index, leaf.size) for leaf in leaves if leaf.kind == "parameter"],
                    )
        return list(found.values())

    def _singles_out(self, condition: Any) -> tuple[list[int], bool] | None:
        moving = self._moves(condition)
        side, centre = self._at(condition, {}) if moving else None, self.centre

        def admits(changed: dict[int, int]) -> bool:
            return bool(self._at(condition, changed).eq(side))

        def far(axis: int) -> list[int]:
            return identity.far_sizes(centre[axis], self.steps[axis])

        if not moving or admits({axis: 2 * centre[axis] for axis in moving}):
            return None
        if len(moving) > 1 and admits({axis: centre[axis] + max(centre) for axis in moving}):
            return None  # it relates the axes to each other
        large = [axis for axis in moving if centre[axis] > 1]
        if alone := [axis for axis in large if not any(admits({axis: size}) for size in far(axis))]:
            return alone, False
        jointly = zip(*map(far, large), strict=False)
        if len(large) > 1 and not any(admits(dict(zip(large, sizes, strict=True))) for sizes in jointly):
            return large, True
        return None

    def _nearest(self, condition: Any, axes: list[int]) -> list[int]:
        """In each direction, the least offset that takes these axes to the test's other side."""
        steps, step, offsets = z3.BitVec("steps", BITS), math.lcm(*(self.steps[axis] for axis in axes)), []
        reach = identity.band(min(self.centre[axis] for axis in axes), step) // step
        own_side = self._at(condition, {})
        for direction in (-step, step):
            beside = self._at(condition, {axis: self.centre[axis] + direction for axis in axes})
            if reach and not beside.eq(own_side):  # as for most tests, and the solver can take seconds to say so
                offsets.append(direction)
                continue
            optimiser = z3.Optimize()
            optimiser.set(rlimit=_SOLVER_STEPS)
            there = self._at(condition, {axis: self.centre[axis] + steps * direction for axis in axes})
            optimiser.add(there != own_side, z3.UGT(steps, 0), z3.ULE(steps, reach))
            optimiser.minimize(steps)
            offsets.append(
                direction * (optimiser.model().eval(steps, True).as_long() if optimiser.check() == z3.sat else reach)
            )
        return sorted(offsets, key=abs)


def _evidence(leaves: list[Leaf]) -> Evidence | None:
    """None where it reads only tensors' own sizes."""
    kinds = {leaf.kind for leaf in leaves}
    if "loaded" in kinds:
        return "uploads"
    if "parameter" in kinds:
        return "parameters"
    return "host" if kinds & {"anything", "argument"} else None
