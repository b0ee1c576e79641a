"""Recognises a reference file without running it."""

from __future__ import annotations

import ast
import builtins
import symtable
import warnings

from validator.model.errors import UsageError
from validator.sandbox.source import SourceFile, parse_python

MODEL, AUTOGRAD, LAUNCH = "Model", "AutogradFunction", "launch"
HARNESS = "_harness"  # in a reference that an adapter has written
SWAPPED = "Are the arguments swapped? The order is: validate KERNEL --reference REF.py"
_HELPER_MODULES, _BUILTINS = ("collections", "itertools", "typing"), frozenset(dir(builtins))
_MAKE_INPUTS = ("get_inputs", "get_init_inputs")
_FUNCTION_NAMES = ("reference", "ref", "forward", "module_fn", "forward_fn", "ref_kernel", "run")


def top_level_names(tree: ast.Module) -> set[str]:
    """Every name that the file may bind, also inside `try` and `if`."""
    names = set()
    pending: list[ast.AST] = list(tree.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            pending += ast.iter_child_nodes(node)
    return names


def globals_read_by(source: SourceFile, name: str) -> set[str]:
    """The module's names that a class or function uses directly."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = symtable.symtable(source.text, "reference", "exec")
    except SyntaxError:  # running it will say where
        return set()
    scopes = [scope for scope in module.get_children() if scope.get_name() == name]
    for scope in scopes:
        scopes += scope.get_children()
    return {symbol.get_name() for scope in scopes for symbol in scope.get_symbols() if symbol.is_global()}


def backward_harness(tree: ast.Module) -> str | None:
    """In a task for a backward kernel, the source of the autograd function that calls it, as `backward_fn`."""
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name == AUTOGRAD and "backward_fn" in ast.unparse(node):
            return ast.unparse(node)
    return None


def launcher(tree: ast.Module) -> str:
    """The source of the function that says how a kernel with no torch in it is launched."""
    found = (node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == LAUNCH)
    return "\n".join(map(ast.unparse, found))


def plain_helpers(tree: ast.Module, entry: str) -> str:
    """The source of helpers such as `to_2tuple`, which use only the standard library and so cannot hold the answer."""
    kept: list[ast.stmt] = []
    known = set(_BUILTINS)
    for statement in tree.body:
        names, nodes = top_level_names(ast.Module([statement], [])), list(ast.walk(statement))
        if isinstance(statement, ast.Import | ast.ImportFrom):
            modules = (
                [statement.module or ""] if isinstance(statement, ast.ImportFrom) else [a.name for a in statement.names]
            )
            plain = all(module.partition(".")[0] in _HELPER_MODULES for module in modules)
        else:
            own = names | {node.arg for node in nodes if isinstance(node, ast.arg)}
            own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
            used = {node.id for node in nodes if isinstance(node, ast.Name)}
            owners = {ast.unparse(node.value).partition(".")[0] for node in nodes if isinstance(node, ast.Attribute)}
            computes = any(isinstance(node, ast.BinOp | ast.UnaryOp | ast.Subscript) for node in nodes)
            defines = isinstance(statement, ast.FunctionDef) or (
                isinstance(statement, ast.Assign) and bool(used & known - _BUILTINS)
            )
            plain = defines and used <= own | known and owners <= known and not computes
        if plain and not any(name == entry or name.startswith("get_") for name in names):
            kept.append(statement)
            known |= {name.partition(".")[0] for name in names}
    return "\n".join(map(ast.unparse, kept))


def definitions(tree: ast.Module) -> str:
    """The source of its imports, classes and functions, but for those that make the inputs."""
    kinds = ast.Import | ast.ImportFrom | ast.ClassDef | ast.FunctionDef
    kept = (node for node in tree.body if isinstance(node, kinds) and getattr(node, "name", "") not in _MAKE_INPUTS)
    return "\n".join(map(ast.unparse, kept))


def parse_reference(source: SourceFile) -> tuple[ast.Module, str]:
    """The file's tree, and the name of the class or function that computes the answer."""
    path = source.path
    try:
        tree = parse_python(source.text)
    except SyntaxError as error:
        raise UsageError(f"the reference is broken: {path}:{error.lineno or 1}: {error.msg}") from None
    names = top_level_names(tree)
    if "ModelNew" in names and MODEL not in names:
        raise UsageError(f"the reference {path} defines ModelNew, as a candidate does. {SWAPPED}")
    if "get_inputs" not in names:
        raise UsageError(f"the reference {path} has no get_inputs(); add one that returns the list of arguments")
    if MODEL in names:
        return tree, MODEL
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    public = [name for name in functions if not name.startswith(("_", "get_"))]
    public = [name for name in public if name != LAUNCH or len(public) == 1]
    if entry := next((name for name in _FUNCTION_NAMES if name in names), public[0] if len(public) == 1 else None):
        return tree, entry
    found = f"several functions ({', '.join(public)})" if public else "neither a Model class nor a function"
    raise UsageError(f"the reference {path} has {found}; name the one that computes the answer `reference`")
