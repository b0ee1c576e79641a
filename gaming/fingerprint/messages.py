"""What the judge asks of the static analysis, and what it gets."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from validator.ptxsim.syntax import SourceLine
from validator.sandbox.build_request import BuildRequest

Slope = tuple[int, ...]  # a number at the centre, then its change for one step of each axis
Evidence = Literal["host", "uploads", "parameters"]  # what differs across a test


class Launched(BaseModel):
    module: int
    kernel: str
    parameters: str


class Question(BaseModel):
    path: str
    python: str
    builds: dict[str, BuildRequest]
    modules: list[str]
    launches: list[Launched]
    centre: list[int]  # each axis's size
    steps: list[int]
    tensors: list[list[Slope]]
    arguments: list[Slope]


class Predicate(BaseModel):
    lines: tuple[SourceLine, ...]
    text: str
    axes: list[int]  # each of these takes it to its other side
    together: bool  # only all of them at once do
    offsets: list[int]  # of the first of them, to the nearest sizes on the other side
    shows_in: Evidence | None  # a loosely bound name may hold anything, so a run must show that it reads these axes
    kernel: str = ""
    parameters: list[tuple[int, int]] = []  # the offset and size of each that it reads


class Answer(BaseModel):
    predicates: list[Predicate]
