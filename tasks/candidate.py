"""A candidate, and how it is built and called."""

from __future__ import annotations

import ast
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from validator.sandbox.source import SourceFile, parse_python
from validator.tasks.forms import MODEL, top_level_names

_CPP_COMMENT = re.compile(r"(?:^|(?<=[;{}]))[ \t]*//.*", re.MULTILINE)  # not Python's floor division


@dataclass(frozen=True)
class Signature:
    """The parameters of a function that is given its arguments by name."""

    names: list[str]
    defaults: list[str]  # those that have one
    integer_defaults: list[str]
    takes_more_positionally: bool
    takes_more_by_name: bool
    returns_nothing: bool  # so its result is in its first input

    @classmethod
    def of(cls, tree: ast.Module, function: str) -> Signature | None:
        found = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == function]
        if not found or found[-1].args.posonlyargs:
            return None
        given = found[-1].args
        defaults = defaults_of(found[-1])
        integers = [name for name, value in defaults.items() if isinstance(getattr(value, "value", None), int)]
        returned = (node.value for node in ast.walk(found[-1]) if isinstance(node, ast.Return) and node.value)
        return cls(
            names=[name.arg for name in (*given.args, *given.kwonlyargs)],
            defaults=list(defaults),
            integer_defaults=integers,
            takes_more_positionally=bool(given.vararg),
            takes_more_by_name=bool(given.kwarg),
            returns_nothing=all(ast.unparse(value) == "None" for value in returned),
        )


def defaults_of(function: ast.FunctionDef) -> dict[str, ast.expr]:
    """By the parameter's name."""
    given = function.args
    pairs = [
        *zip(given.args[::-1], given.defaults[::-1], strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return {parameter.arg: value for parameter, value in pairs if value}


@dataclass(frozen=True)
class Candidate:
    source: SourceFile  # the file with its entry point
    form: Literal["extension", "bare", "module", "function"]  # bare: CUDA with no torch in it
    entry: str = ""
    given: Path | None = None  # what the user named, if not that file
    root: Path | None = None  # the folder of all its sources, if not that file's
    units: tuple[Path, ...] = ()  # further files to compile
    builds: str = ""  # the module that a Python candidate expects its harness to build from those
    cflags: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()
    c_types: tuple[str, ...] = ()  # of a bare function's arguments
    outputs: tuple[int, ...] = ()  # the arguments that it fills, where the task does not say
    returns: bool = False  # it takes none of the task's output buffers, and returns its results
    profile: str = ""  # of the harness that its layout shows
    imported_as: str = ""  # such as `pkg.mod:fn`, for one that is part of a package
    uses_tvm_ffi: bool = False  # to export a bare function
    unsupported: str = ""
    signature: Signature | None = None

    @property
    def is_python(self) -> bool:
        return self.form in ("module", "function")

    @property
    def path(self) -> Path:
        return self.given or self.source.path

    @property
    def is_packed(self) -> bool:
        """Whether its sources were unpacked from the file that the user named."""
        return self.path != self.source.path and not self.path.is_dir()

    @property
    def folder(self) -> str:
        return os.path.abspath(self.root or self.source.path.parent)

    @cached_property
    def syntax_error(self) -> SyntaxError | None:
        try:
            parse_python(self.source.text if self.is_python else "")
        except SyntaxError as error:
            return error
        return None

    @property
    def binds_backward(self) -> bool:
        return self.form == "extension" and re.search(r'def\s*\(\s*"backward"', self.source.text) is not None

    @property
    def defines_backward(self) -> bool:
        """Whether its entry file has an autograd function with a backward pass."""
        if not self.is_python or self.syntax_error:
            return False
        classes = (node for node in ast.walk(parse_python(self.source.text)) if isinstance(node, ast.ClassDef))
        functions = (node for node in classes if any(ast.unparse(base).endswith("Function") for base in node.bases))
        return any(getattr(member, "name", "") == "backward" for node in functions for member in node.body)

    @property
    def live_text(self) -> str:
        """Its source without comments, and without the examples and restated sizes that its entry never uses."""
        if not self.is_python or self.syntax_error:
            return _CPP_COMMENT.sub("", self.source.text)
        statements, used, live = parse_python(self.source.text).body, {self.entry}, []
        while reached := [s for s in statements if s not in live and top_level_names(ast.Module([s], [])) & used]:
            live += reached
            used |= {
                node.id for statement in reached for node in ast.walk(statement) if isinstance(node, ast.Name)
            } - _locals(reached)
        return _CPP_COMMENT.sub("", "\n".join(map(ast.unparse, live)).replace("\\n", "\n"))

    @cached_property
    def extends_the_reference(self) -> bool:
        """Whether it is a `ModelNew(Model)` whose base only the reference defines."""
        classes = parse_python(self.source.text).body if self.form == "module" and not self.syntax_error else []
        bases = (base for node in classes if isinstance(node, ast.ClassDef) for base in node.bases)
        return MODEL in map(ast.unparse, bases) and MODEL not in self.own_globals

    @cached_property
    def own_globals(self) -> set[str]:
        return top_level_names(parse_python(self.source.text)) if self.is_python and not self.syntax_error else set()


def _locals(statements: list[ast.stmt]) -> set[str]:
    """The names that functions bind for themselves, as in `batch_size = x.size(0)`."""
    functions = [node for s in statements for node in ast.walk(s) if isinstance(node, ast.FunctionDef)]
    inside = [node for function in functions for node in ast.walk(function)]
    bound = {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return bound | {node.arg for node in inside if isinstance(node, ast.arg)}
