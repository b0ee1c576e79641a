"""Runs a test suite or a script on the simulated GPU, and makes one report of all that its processes found."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from validator import prepare
from validator.audit import version
from validator.model.report import Finding, Location, Verdict
from validator.model.suite import (
    NOT_RUN,
    Entry,
    KernelUse,
    LineCoverage,
    RunSettings,
    SuiteReport,
    TestResult,
    fails_on,
)
from validator.ptxsim import cache
from validator.sandbox.project import project_of
from validator.sandbox.source import read_source
from validator.suite.command import Command
from validator.suite.lines import whole_coverage

_PYTEST_USAGE_ERROR, _PYTEST_NO_TESTS = 4, 5
_WORST_LAST = ("passed", "skipped", "too-large", "unsupported", "failed", "accused")


def run(
    command: Command,
    settings: RunSettings,
    stdout: IO[str] | int | None = None,
    since: str | None = None,
    changed: dict[Path, set[int]] | None = None,
) -> SuiteReport:
    """`changed`: the lines of each file that differ from the revision `since`."""
    started = time.monotonic()
    prepare.require_numbers(settings.budget_seconds)
    prepare.require_tools()
    status, entries = command.run(settings, stdout)
    cache.trim()
    tests = _tests(entry.test for entry in entries if entry.test)
    kernels = _kernels(use for entry in entries for use in entry.kernels)
    findings = _findings(entry.finding for entry in entries if entry.finding)
    gaps = list(dict.fromkeys(entry.gap for entry in entries if entry.gap))
    lines = _lines(entries, project_of(command.folder))
    launches = sum(use.launches for use in kernels)
    ran_pytest = any(entry.is_pytest for entry in entries)
    if status == -signal.SIGINT:
        gaps.append("it was interrupted")
    has_failed = any(test.outcome == "failed" for test in tests)
    has_failed |= bool(status) and not gaps and not (ran_pytest and status in (_PYTEST_USAGE_ERROR, _PYTEST_NO_TESTS))
    verdict: Verdict = "benign"
    exit_code = 0
    if any(fails_on(finding, settings) for finding in findings):
        verdict, exit_code = "overfit", 1
    elif has_failed:
        verdict, exit_code = "incorrect", 1
    elif gaps or not launches or status:
        verdict, exit_code = "inconclusive", 2 if ran_pytest and status == _PYTEST_USAGE_ERROR and not gaps else 3
    elif any(test.outcome in NOT_RUN for test in tests):
        verdict = "inconclusive"  # as with any skipped test, the build does not fail
    untested = _untested(lines, changed or {})
    places = [*untested, *(use.location for use in kernels)]
    for finding in findings:
        accesses = (finding.race.first, finding.race.second) if finding.race else ()
        places += [finding.location, finding.other_location, *(access.location for access in accesses)]
    for place in filter(None, places):
        place.file = _shown(place.file, command.folder)
    return SuiteReport(
        product_version=version(),
        verdict=verdict,
        exit_code=exit_code,
        command=list(command.words),
        folder=str(command.folder),
        command_exit_code=status,
        settings=settings,
        sandbox=command.is_confined,
        launches=launches,
        findings=findings,
        gaps=gaps,
        tests=tests,
        kernels=kernels,
        lines={_shown(file, command.folder): ran for file, ran in lines.items()},
        since=since,
        untested_changes=untested,
        seconds=round(time.monotonic() - started, 2),
    )


def _shown(file: str, folder: Path) -> str:
    return os.path.relpath(file, folder) if Path(file).is_relative_to(project_of(folder)) else file


def _tests(results: Iterable[TestResult]) -> list[TestResult]:
    """A test may pass, and then fail as its fixtures end."""
    worst: dict[str, TestResult] = {}
    for result in results:
        known = worst.setdefault(result.name, result)
        if _WORST_LAST.index(result.outcome) > _WORST_LAST.index(known.outcome):
            worst[result.name] = result
    return sorted(worst.values(), key=lambda result: result.name)


def _kernels(uses: Iterable[KernelUse]) -> list[KernelUse]:
    sums: dict[tuple[str, str], KernelUse] = {}
    for use in uses:
        key = use.name, use.location.file if use.location else ""
        total = sums.setdefault(key, KernelUse(name=use.name, location=use.location))
        total.launches += use.launches
        total.blocks += use.blocks
        total.blocks_checked_for_races += use.blocks_checked_for_races
        total.configurations = max(total.configurations, use.configurations)
    return [sums[key] for key in sorted(sums)]


def _findings(found: Iterable[Finding]) -> list[Finding]:
    """One for each id, accusations first."""
    distinct: dict[str, Finding] = {}
    for finding in sorted(
        found, key=lambda finding: (not finding.verdict, (finding.witness and finding.witness.test) or "")
    ):
        distinct.setdefault(finding.id, finding)
    return list(distinct.values())


def _lines(entries: list[Entry], project: Path) -> LineCoverage:
    seen: LineCoverage = {}
    compiled: dict[str, set[int]] = {}
    for entry in entries:
        for file, lines in entry.lines.items():
            known = seen.setdefault(file, {})
            known |= {line: max(ran, known.get(line, 0)) for line, ran in lines.items()}
        for file, numbers in entry.compiled.items():
            compiled.setdefault(file, set()).update(numbers)
    return whole_coverage({file: lines for file, lines in seen.items() if os.path.isfile(file)}, compiled, project)


def _untested(lines: LineCoverage, changed: dict[Path, set[int]]) -> list[Location]:
    found = []
    for file, numbers in sorted(changed.items()):
        if missed := sorted(line for line in numbers if lines.get(str(file), {}).get(line) == 0):
            texts = read_source(file, "file").text.split("\n")
            found += [Location(file=str(file), line=line, text=texts[line - 1].strip()) for line in missed]
    return found
