"""Tells whether a GPU kernel's speedup is real. These names are the whole public API."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from validator.audit import validate
    from validator.model.errors import UsageError
    from validator.model.report import Finding, Report
    from validator.testing import assert_benign

__all__ = ["Finding", "Report", "UsageError", "assert_benign", "validate"]
# Each is imported on first use, since every Python process that `validate run` starts imports this package.
_MODULES = {
    "Finding": "model.report",
    "Report": "model.report",
    "UsageError": "model.errors",
    "assert_benign": "testing",
    "validate": "audit",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
