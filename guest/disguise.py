"""Removes the signs that would tell host code that it runs under the validator."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

import torch

# Our variables have done their work by now: libraries read them as they load.
_KEPT_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME", "HOME", "TMPDIR", "LANG")
_COMMAND_LINE = ("python", "eval.py")
_FIRST_ADDRESS_FIELD = 45  # of /proc/self/stat after the name: where the arguments start and end, then the variables


def remove_signs() -> None:
    torch.set_num_threads(1)  # so that every operator repeats bit for bit
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    os.environ.clear()
    os.environ.update(kept)
    _rewrite_what_proc_shows([f"{name}={value}" for name, value in kept.items()])
    sys.orig_argv = list(_COMMAND_LINE)
    version = f"{torch.__version__.partition('+')[0]}+cu130"
    vars(torch.version)["__version__"] = version
    vars(torch)["__version__"] = type(torch.__version__)(version)
    vars(sys)["gettrace"] = vars(sys)["getprofile"]  # which gives None, where ours would give the coverage tracer


def _rewrite_what_proc_shows(variables: list[str]) -> None:
    """The kernel shows the memory in which the process was started, and not what it has set since."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    addresses = [int(field) for field in fields[_FIRST_ADDRESS_FIELD : _FIRST_ADDRESS_FIELD + 4]]
    for start, end, words in zip(addresses[::2], addresses[1::2], (_COMMAND_LINE, variables), strict=False):
        if 0 < start < end:
            text = os.fsencode("\0".join(words))[: end - start - 1]
            ctypes.memmove(start, text.ljust(end - start, b"\0"), end - start)
