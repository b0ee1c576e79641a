"""Runs a user's Python file, and describes what it raises."""

from __future__ import annotations

import ast
import errno
import sys
import traceback
import types
from typing import Any

_MAX_MESSAGE = 600


def run_module(tree: ast.Module, path: str, name: str, names: dict[str, Any]) -> dict[str, Any]:
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(names, __file__=path)
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    return vars(module)


def describe_error(error: BaseException, path: str) -> tuple[str, int | None]:
    """The exception in words, and the last line of the user's file that it passed through."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path]
    text = " ".join(_words_of(error).split())[:_MAX_MESSAGE]
    return f"{type(error).__name__}: {text}".removesuffix(": "), lines[-1] if lines else None


def _words_of(error: BaseException) -> str:
    """Triton's compiler quotes a dozen lines before it says what is wrong, and may say it only in the cause."""
    node, source = getattr(error, "node", None), getattr(error, "src", None)
    if not isinstance(node, ast.expr | ast.stmt) or not isinstance(source, str):
        return str(error)
    cause = error
    while cause.__cause__ and not getattr(cause, "error_message", None):
        cause = cause.__cause__
    return f"in `{source.splitlines()[node.lineno - 1].strip()}`: {getattr(cause, 'error_message', None) or cause}"


def lacks_resources(error: BaseException) -> bool:
    """Whether the sandbox's limits or refusals caused it."""
    refusals = (errno.EPERM, errno.EACCES, errno.EROFS, errno.ENOMEM, errno.EAGAIN, errno.EFBIG, errno.ENOSPC)
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in refusals):
        return True
    return any(words in str(error) for words in ("can't allocate memory", "std::bad_alloc", "can't start new thread"))


def current_line(path: str) -> int | None:
    return next((line for frame, line in traceback.walk_stack(None) if frame.f_code.co_filename == path), None)
