"""What the guest is told before it loads the candidate.

It has no seed and no recipe, so host code cannot draw the inputs in advance, or learn what is being probed.
"""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from validator.model.package import Extension


class Driver(BaseModel):
    """Gives a Python package of a GPU language the simulated device, once the candidate imports it."""

    package: str
    module: str  # has `install(session, extensions)`


class ProgramFiles(BaseModel):
    """What a candidate that is a whole program reads and writes, below its working folder."""

    inputs: list[str]
    outputs: dict[str, str]  # with the type of each


class Setup(BaseModel):
    """What the stand-ins for CUDA need, in an audit and in a test suite."""

    path: str = ""  # of the candidate
    extensions: list[Extension] = []
    watched_calls: list[str] = []  # torch's functions and operators that the task forbids
    # The trial; `Trial` has the meanings.
    is_survey: bool = False
    builds_compactly: bool = False  # its model's large weights repeat a few rows, as the reference's do
    keeps_layers_whole: bool = False
    tuning: int
    times_tunings: bool = False
    # The machine.
    gpu: str
    multiprocessors: int = 0  # that it is said to have; 0 for its own number
    runtime: str  # the stand-in CUDA runtime
    cuda_home: str


class Briefing(Setup):
    # The candidate; `tasks.candidate.Candidate` has the meanings.
    source: str
    form: str
    entry: str
    imported_as: str
    entry_keywords: list[str]
    constructor_keywords: tuple[str, ...] | None = None
    stepped_state: tuple[str, ...] | None = None
    folder: str
    units: list[str]
    builds: str
    cflags: list[str]
    cuda_flags: list[str]
    c_types: list[str]
    uses_tvm_ffi: bool = False
    outputs: list[int]
    returns: bool
    in_place: bool  # its result is its first argument
    # The task and its harness.
    settings: dict[str, Any]  # the reference's numbers and strings, which a candidate may lean on
    hidden: list[str]  # all of the reference's names
    imports: dict[str, str]  # the modules among those
    output_names: list[str]
    launcher: str
    program_files: ProgramFiles | None = None
    companions: dict[str, str]
    helpers: str
    backward_harness: str | None
    training: bool
    casts_to: str | None
    narrows_doubles: bool
    # The trial; `Trial` has the meanings.
    weight_seed: int
    on_a_side_stream: bool
    backward: bool
    second_forward: bool
    environment: dict[str, str]
    answered_otherwise: list[str]
    # The machine.
    drivers: list[Driver]
    judge: int  # its process
