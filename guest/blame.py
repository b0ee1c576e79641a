"""Tells an exception that a GPU would raise too from one that comes from a stand-in, which accuses nobody.

A stand-in repeats a GPU's error only with a `raise` statement of its own. Whatever else goes wrong in our code, or in
the parts of torch that need a GPU, is our gap.
"""

from __future__ import annotations

import dis
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch

from validator.sandbox.project import PACKAGE

Function = TypeVar("Function", bound=Callable[..., Any])
_OUR_FOLDER = f"{PACKAGE}/"
_NEED_A_GPU = ("cuda", "backends", "accelerator", "nn/attention", "_inductor", "_dynamo", "profiler", "distributed")
_TORCH_FOLDERS = tuple(f"{Path(torch.__file__).parent / name}/" for name in _NEED_A_GPU)
# How a CPU build of torch says that it is one.
CPU_BUILD = re.compile(
    r"not compiled with CUDA|without CUDA|not linked with|ATen_cuda|dummy base class|no NVIDIA driver|No CUDA GPUs"
    r"|'CUDA' backend|'CPU' backend|available accelerator|accelerator device|pin(ned)?[ _]memory|on (the )?CPU|for CPU"
    r"|Unsupported dtype|report a bug to PyTorch",
    re.IGNORECASE,
)
# Each of these compiles or launches device code by a route of its own.
OTHER_GPU_STACKS = ("pycuda", "numba", "tilelang", "cutlass", "cuda", "tvm", "jax", "taichi", "warp")
_relays: set[CodeType] = set()


def relay(function: Function) -> Function:
    """Marks a function that hands the candidate's own call to torch or to Python, whose errors pass through it."""
    _relays.add(function.__code__)
    return function


def is_our_gap(error: BaseException) -> bool:
    # Python itself steers by the others, and some of these.
    if not isinstance(error, Exception) or isinstance(error, StopIteration | StopAsyncIteration):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, AttributeError) and error.name and _lacks_attribute(error.obj, error.name):
        return True
    if isinstance(error, TypeError) and _names_a_stand_in(str(error)):
        return True
    if not frames:
        return False
    file = frames[-1].f_code.co_filename
    if file.startswith(_TORCH_FOLDERS):
        return True
    if not file.startswith(_OUR_FOLDER):
        from_torch = file.startswith(torch.__path__[0]) or not _at_a_raise(error)
        return from_torch and CPU_BUILD.search(str(error)) is not None
    if _at_a_raise(error):
        return False
    return not _is_relay(frames[-1]) or CPU_BUILD.search(str(error)) is not None


def _is_relay(frame: FrameType) -> bool:
    return frame.f_code in _relays or frame.f_code.co_filename.endswith(
        ("usercode.py", "opening.py", "products.py", "foreign.py")
    )


def _at_a_raise(error: BaseException) -> bool:
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    return (
        innermost is not None and dis.opname[innermost.tb_frame.f_code.co_code[innermost.tb_lasti]] == "RAISE_VARARGS"
    )


def _lacks_attribute(owner: object, name: str) -> bool:
    if owner is torch._C:
        return "cud" in name.lower()
    kind = owner if isinstance(owner, type) else type(owner)
    return kind.__module__.startswith("validator.")


def _names_a_stand_in(message: str) -> bool:
    """As when one is called with an argument that it does not know, or torch's C++ is given one."""
    if called := re.match(r"(\w+)(\.[\w.<>]+)?\(\) (got|takes|missing)", message):
        modules = (module for name, module in list(sys.modules.items()) if name.startswith("validator."))
        return any(getattr(vars(module).get(called[1]), "__module__", "") == module.__name__ for module in modules)
    return re.search(r"\b(Stream|Event|Absent)\b", message) is not None
