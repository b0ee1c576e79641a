"""A task, brought from its harness's format into the one that the reference's process runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from validator.model.briefing import ProgramFiles
from validator.model.profiles import DEFAULT_PROFILE, PROFILES, Profile
from validator.sandbox.source import SourceFile


@dataclass(frozen=True)
class Statement:
    source: SourceFile  # the user's path and hash, and a program with get_inputs()
    profile: Profile = PROFILES[DEFAULT_PROFILE]
    entry: str = ""  # the function that the harness calls in a candidate
    outputs: tuple[int, ...] = ()  # the places of the arguments that a candidate fills
    output_names: tuple[str, ...] = ()  # by which a candidate may return them in a dict
    returns: bool = False  # unless it says otherwise, a candidate goes without those and returns its results
    c_types: tuple[str, ...] = ()  # of each argument, where the harness fixes them
    listed: tuple[Mapping[str, int], ...] = ()  # further sizes of the task's own test
    timed: tuple[Mapping[str, int], ...] = ()  # further sizes at which the harness measures speed
    pinned: frozenset[str] = frozenset()  # axes that the harness never varies
    # Smaller values of those. The first at which the candidate is right stands in for the measured size in most trials.
    stand_ins: tuple[Mapping[str, int], ...] = ()
    forbidden: tuple[str, ...] = ()  # functions, packages and library kernels, as the task spells them
    companions: Mapping[str, str] = field(default_factory=dict)  # the source of modules that a candidate may import
    files: tuple[Path, ...] = ()  # the other files that it was read from
    constructor_keywords: tuple[str, ...] | None = None  # if a candidate takes only the last of the model's arguments
    entry_keywords: tuple[str, ...] = ()  # the names under which a candidate takes the last inputs
    # Where a model is called through `step(hidden, state)`: the entries of each layer's new state that are compared.
    stepped_state: tuple[str, ...] | None = None
    overwrites: tuple[int, ...] = ()  # the places of the arguments that a candidate may write over
    is_costly: bool = False  # a call runs a whole model, which no axis makes small
    most_launches: int = 0  # of its own kernels, in one call; 0 for any number
    program_files: ProgramFiles | None = None  # where a candidate is a whole program
    casts_to: str = ""  # the type of every floating-point input and weight, whatever the profile says
    weight_type: str = ""  # to which the task's test casts a model, but not its inputs
    root: Path | None = None  # the folder that the reference may read, if not its own

    @property
    def cost_factor(self) -> int:
        """Times the instructions that a call is usually allowed."""
        return 10 if self.is_costly else 1
