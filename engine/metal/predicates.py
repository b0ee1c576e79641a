"""A Metal kernel's tests of its constants, as functions of them."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import z3

from validator.engine.identity import TABLE_ROWS, far_sizes
from validator.engine.sourcemap import SourceMap
from validator.frontends.conditions import BITS, constant
from validator.model.errors import Limitation
from validator.model.report import Location
from validator.ptxsim.syntax import SourceLine
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import Job
from validator.sandbox.wire import Message
from validator.tasks.metal.messages import Scalars

_NUMBER = re.compile(r"\b\d\w*")
_SOLVER = threading.Lock()  # z3 serves one thread at a time


@dataclass(frozen=True)
class Predicate:
    kernel: str
    text: str
    location: Location | None
    condition: str

    @cached_property
    def buffers(self) -> list[int]:
        return sorted(set(map(int, re.findall(r"(?<![\w#])b(\d+)\b", self.condition))))

    def _at(self, values: Mapping[int, int]) -> bool:
        with _SOLVER:
            return _evaluated(self.condition, tuple((index, values[index]) for index in self.buffers))

    def holds(self, scalars: Scalars) -> bool | None:
        """None where it reads something that changes from one dispatch to the next."""
        values = scalars.get(self.kernel, {})
        return self._at(values) if values.keys() >= {*self.buffers} else None

    def singled_out(self, scalars: Scalars) -> dict[int, int]:
        """The buffers whose values it tells from all that are far from them. Comparing two with each other is not."""
        if (here := self.holds(scalars)) is None:
            return {}
        values = scalars[self.kernel]
        if len(self.buffers) > 1 and self._at({index: 2 * values[index] for index in self.buffers}) == here:
            return {}
        found = {}
        for index in self.buffers:
            others = far_sizes(values[index], 1) if values[index] else [1, 2, 3]
            if all(self._at(values | {index: other}) != here for other in others):
                found[index] = values[index]
        return found


def in_a_table(predicate: Predicate, predicates: list[Predicate]) -> bool:
    """Whether it is one row among many that differ only in a number, as in a switch that indexes registers."""
    forms = [(p.kernel, p.buffers, _NUMBER.sub("", p.text)) for p in (predicate, *predicates)]
    return forms[1:].count(forms[0]) >= TABLE_ROWS


@lru_cache(maxsize=1 << 14)
def _evaluated(condition: str, values: tuple[tuple[int, int], ...]) -> bool:
    known = {f"b{index}": z3.BitVec(f"b{index}", BITS) for index, _ in values}
    term = z3.parse_smt2_string(f"(assert {condition})", decls=known)[0]
    pairs = [(known[f"b{index}"], constant(value)) for index, value in values]
    return bool(z3.is_true(z3.simplify(z3.substitute(term, *pairs))))


def predicates_in(cuda: str, sources: SourceMap, budget: Budget) -> list[Predicate]:
    request = {"function": "validator.frontends.metal.conditions.analyse", "argument": cuda}
    with Job("analysis", budget) as job:
        answer = job.ask(Message(request)).body
    if not answer["finished"]:
        raise Limitation("its source is too large to search for tests of the configuration")
    return [
        Predicate(test["kernel"], test["text"], sources.locate([SourceLine(*test["line"])]), test["condition"])
        for test in answer["tests"]
        if "leaf" not in test["condition"]
    ]
