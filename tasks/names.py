"""Finds the file behind a name such as `pkg.mod:fn`, and the tests that call it. It runs none of the user's code."""

from __future__ import annotations

import ast
import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from validator.model.errors import UsageError
from validator.model.package import DOTTED
from validator.sandbox.project import source_files
from validator.sandbox.source import parse_python
from validator.tasks.dependencies import python_text

_MOST_HOPS = 8  # from one module that imports a name to the next


def is_dotted(name: object) -> bool:
    return isinstance(name, str | Path) and re.match(DOTTED, str(name)) is not None and not os.path.exists(name)


@functools.lru_cache(4096)
def _parsed(file: Path, *version: object) -> ast.Module:
    try:
        return parse_python(python_text(file))
    except (SyntaxError, RecursionError):
        return ast.Module([], [])


def tree_of(file: Path) -> ast.Module:
    """Empty for a file that does not parse."""
    try:
        status = file.stat()
    except OSError:
        return ast.Module([], [])
    return _parsed(file, os.getcwd(), status.st_mtime_ns, status.st_size)


def module_file(module: str, roots: Sequence[Path]) -> Path | None:
    places = (root.joinpath(*module.split(".")) for root in roots)
    files = (file for place in places for file in (place / "__init__.py", place.with_suffix(".py")))
    return next((file for file in files if file.is_file()), None)


def module_name(file: Path, roots: Sequence[Path]) -> str:
    """From the deepest root above it. A file below none is taken to lie on the path."""
    file = Path(os.path.abspath(file))
    above = [root for root in map(Path, map(os.path.abspath, roots)) if file.is_relative_to(root)]
    parts = file.relative_to(max(above, key=lambda root: len(root.parts), default=file.parent)).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def imports_of(file: Path, module: str) -> dict[str, str]:
    """What each name that a module imports stands for: `pkg.mod:name`, or `pkg.mod` for a module."""
    return _imports(tree_of(file), module if file.name == "__init__.py" else module.rpartition(".")[0])


@functools.lru_cache(4096)
def _imports(tree: ast.Module, own_package: str) -> dict[str, str]:
    package = own_package.split(".") if own_package else []
    found: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            source = ".".join([*base, *filter(None, [node.module])])
            found |= {alias.asname or alias.name: f"{source}:{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                found[alias.asname or top] = alias.name if alias.asname else top
    return found


@dataclass(frozen=True)
class Definition:
    file: Path
    name: str  # with the module that defines it, as `pkg.mod:Class.apply`

    @property
    def node(self) -> ast.FunctionDef | ast.ClassDef | None:
        return _defined(self.file).get(self.name.partition(":")[2].partition(".")[0])


def _defined(file: Path) -> dict[str, ast.FunctionDef | ast.ClassDef]:
    return {node.name: node for node in tree_of(file).body if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def definition_of(name: str, roots: Sequence[Path]) -> Definition | None:
    """Follows packages that only import it from their modules. None if no root holds its module."""
    module, _, attributes = name.partition(":")
    found = None
    for _ in range(_MOST_HOPS):
        if (file := module_file(module, roots)) is None or not attributes:
            break
        found = Definition(file, f"{module}:{attributes}")
        first, _, rest = attributes.partition(".")
        if first in _defined(file):
            break
        if module_file(f"{module}.{first}", roots) and rest:
            module, attributes = f"{module}.{first}", rest
        elif imported := imports_of(file, module).get(first):
            source, _, inner = imported.partition(":")
            if (source, inner) == (module, first):
                break
            module, attributes = source, ".".join(filter(None, [inner, rest]))
        else:
            break
    return found


def require_definition(name: str, roots: Sequence[Path]) -> Definition:
    if (found := definition_of(name, roots)) is None:
        searched = ", ".join(os.path.relpath(root) for root in roots)
        module = name.partition(":")[0]
        raise UsageError(f"there is no module {module} in {searched}; correct {name}, or list its folder under `roots`")
    return found


@dataclass(frozen=True)
class Test:
    __test__ = False  # for pytest

    file: Path
    name: str  # `test_x` or `TestX::test_x`
    node: ast.FunctionDef

    def calls(self, roots: Sequence[Path]) -> dict[Definition, ast.Call]:
        """The project's functions and classes that it calls, in order, each with its first call."""
        module = module_name(self.file, roots)
        imports = imports_of(self.file, module)
        found: dict[Definition, ast.Call] = {}
        calls = (node for node in ast.walk(self.node) if isinstance(node, ast.Call))
        for call in sorted(calls, key=lambda node: (node.lineno, node.col_offset)):
            first, _, rest = ast.unparse(call.func).partition(".")
            is_known = first in imports or first in _defined(self.file)
            if is_known and re.match(DOTTED, name := f"{module}:{first}{rest and '.'}{rest}"):
                definition = definition_of(name, [*roots, self.file.parent])
                if definition and definition.node:
                    found.setdefault(definition, call)
        return found

    def calls_of_torch(self) -> dict[str, ast.Call]:
        """By names such as `torch.nn:LayerNorm`, each with its first call."""
        imports = imports_of(self.file, "")
        found: dict[str, ast.Call] = {}
        for call in (node for node in ast.walk(self.node) if isinstance(node, ast.Call)):
            first, *rest = ast.unparse(call.func).split(".")
            module, _, last = ".".join([imports.get(first, "").replace(":", "."), *rest]).rpartition(".")
            if is_torchs(module) and re.match(DOTTED, name := f"{module}:{last}"):
                found.setdefault(name, call)
        return found


def test_files(folder: Path) -> list[Path]:
    files = source_files(folder, (".py",))
    return [file for file in files if file.name.startswith("test_") or file.name.endswith("_test.py")]


def tests_in(file: Path) -> Iterator[Test]:
    for node in tree_of(file).body:
        members = node.body if isinstance(node, ast.ClassDef) else [node]
        prefix = f"{node.name}::" if isinstance(node, ast.ClassDef) else ""
        for member in members:
            if isinstance(member, ast.FunctionDef) and member.name.startswith("test"):
                yield Test(file, prefix + member.name, member)


def is_torchs(name: str) -> bool:
    return re.split(r"[.:]", name)[0] == "torch"


def test_that_calls(reference: Definition | str, entry: Definition | None, roots: Sequence[Path]) -> Test | None:
    """One that calls both, if there is any; else one that calls the reference, which may be a name of torch's."""
    name, first = (reference, []) if isinstance(reference, str) else (reference.name, [reference.file])
    wanted = [name.partition(":")[2], *([entry.name.partition(":")[2]] if entry else [])]
    files = dict.fromkeys([*first, *(file for root in roots for file in test_files(root))])
    tests = [test for file in files if wanted[0].partition(".")[0] in python_text(file) for test in tests_in(file)]
    called = [
        (test, [name.partition(":")[2] for name in (*(x.name for x in test.calls(roots)), *test.calls_of_torch())])
        for test in tests
    ]
    both = (test for test, names in called if set(wanted) <= set(names))
    return next(both, None) or next((test for test, names in called if wanted[0] in names), None)
