"""What the judge asks of the bounds prover, and its answer."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from validator.model.records import LaunchRecord
from validator.ptxsim.results import Lines

MOST_ELEMENTS = 2**36  # more floats than any GPU holds


class Range(BaseModel):
    """The values of one axis that a proof covers."""

    low: int
    high: int
    step: int  # counted from `low`
    measured: int
    enveloped: int  # the largest that may accuse


class Sample(BaseModel):
    """What the host code did at one size."""

    sizes: list[int]
    shapes: list[list[int]]  # of the task's tensors
    launches: list[LaunchRecord]
    modules: list[str] = Field(default=[], exclude=True)  # Triton compiles anew for other sizes


class Question(BaseModel):
    modules: list[str]
    ranges: list[Range]
    samples: list[Sample]


class Break(BaseModel):
    sizes: list[int]
    elements: int
    what: Literal["access", "overflow"]
    lines: Lines


class Answer(BaseModel):
    safe_up_to: int = 0  # elements of the largest tensor
    broken: Break | None = None
    reason: str = ""  # why no more is known
    lines: Lines = ()
