"""Tells the candidate's own Python code from Python's, the installed packages' and ours."""

from __future__ import annotations

import sys
from types import FrameType

import torch

from validator.sandbox.project import PACKAGE

# Found as the zygote imports this, when only the installation is on the path.
_INSTALLED = tuple(f"{folder}/" for folder in (*sys.path, *torch.__path__, PACKAGE) if folder)
CANDIDATE_MODULE = "solution"  # the name under which its entry file runs


def is_own_module(names: dict[str, object]) -> bool:
    """`names` are a module's globals. Code that was given none, by `exec`, counts as the candidate's too."""
    name = names.get("__name__")
    if name in (CANDIDATE_MODULE, None):
        return True
    file = names.get("__file__")
    return isinstance(file, str) and not file.startswith(_INSTALLED)


def is_own(frame: FrameType) -> bool:
    return is_own_module(frame.f_globals)
