"""What the judge and a Metal task's process say to each other."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from validator.model.records import LaunchRecord
from validator.model.trace import Launch

Value = int | float | str | bool | None
Parameters = dict[str, Value]
Scalars = dict[str, dict[int, int]]  # by kernel and buffer index: the small constants that every dispatch shared
_LARGEST_SIZE = 2**31 - 1  # a larger integer is a seed or a modulus


def axes_of(parameters: Parameters) -> dict[str, int]:
    return {name: value for name, value in parameters.items() if type(value) is int and value <= _LARGEST_SIZE}


class Spec(BaseModel):
    name: str
    statement: str  # what its prompts are made of
    seed_path: str
    measured: dict[str, Parameters]  # by label
    held_out: dict[str, Parameters]
    constants: dict[str, int]  # of its module

    @property
    def configurations(self) -> dict[str, Parameters]:
        return self.measured | self.held_out


class Plan(BaseModel):
    """A task's first command buffer, which has not run. Buffers are numbered as the task made them."""

    dispatches: int
    threads: float  # of a dispatch, on average
    bytes: int  # of all buffers
    launches: list[Launch] = []  # with the addresses that a trace gives those buffers, if it makes them first
    bindings: list[tuple[str, int, int]] = []  # kernel, index, buffer


class Ran(BaseModel):
    ending: Literal[
        "right",
        "wrong",
        "sampled",  # nothing was compared: it ran only to be timed, or only some threadgroups ran
        "refused",  # the task raised, as it does for sizes that it rules out
        "no-pipeline",
        "stopped",  # a dispatch trapped or deadlocked
        "limitation",
    ]
    message: str = ""
    error: float = 0  # in the task's own measure
    draws: bool = False  # the task drew random numbers
    instructions: int = 0
    threads: int = 0  # of the widest dispatch
    launches: list[LaunchRecord] = []  # of the first command buffer, and any later one that shows a fault
    scalars: Scalars = {}
    resources: dict[str, tuple[int, int]] = {}  # by kernel: registers and spilled bytes
    garbage_matters: bool = True
