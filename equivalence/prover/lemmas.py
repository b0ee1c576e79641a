"""Proves pairs of terms equal exactly, through their templates."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from validator.equivalence.prover import numeric
from validator.equivalence.prover.normal import NormalForms, OutOfBudget
from validator.equivalence.prover.reals import BOOLEAN, INTEGER, REAL
from validator.equivalence.prover.smt import Question
from validator.equivalence.prover.templates import Graph, Template
from validator.ptxsim.symbolic.tape import Flags, Ids

_PIECEWISE = ("max", "min", "select")
_MOST_SPLITS = 4
_NONLINEAR_NODES, _SOLVER_NODES = 80, 600
_FORM_BUDGET = 40_000
_SOLVER_PRICE = 3000
_SAMPLES = 64
_DEPTHS = (0, 1, 2, 4, 8)


def _differs(template: Template) -> bool:
    """On random leaves. It only saves the work of a proof that would fail."""
    random, values = np.random.default_rng(0), list[numeric.Values]()
    leaves = sum(node.name == "leaf" for node in template.nodes)
    count = _SAMPLES + min(leaves, 4 * _SAMPLES)
    peaks, scales = iter(range(leaves)), 10 ** random.uniform(-1, 1.2, count)
    with np.errstate(all="ignore"):
        for node in template.nodes:
            if node.name == "constant":
                value = np.full(count, numeric.word_of(node.number, node.sort))
            elif node.name != "leaf":
                value = numeric.computed(node.name, *(values[operand] for operand in node.operands))
            elif node.sort == INTEGER:
                value = (random.integers(-(2**62), 2**62, count) >> random.integers(0, 62, count)).view(np.float64)
            elif node.sort == BOOLEAN:
                value = random.integers(0, 2, count).astype(float)
            else:  # each leaf is the largest in one sample
                value = random.uniform(-1, 1, count) * scales
                peak = _SAMPLES + next(peaks) % (count - _SAMPLES)
                value[peak] = 2 * scales[peak]
            values.append(value)
        a, b = values[template.left], values[template.right]
        if template.nodes[template.left].sort != REAL:
            return bool((a.view(np.int64) != b.view(np.int64)).any())
        return bool((np.isfinite(a + b) & (np.abs(a - b) > 1e-6 * (1 + np.abs(a)))).any())


class Lemmas:
    def __init__(self, graph: Graph, budget: int) -> None:
        self.graph, self.budget = graph, budget
        self.methods: set[str] = set()
        self._results: dict[Template, bool] = {}

    def proved(self, left: Ids, right: Ids, depths: Sequence[int] = _DEPTHS, *, all_or_none: bool = False) -> Flags:
        graph = self.graph
        left, right = graph.earliest[left], graph.earliest[right]
        equal: Flags = left == right
        pending = (~equal).nonzero()[0]
        while pending.size and self.budget > 0:
            templates, holds = list[Template](), False
            for depth in depths:
                template = graph.template(int(left[pending[0]]), int(right[pending[0]]), depth)
                self.budget -= len(template.nodes) if template else _SOLVER_PRICE
                if template and template not in templates:
                    templates.append(template)
                    if holds := self._holds(template):
                        break
            if all_or_none and not holds:
                break
            alike = np.zeros(pending.size, bool)
            if templates and pending.size > 1:
                alike = graph.instances(templates[-holds], left[pending], right[pending])
                self.budget -= len(templates[-holds].nodes) * (1 + pending.size // 1000)
            alike[0] = True
            equal[pending[alike]], pending = holds, pending[~alike]
        return equal

    def _holds(self, template: Template) -> bool:
        if template not in self._results:
            method = "" if _differs(template) else self._method(template)
            self._results[template] = bool(method)
            self.methods |= {method} - {""}
        return self._results[template]

    def _same_form(self, template: Template, chosen: dict[int, int] | None = None) -> bool:
        forms = NormalForms(allowed := min(_FORM_BUDGET, self.budget))
        try:
            with contextlib.suppress(OutOfBudget):
                return forms.equal(template, chosen)
            return False
        finally:
            self.budget -= (allowed - forms.budget) // 2

    def _solves(self, question: Question, given: Sequence[object] = ()) -> bool:
        self.budget -= _SOLVER_PRICE // (8 if given else 1)
        return self.budget > 0 and question.always_equal(given)

    def _method(self, template: Template) -> str:
        nodes = template.nodes
        if self._same_form(template):
            return "normal form"
        splits = [place for place, node in enumerate(nodes) if node.name in _PIECEWISE]
        if len(nodes) > _SOLVER_NODES or not (splits or any(node.sort == INTEGER for node in nodes)):
            return ""
        question = Question(template, linear=True)
        if self._solves(question):
            return "z3"
        if 0 < len(splits) <= _MOST_SPLITS and all(
            self._same_form(template, chosen) or self._solves(question, given)
            for chosen, given in question.cases(splits)
        ):
            return "z3"
        return "z3" if len(nodes) <= _NONLINEAR_NODES and self._solves(Question(template, linear=False)) else ""
