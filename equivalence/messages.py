"""What the judge and the prover say to each other."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from validator.ptxsim.results import Lines


class Discrepancy(BaseModel):
    """Where the two sides' terms differ most on one input, in float64."""

    sample: int
    ratio: float  # to the tolerance
    stable: bool  # it survives a nudge of the input, so it hangs on no exact tie
    output: int
    index: int
    element: str  # both, in words
    values: tuple[float, float]
    formulas: tuple[str, str]


class Answer(BaseModel):
    outcome: Literal["proved", "unequal", "approximation", "undecided", "too-large"]
    reason: str = ""
    lines: Lines = ()
    methods: list[str] = []
    assumptions: list[str] = []
    snaps: dict[str, str] = {}
    thresholds: list[float] = []  # constants at which an unequal pair changes its behaviour
    other_gelu: bool = False  # it is compared with a reference that has GELU's other form
    gap: Discrepancy | None = None  # of an approximation, on the drawn input


class Discrepancies(BaseModel):
    gaps: list[Discrepancy]
