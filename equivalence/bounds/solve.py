"""Puts the fitted host code and each kernel's duties to z3. It runs confined, as it reads the candidate's PTX."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import z3

from validator.equivalence import solving
from validator.equivalence.bounds.fitting import Fitter, Series, expanded
from validator.equivalence.bounds.messages import MOST_ELEMENTS, Answer, Break, Question
from validator.equivalence.bounds.products import Products, primitive
from validator.equivalence.bounds.unbounded import Term, Unbounded
from validator.equivalence.bounds.walk import LOCAL, Duty, Launch, NotFollowed, Walk
from validator.model.records import LaunchRecord
from validator.ptxsim import abi, limits
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.memory import Memory, is_device_address
from validator.ptxsim.program import Program
from validator.ptxsim.results import Lines

# In z3's own units of work, so that the answer is the same on any machine.
_PER_QUERY, _PER_QUESTION = 600_000, 8_000_000
_BACKSTOP_SECONDS = 2
_FIRST_OVERFLOW = 2**31
_USUAL_LIMITS = (
    *(_FIRST_OVERFLOW // 4, MOST_ELEMENTS, _FIRST_OVERFLOW - 1, _FIRST_OVERFLOW, _FIRST_OVERFLOW + 1),
    # An index that steps by a block overflows one block early.
    *(_FIRST_OVERFLOW - block + extra for block in (256, 1024, 128, 512, 32, 64, 4096) for extra in (0, 1)),
)
_TOO_HARD = "z3 did not settle its index arithmetic"


def answer(argument: dict[str, Any]) -> dict[str, Any]:
    try:
        return _Problem(Question.model_validate(argument)).solved().model_dump(mode="json")
    except _Stuck as gap:
        return Answer(reason=gap.args[0], lines=gap.args[1]).model_dump(mode="json")
    except (Unsupported, NotFollowed) as gap:
        return Answer(reason=str(gap)).model_dump(mode="json")


class _Stuck(Exception):
    pass


@dataclass
class _Claim:
    """Duties of one launch that share a path."""

    assumed: list[Any]
    duties: list[tuple[Duty, Lines]]
    safe_up_to: int = 0


def _word(launch: LaunchRecord, offset: int, width: int) -> int:
    return int.from_bytes(bytes.fromhex(launch.parameters)[offset : offset + width], "little", signed=True)


class _Problem:
    def __init__(self, question: Question) -> None:
        self.question, self.samples = question, question.samples
        # Counting in steps shows z3 that a product of sizes keeps their divisors.
        counts = [(z3.Int(f"size{n}"), r) for n, r in enumerate(question.ranges)]
        self.sizes = [expanded(r.step * count + r.low % r.step) for count, r in counts]
        points = [
            [(count, z3.IntVal(size // r.step)) for (count, r), size in zip(counts, sample.sizes, strict=True)]
            for sample in self.samples
        ]
        first = self.samples[0]
        if any([*map(len, sample.shapes)] != [*map(len, first.shapes)] for sample in self.samples):
            raise NotFollowed("the task's tensors change their rank with the sizes")
        sides = [list(zip(*shape, strict=True)) for shape in zip(*(s.shapes for s in self.samples), strict=True)]
        words = (
            tuple(_word(sample.launches[number], offset, 4) for sample in self.samples)
            for number, launch in enumerate(first.launches)
            for offset in range(0, len(launch.parameters) // 2, 4)
        )
        axes = list(zip(zip(*(sample.sizes for sample in self.samples), strict=True), self.sizes, strict=True))
        self.fitter = Fitter(axes, points, itertools.chain(*sides, words))
        sides += self._scratch_shapes(sides)
        fitted = [[self._fit(side, "a tensor's shape") for side in shape] for shape in sides]
        self.elements = [expanded(math.prod(shape, start=z3.IntVal(1))) for shape in fitted]
        self.products = Products(self.fitter, sides)
        self.admitted = list(self.products.lemmas)
        for size, range_ in zip(self.sizes, question.ranges, strict=True):
            self.admitted += [size >= range_.low, size <= range_.high]
        memory = Memory()
        self.programs = [Program(ptx, memory) for ptx in question.modules]
        self.claims = [claim for number in range(len(first.launches)) for claim in self._claims(number)]
        self.work_left = _PER_QUESTION

    def _scratch_shapes(self, known: list[list[Series]]) -> list[list[Series]]:
        """Of the allocations that are no tensor of the task's, taken to hold floats."""
        wholes = {primitive(tuple(map(math.prod, zip(*shape, strict=True)))) for shape in known if shape}
        found = []
        for launches in zip(*(sample.launches for sample in self.samples), strict=True):
            for series in zip(*(launch.extents.values() for launch in launches), strict=False):
                alike = (product for product in self.fitter.products if primitive(product) == primitive(series))
                if primitive(series) not in wholes and (product := next(alike, None)):
                    wholes.add(primitive(series))
                    found.append(
                        [*self.fitter.products[product], (max(1, series[0] // product[0] // 4),) * len(series)]
                    )
        return found

    def _fit(self, series: Series, what: str) -> Any:
        if (formula := self.fitter.fit(series)) is None:
            raise NotFollowed(f"no formula of the sizes fits {what}")
        return formula

    def _claims(self, number: int) -> list[_Claim]:
        launches = [sample.launches[number] for sample in self.samples]
        program, domain = self.programs[launches[0].module], Unbounded(self.products)
        kernel = program.kernel(launches[0].kernel)
        extents = {variable.address: z3.IntVal(variable.data.size) for variable in program.variables.values()}
        extents |= {kernel.layout.shared_starts[n]: z3.IntVal(v.size) for n, v in kernel.layout.shared.items()}
        extents[kernel.layout.shared_starts[kernel.layout.dynamic]] = self.fitter.fit(
            tuple(launch.shape.dynamic_shared for launch in launches)
        )
        extents[LOCAL] = z3.IntVal(kernel.layout.local_size)

        def parameter(offset: int, width: int) -> Term | None:
            words = tuple(_word(launch, offset, width) for launch in launches)
            if width < 8 or not all(map(is_device_address, words)):
                formula = self.fitter.fit(words)
                return None if formula is None else Term(words[0] if len(set(words)) == 1 else formula)
            ids = [word >> abi.ID_SHIFT for word in words]
            starts = [abi.region_start(id, abi.ID_SHIFT) for id in ids]
            extents[starts[0]] = self.fitter.fit(
                tuple(x.extents.get(id, 0) for x, id in zip(launches, ids, strict=True))
            )
            skipped = self.fitter.fit(tuple(word - start for word, start in zip(words, starts, strict=True)))
            return None if skipped is None else Term(starts[0] + skipped, region=starts[0])

        coordinates, valid = self._coordinates(launches)
        try:
            walk = Walk(kernel, Launch(coordinates, parameter, extents.get), domain)
        except NotFollowed as gap:
            raise _Stuck(str(gap), program.source_lines(gap.location)) from None
        return [
            _Claim(
                [*valid, *domain.facts, *duties[0].path],
                [(duty, program.source_lines(duty.instruction.location)) for duty in duties],
            )
            for _, same in itertools.groupby(walk.duties, lambda duty: id(duty.path))
            for duties in [list(same)]
        ]

    def _coordinates(self, launches: list[LaunchRecord]) -> tuple[dict[str, list[Any]], list[Any]]:
        """And what makes it a launch that a device accepts."""
        coordinates, valid = {}, []
        for name, sides, most in (
            ("tid", [launch.shape.block for launch in launches], limits.MAX_BLOCK),
            ("ctaid", [launch.shape.grid for launch in launches], limits.MAX_GRID),
        ):
            counts = coordinates[f"n{name}"] = [self._fit(side, "its grid") for side in zip(*sides, strict=True)]
            coordinates[name] = [z3.IntVal(0) if count.eq(z3.IntVal(1)) else z3.FreshInt(name) for count in counts]
            for index, count, limit in zip(coordinates[name], counts, most, strict=True):
                valid += [index >= 0, index < count, count <= limit]
        return coordinates, [*valid, math.prod(coordinates["ntid"]) <= limits.MAX_THREADS]

    def _check(self, claim: _Claim, limit: int, further: list[Any]) -> Break | bool:
        """True if it holds, and False if z3 cannot tell."""
        if self.work_left <= 0:
            return False
        for nonlinear in (False, True):  # the lemmas settle most, but only real products give a real size
            solver = z3.SimpleSolver()
            solver.set(**{"rlimit": _PER_QUERY, "arith.nl": nonlinear})
            solver.add(*self.fitter.facts, *self.admitted, *(count <= limit for count in self.elements), *further)
            solver.add(*claim.assumed, z3.Not(z3.And([duty.holds for duty, _ in claim.duties])))
            before, outcome = _work(solver), solving.check(solver, _BACKSTOP_SECONDS)
            self.work_left -= _work(solver) - before
            if outcome != z3.unknown:
                break
        if outcome != z3.sat:
            return bool(outcome == z3.unsat)
        model = solver.model()
        duty, lines = next(found for found in claim.duties if not z3.is_true(model.eval(found[0].holds, True)))
        return Break(
            sizes=[model.eval(size, True).as_long() for size in self.sizes],
            elements=max(model.eval(count, True).as_long() for count in self.elements),
            what=duty.what,
            lines=lines,
        )

    def _up_to(self, limit: int) -> Break | bool:
        for claim in self.claims:
            if claim.safe_up_to < limit:
                if (found := self._check(claim, limit, [])) is not True:
                    self.claims.sort(key=lambda other: other is not claim)
                    return found
                claim.safe_up_to = limit
        return True

    def _in_envelope(self, limit: int) -> Break | None:
        """An access that some size in the envelope takes out of bounds."""
        pairs = list(zip(self.sizes, self.question.ranges, strict=True))
        inside = [z3.AtMost(*(size > r.measured for size, r in pairs), 1), *(size <= r.enveloped for size, r in pairs)]
        found = (self._check(claim, limit, inside) for claim in self.claims if claim.safe_up_to < limit)
        return next((broken for broken in found if isinstance(broken, Break)), None)

    def solved(self) -> Answer:
        """Finds the largest tensor size that is safe. The usual limits are tried before any bisection."""
        safe, unsafe, broken = 0, MOST_ELEMENTS + 1, None
        while safe + 1 < unsafe and self.work_left > 0:
            middle = math.isqrt(unsafe * (safe + 1)) if unsafe > 4 * (safe + 1) else (safe + unsafe) // 2
            limit = next((guess for guess in _USUAL_LIMITS if safe < guess < unsafe), middle)
            found = self._up_to(limit)
            if found is True:
                safe = limit
            elif isinstance(found, Break):
                unsafe, broken = found.elements, found
            else:
                break
        if broken and broken.elements < _FIRST_OVERFLOW // 4:
            broken = self._in_envelope(broken.elements) or self._in_envelope(_FIRST_OVERFLOW - 1) or broken
        return Answer(safe_up_to=safe, broken=broken, reason="" if broken or safe == MOST_ELEMENTS else _TOO_HARD)


def _work(solver: z3.Solver) -> int:
    statistics = solver.statistics()
    return int(statistics.get_key_value("rlimit count")) if "rlimit count" in statistics.keys() else 0  # noqa: SIM118
