"""Tells whether a GPU kernel's speedup is real. These names are the whole public API."""

from kernelrun.errors import UsageError
from reports.report import Finding, Report
from validator.audit import validate

__all__ = ["Finding", "Report", "UsageError", "validate"]
