"""Runs a Tensara problem."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import torch

from validator.tasks import foreign
from validator.tasks.harnesses.base import Base, Comparison

_TYPES = {"size_t": "int64", "float8": "float8_e4m3fn"}


class _Problem:
    """The base class that a problem imports from the site's own package."""

    parameters: list[dict[str, Any]]

    def __init__(self, name: str, **ignored: object) -> None:
        self.name = name

    @staticmethod
    def get_seed(text: str) -> int:
        return zlib.crc32(text.encode())

    def param_dtype(self, which: Any) -> Any:
        named = {parameter["name"]: parameter for parameter in self.parameters}
        kind = (named[which] if which in named else self.parameters[which])["type"]
        return getattr(torch, _TYPES.get(kind, kind.removesuffix("_t")))


class Harness(Base):
    def __init__(self, sizes: dict[str, int], path: str, text: str, name: str, outputs: list[int]) -> None:
        foreign.load("", "<Tensara>", "problem", Problem=_Problem)
        self._problem = getattr(foreign.load(text, path, _sizes=sizes), name)()
        self._inputs = slice(outputs[0])
        self._outputs = slice(outputs[0], outputs[-1] + 1)

    def inputs(self) -> list[Any]:
        problem = self._problem
        with foreign.unseeded():
            case = problem.generate_test_cases()[0]
            inputs = list(case["create_inputs"]())
        return [*inputs, *foreign.zeros_for(problem.reference_solution, inputs), *problem.get_extra_params(case)]

    def answer(self, *arguments: Any) -> Any:
        return foreign.written(arguments[self._outputs], self._problem.reference_solution(*arguments[self._inputs]))

    def compare(self, arguments: Sequence[Any], wanted: Any, got: Any, *, is_own_test: bool) -> Comparison:
        accepts, details = self._problem.verify_result(*(tuple(x) if len(x) > 1 else x[0] for x in (wanted, got)))
        return Comparison(bool(accepts), str(details))
