"""Prepares a Python process of the suite. Nothing heavy is loaded until it imports torch or Triton."""

from __future__ import annotations

import importlib
import os
from typing import Any

from validator.guest.imports import after_import

FOLDER_VARIABLE = "KERNEL_VALIDATOR_RUN"  # which holds the settings, and gets each process's record
SETTINGS_FILE = "settings.json"


def begin() -> None:
    if FOLDER_VARIABLE in os.environ:
        after_import("torch", lambda: _gpu().install())
        after_import("triton", lambda: _gpu().install_driver("triton"))


def _gpu() -> Any:
    importlib.import_module("torch")
    return importlib.import_module("validator.suite.gpu")
