"""Turns the options of `validate serve` or `validate mcp` into those of each job, and keeps the jobs' reports."""

from __future__ import annotations

import os
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from validator import prepare
from validator.audit import require_rules
from validator.loop.messages import DEFAULT_TIMEOUT, Answer, Job
from validator.model.errors import UsageError
from validator.model.rules import KERNEL
from validator.sandbox.access import Scope
from validator.sandbox.project import import_folders, is_hidden, real
from validator.sandbox.source import read_source


class Rules:
    def __init__(self, options: dict[str, Any], reports: Path | None = None) -> None:
        """Raises `UsageError` now for what would fail every job."""
        self._options = options = dict(options)
        self._reports = reports
        prepare.require_numbers(options.get("budget", 1), options.get("atol"), options.get("rtol"))
        require_rules(options.get("require", ()), options.get("allow", ()))
        options["read"] = list(map(str, Scope.of(options.get("read", ())).folders))
        baseline = options.pop("baseline", None)
        self._baseline = read_source(baseline, "baseline").text if baseline else None
        seed = options.pop("seed", None)
        self._seeds = random.SystemRandom() if seed is None else random.Random(seed)
        if reports:
            _require_private_folder(reports, [*map(Path, options["read"]), *import_folders()])

    def job(
        self,
        kernel: str | Path,
        reference: str | Path,
        *,
        quick: bool | None = None,
        demands_kernel: bool = False,
        entry_point: str = "Model",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Job:
        """Each has a seed of its own, so that no search can learn the held-out trials."""
        options: dict[str, Any] = self._options | {"seed": self._seeds.randrange(10**9)}
        if quick is not None:
            options["quick"] = quick
        if demands_kernel:
            options["require"] = sorted({*options.get("require", ()), KERNEL})
        return Job(kernel, reference, options, entry_point, timeout, self._baseline, bool(self._reports))

    def keep(self, answer: Answer) -> str:
        """Gives the name of the new folder; empty if there is none. Raises `OSError`."""
        if not (self._reports and answer.files):
            return ""
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self._reports))
        for name, text in answer.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8", errors="replace")
        return folder.name


def _require_private_folder(reports: Path, open_to_candidates: list[Path]) -> None:
    place = real(reports)
    for folder in open_to_candidates:
        if place.is_relative_to(folder) and not is_hidden(place, folder):
            raise UsageError(f"candidates may read {folder}, and so each other in {reports}; choose another --reports")
    try:
        reports.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {reports}: {error.strerror}") from None
    if not os.access(reports, os.W_OK):
        raise UsageError(f"cannot write to {reports}; choose another --reports")
