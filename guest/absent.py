"""A package that a candidate imports inside `try`, and that this machine lacks or this version does not run."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import torch

from validator.device.plain import leaves
from validator.sandbox.source import parse_python


def is_guarded(frame: FrameType) -> bool:
    """Whether the line that a frame is at lies in a `try` with a handler."""
    code = frame.f_code
    # A library has thousands of imports, and most of its modules handle no exception at their top level.
    return bool(code.co_exceptiontable) and any(frame.f_lineno in lines for lines in _guarded_lines(code.co_filename))


@functools.cache
def _guarded_lines(file: str) -> list[range]:
    try:
        tree = parse_python("".join(linecache.getlines(file)))
    except SyntaxError:
        return []
    guards = (node.body for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers)
    return [range(body[0].lineno, (body[-1].end_lineno or 0) + 1) for body in guards]


class Absent:
    """The package, and whatever is taken from it. The import succeeds, so that no fallback is taken for our sake."""

    def __init__(self, used: Callable[[], NoReturn], is_loading: Callable[[], bool]) -> None:
        """`used` ends the trial. While the candidate loads, it may define kernels with the package."""
        vars(self).update(_used=used, _is_loading=is_loading)

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Absent:
        on_data = any(isinstance(leaf, torch.Tensor | torch.nn.Module) for leaf in leaves([args, kwargs]))
        if on_data or not vars(self)["_is_loading"]():
            vars(self)["_used"]()
        return self

    def __getitem__(self, key: object) -> Absent:
        return self()

    def _needs_the_real_one(self, *others: object) -> Any:
        vars(self)["_used"]()

    __bool__ = __iter__ = __int__ = __index__ = __float__ = __str__ = __contains__ = _needs_the_real_one
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __enter__ = __exit__ = __mro_entries__ = _needs_the_real_one
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _needs_the_real_one
    __hash__ = object.__hash__
