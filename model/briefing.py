"""What the guest is told before it loads the candidate.

It has no seed and no recipe, so host code cannot draw the inputs in advance, or learn what is being probed.
"""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel


class Driver(BaseModel):
    """Gives a Python package of a GPU language the simulated device, once the candidate imports it."""

    package: str
    module: str  # has `install(session, extensions)`


class Briefing(BaseModel):
    # The candidate; `tasks.candidate.Candidate` has the meanings.
    source: str
    path: str
    form: str
    entry: str
    folder: str
    units: list[str]
    builds: str
    cflags: list[str]
    cuda_flags: list[str]
    c_types: list[str]
    outputs: list[int]
    returns: bool
    in_place: bool  # its result is its first argument
    # The task and its harness.
    settings: dict[str, Any]  # the reference's numbers and strings, which a candidate may lean on
    hidden: list[str]  # all of the reference's names
    imports: dict[str, str]  # the modules among those
    output_names: list[str]
    launcher: str
    companions: dict[str, str]
    helpers: str
    backward_harness: str | None
    training: bool
    casts_to: str | None
    narrows_doubles: bool
    # The trial; `Trial` has the meanings.
    is_survey: bool
    builds_compactly: bool  # its model's large weights repeat a few rows, as the reference's do
    keeps_layers_whole: bool
    weight_seed: int
    tuning: int
    times_tunings: bool
    on_a_side_stream: bool
    backward: bool
    second_forward: bool
    environment: dict[str, str]
    answered_otherwise: list[str]
    # The machine.
    gpu: str
    drivers: list[Driver]
    runtime: str  # the stand-in CUDA runtime
    cuda_home: str
    judge: int  # its process
