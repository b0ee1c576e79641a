"""Recognises a candidate file without running it."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Literal

from kernelrun.errors import UsageError
from kernelrun.source import SourceFile, parse_python
from kernelrun.task.forms import MODEL, SWAPPED, top_level_names

_EXTENSION_SUFFIXES = (".cu", ".cpp")
_CPP_COMMENT = re.compile(r"(?:^|(?<=[;{}]))[ \t]*//.*", re.MULTILINE)  # not Python's floor division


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
    def live_text(self) -> str:
        """Its source without comments, and without the examples and restated sizes that its entry never uses."""
        if self.form == "extension" or self.syntax_error:
            return _CPP_COMMENT.sub("", self.source.text)
        statements, used, live = parse_python(self.source.text).body, {self.entry}, []
        while reached := [s for s in statements if s not in live and top_level_names(ast.Module([s], [])) & used]:
            live += reached
            used |= {
                node.id for statement in reached for node in ast.walk(statement) if isinstance(node, ast.Name)
            } - _locals(reached)
        return _CPP_COMMENT.sub("", "\n".join(map(ast.unparse, live)).replace("\\n", "\n"))

    @property
    def own_globals(self) -> set[str]:
        return (
            set() if self.form == "extension" or self.syntax_error else top_level_names(parse_python(self.source.text))
        )


def _locals(statements: list[ast.stmt]) -> set[str]:
    """The names that functions bind for themselves, as in `batch_size = x.size(0)`."""
    functions = [node for s in statements for node in ast.walk(s) if isinstance(node, ast.FunctionDef)]
    inside = [node for function in functions for node in ast.walk(function)]
    bound = {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return bound | {node.arg for node in inside if isinstance(node, ast.arg)}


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
