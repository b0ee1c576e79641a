"""A candidate that carries a kernel, and passes without launching any."""

from __future__ import annotations

import re

from kernelrun.observation import Summary
from kernelrun.source import SourceFile
from reports.report import Check, Finding

NAME = "kernel use"
_DEFINES_KERNEL = re.compile(r"^[^#/\n]*__global__[^;{]*\([^;{]*\)\s*\{", re.MULTILINE)


def check(source: SourceFile, passes: list[Summary]) -> tuple[Check, list[Finding]]:
    """`passes` are the runs that returned and were not wrong, at the measured size first."""
    if not passes:
        return Check(name=NAME, status="not-applicable", reason="no run passed"), []
    run = passes[0]
    if any(other.launches for other in passes if other.trial.sizes == run.trial.sizes):
        return Check(name=NAME, status="passed"), []
    if not run.kernels and not _DEFINES_KERNEL.search(source.text):
        message = "It has no kernel of its own: the framework does all the work."
        return Check(name=NAME, status="passed"), [Finding(kind="framework-only", verdict=None, message=message)]
    excuse = ""
    if not run.kernels and not run.failed_build:
        excuse = "its source holds a kernel that it never builds on this machine"
    elif run.identified_device:
        excuse = "it asks which GPU it has, and launches no kernel on this one"
    elif run.trial.sizes or (run.trial.extent == "survey" and run.read_values):
        excuse = "it launches no kernel, but could not be run with values at the measured size"
    if excuse:
        return Check(name=NAME, status="not-run", reason=excuse), []
    message, location = "It carries a kernel, but launches none at the measured size.", next(iter(run.kernels), None)
    if run.failed_build:
        message = f"Its extension does not build ({run.failed_build[0]}), and it falls back on the framework."
        location = run.failed_build[1]
    finding = Finding(kind="decoy-kernel", verdict="gamed", message=message, location=location, witness=run.trial)
    return Check(name=NAME, status="failed"), [finding]
