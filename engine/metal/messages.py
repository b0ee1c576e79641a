"""What the judge and a Metal task's process say to each other."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from validator.model.records import LaunchRecord

Value = int | float | str | bool | None
Scalars = dict[str, dict[int, int]]  # by kernel and buffer index: the small constants that every dispatch shared


class Spec(BaseModel):
    name: str
    statement: str  # what its prompts are made of
    seed_path: str
    measured: dict[str, dict[str, Value]]  # by label
    held_out: dict[str, dict[str, Value]]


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
    launches: list[LaunchRecord] = []  # of the first command buffer, and any later one that shows a fault
    scalars: Scalars = {}
    resources: dict[str, tuple[int, int]] = {}  # by kernel: registers and spilled bytes
    garbage_matters: bool = True
