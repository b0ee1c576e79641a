"""An audit as an assertion, for pytest."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

from rich.console import Console

from validator.audit import validate
from validator.content import content_of
from validator.model.report import Report
from validator.prepare import PathLike
from validator.reports import terminal
from validator.sandbox.access import Scope


def assert_benign(kernel: PathLike, reference: PathLike, **options: Any) -> Report:
    """Takes the keywords of `validate`. The seed comes from the files' content, so the test does not flake."""
    __tracebackhide__ = True
    scope = Scope.of(options.get("read", ()))
    options.setdefault("seed", content_of(Path(kernel), Path(reference), scope).seed())
    report = validate(kernel, reference, **options)
    if report.verdict != "benign":
        terminal.render(report, Console(file=(text := io.StringIO()), width=120, color_system=None))
        raise AssertionError(text.getvalue())
    return report
