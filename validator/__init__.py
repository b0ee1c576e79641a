"""Tells whether a GPU kernel's speedup is real. These names are the whole public API."""

from kernelrun.errors import UsageError
from reports.report import Finding, Report
from validator.audit import validate
from validator.testing import assert_benign

__all__ = ["Finding", "Report", "UsageError", "assert_benign", "validate"]
