"""What the guest says of the candidate's host code."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from validator.model.incidents import Incident
from validator.ptxsim.syntax import SourceLine

Ending = Literal[
    "returned",
    "raised",
    "crashed",
    "not-loaded",  # it does not parse, build or import
    "mismatched",  # an extension's binding does not take the task's arguments
    "stopped",  # its last launch trapped, deadlocked or ran out of instructions
    "too-large",  # work followed a launch that could only be sampled
    "reads-values",  # its device work was only recorded, for a GPU, and its host code asked for a result
    "limitation",
]
Subject = Literal["variable", "variables", "arguments", "file", "module", "clock"]


class Question(BaseModel):
    """Something that host code has asked of its surroundings."""

    subject: Subject
    name: str = Field(default="", max_length=4096)
    found: bool = False  # the answer: that variable, file or module is there
    times: int = 1
    lines: tuple[SourceLine, ...] = ()  # empty for C++

    @property
    def key(self) -> str:
        """As `Trial.answered_otherwise` names it."""
        return f"{self.subject} {self.name}".strip()


class HostReport(BaseModel):
    """The candidate can forge this. So it may add trials and findings, or end a trial, but it clears nothing."""

    ending: Ending
    message: str = ""
    line: int | None = None
    python_branches: set[tuple[SourceLine, int]] = set()
    native_branches: dict[str, set[int]] = {}  # offsets, by library
    incidents: list[Incident] = []
    questions: list[Question] = []
    identified_device: bool = False
    machine_fault: bool = False  # it ended for want of a package, a file or memory
    uncollected_error: bool = False  # it returned with a launch error pending, which the harness raised
    claims_no_gradient: bool = False  # which ended a trial of its gradients
    configurations: int = 1  # the most that one of its autotuners has
    tuned: dict[str, str] = {}  # by kernel: the one that ran
    defines_backward: bool = False  # its autograd graph holds a function that is not torch's
    unclaimed: set[int] = set()  # the gradients and buffers that it does not give, by their place among its outputs
    compact_draws: list[list[int]] = []  # the shapes that were drawn so as its model was built
    watched_calls: dict[str, int | None] = {}  # the line of its first call of each of `Setup.watched_calls`
    state_moves: bool = False  # a number that its host code keeps has changed between two calls
