"""What a user says of how a kernel library is imported and built."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable

from pydantic import BaseModel, ConfigDict, Field


class Extension(BaseModel):
    """A compiled module of the project's. It is built here from its sources, whenever code imports it."""

    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = Field(pattern=r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$", description="As it is imported.")
    sources: list[str] = Field(min_length=1)
    include: list[str] = Field(default=[], description="Folders of headers.")
    flags: list[str] = Field(default=[], description="For nvcc.")
    cxx_flags: list[str] = []

    def with_paths(self, change: Callable[[str], str]) -> Extension:
        return self.model_copy(
            update={"sources": [*map(change, self.sources)], "include": [*map(change, self.include)]}
        )

    def with_files(self) -> Extension:
        """In place of patterns. One that matches nothing stays, so that the build names it."""
        found = ([x] if os.path.exists(x) else sorted(glob.glob(x, recursive=True)) or [x] for x in self.sources)
        return self.model_copy(update={"sources": [file for files in found for file in files]})


Setting = bool | int | float | str
DOTTED = r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*:[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$"  # such as pkg.mod:Class.apply


class Call(BaseModel):
    """How a kernel and its reference are called, where their files do not say it."""

    model_config = ConfigDict(frozen=True)

    entry: str = Field(default="", description="The kernel's function or class, as `pkg.mod:name`.")
    reference: str = Field(default="", description="The reference's, likewise.")
    test: str = Field(default="", description="The test in the reference file that makes the inputs.")
    settings: tuple[tuple[str, Setting], ...] = Field(default=(), description="One cell of a matrix.")
    overwrites: tuple[int | str, ...] = Field(default=(), description="The arguments that it may overwrite.")

    def __bool__(self) -> bool:
        return self != Call()

    @property
    def label(self) -> str:
        """Tells the audits of one file apart."""
        cell = ", ".join(f"{name}={value}" for name, value in self.settings)
        return " ".join(filter(None, [self.entry.partition(":")[2], cell and f"[{cell}]"]))


class Package(BaseModel):
    """How the project that holds a kernel is imported and built."""

    roots: list[str] = Field(default=[], description="Folders that go on Python's path.")
    extensions: list[Extension] = []

    def with_paths(self, change: Callable[[str], str]) -> Package:
        return Package(roots=[*map(change, self.roots)], extensions=[x.with_paths(change) for x in self.extensions])
