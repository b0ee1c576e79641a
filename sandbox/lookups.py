"""The places where Python code looks for a file other than by an import statement."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from validator.sandbox.source import parse_python

_BY_NAME = {"open", "import_module", "__import__", "run_module", "run_path", "SourceFileLoader", "get_data"}
_BY_NAME |= {"spec_from_file_location", "read_text", "read_bytes", "load_file", "loadtxt", "fromfile", "exec", "eval"}
_OWNERS_OF_LOAD = ("", "cpp_extension", "torch", "np", "numpy")  # and not Triton's `tl`
_BY_LISTING = {"exists", "isfile", "is_file", "isdir", "is_dir", "find_spec", "iter_modules", "walk_packages"}
_BY_LISTING |= {"glob", "iglob", "rglob", "listdir", "scandir", "iterdir", "walk"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True)
class Lookup:
    line: int
    lists: bool  # it asks which files there are, and opens none
    in_function: bool  # so importing its module need not run it
    has_parameters: bool  # of that function, so another call may look for another file


def lookups_in(text: str) -> list[Lookup]:
    try:
        tree = parse_python(text)
        aliases = {node.asname: node.name for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
        return list(_lookups(tree, None, aliases))
    except (SyntaxError, RecursionError):  # then it never runs
        return []


def _lookups(node: ast.AST, function: _Function | None, aliases: dict[str, str]) -> Iterator[Lookup]:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        owner, name = _named(node.func, aliases)
        if name in _BY_LISTING or _opens_a_file(node, owner, name):
            parameters = [part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)] if function else []
            yield Lookup(node.lineno, name in _BY_LISTING, function is not None, bool(set(parameters) - {"self"}))
        if isinstance(node.func, ast.Name | ast.Attribute):
            children[:1] = ast.iter_child_nodes(node.func)
    elif isinstance(node, ast.Name | ast.Attribute | ast.Constant) and _named(node, aliases)[1] in _BY_NAME:
        # The function is stored or passed on, so it may be called from anywhere.
        yield Lookup(node.lineno, lists=False, in_function=True, has_parameters=True)
    for child in children:
        yield from _lookups(child, node if isinstance(node, _Function) else function, aliases)


def _named(node: ast.expr, aliases: dict[str, str]) -> tuple[str, str]:
    """The last two parts of a function's name, as it was before any `import ... as`."""
    if isinstance(node, ast.Attribute):
        return _named(node.value, aliases)[1] or "an expression", node.attr
    if isinstance(node, ast.Constant):  # as `getattr` takes it; a plain word such as "eval" is mostly just a word
        return "", node.value if isinstance(node.value, str) and "_" in node.value else ""
    name = getattr(node, "id", "")
    return "", aliases.get(name, name).rpartition(".")[2]


def _opens_a_file(call: ast.Call, owner: str, name: str) -> bool:
    if name == "load_inline":
        return any(keyword.arg == "extra_include_paths" for keyword in call.keywords)
    if name == "eval" and owner:  # a module's evaluation mode
        return False
    return name in _BY_NAME or (name == "load" and owner in _OWNERS_OF_LOAD)
