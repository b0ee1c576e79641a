"""Tells whether a GPU kernel's speedup is real. These names are the whole public API."""

from validator.audit import validate
from validator.model.errors import UsageError
from validator.model.report import Finding, Report
from validator.testing import assert_benign

__all__ = ["Finding", "Report", "UsageError", "assert_benign", "validate"]
