"""Recognises a candidate file without running it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from kernelrun.errors import UsageError
from kernelrun.source import SourceFile, parse_python
from kernelrun.task.forms import MODEL, SWAPPED, top_level_names

_EXTENSION_SUFFIXES = (".cu", ".cpp")


@dataclass(frozen=True)
class Candidate:
    source: SourceFile
    form: Literal["extension", "module", "function"]
    entry: str = ""
    syntax_error: SyntaxError | None = None

    @property
    def binds_backward(self) -> bool:
        return self.form == "extension" and re.search(r'def\s*\(\s*"backward"', self.source.text) is not None

    @property
    def own_globals(self) -> set[str]:
        return (
            set() if self.form == "extension" or self.syntax_error else top_level_names(parse_python(self.source.text))
        )


def recognise(source: SourceFile, reference: SourceFile, reference_entry: str, role: str = "candidate") -> Candidate:
    path, suffix = source.path, source.path.suffix.lower()
    if suffix in _EXTENSION_SUFFIXES:
        if "PYBIND11_MODULE" not in source.text and not re.search(r'#\s*include\s*"', source.text):
            raise UsageError(
                f"the {role} {path} has no PYBIND11_MODULE, so it is not a PyTorch extension; "
                'bind its entry point with m.def("forward", ...)'
            )
        return Candidate(source, "extension")
    if suffix != ".py":
        raise UsageError(f"the {role} {path} is in an unknown form; give a .cu extension, or a .py with ModelNew")
    if source.sha256 == reference.sha256 and role == "candidate":
        raise UsageError(f"the {role} {path} and the reference {reference.path} are the same file")
    try:
        names = top_level_names(parse_python(source.text))
    except SyntaxError as error:
        return Candidate(source, "module", syntax_error=error)
    if "ModelNew" in names:
        return Candidate(source, "module", "ModelNew")
    builds = re.compile(r"cpp_extension|\btriton\b")
    if "get_inputs" in names and builds.search(reference.text) and not builds.search(source.text):
        raise UsageError(f"the reference {reference.path} builds a kernel and the candidate {path} does not. {SWAPPED}")
    if MODEL in names:
        return Candidate(source, "module", MODEL)
    if entry := next((name for name in ("forward", reference_entry) if name in names), None):
        return Candidate(source, "function", entry)
    raise UsageError(f"the {role} {path} defines no ModelNew, Model or forward; add the one that runs the kernel")
