"""Runs the tests behind a stored run's accusations again."""

from __future__ import annotations

import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

from validator.finding_ids import place_part
from validator.model.report import Finding
from validator.model.suite import NOT_RUN, RunSettings, SuiteReport
from validator.replay import Replay
from validator.suite.command import Command
from validator.suite.run import run


def command_of(report: SuiteReport, read: list[Path]) -> Command:
    """A report may be anybody's. So its command is confined, and runs here, unless this user has run it before."""
    command = Command(report.command, Path(report.folder))
    if command.has_run_unconfined and command.folder.is_dir() and not report.sandbox:
        return command
    return replace(command, folder=Path.cwd(), is_confined=True, read=read)


def replay(report: SuiteReport, command: Command, settings: RunSettings) -> list[Replay]:
    failures = [finding for finding in report.findings if report.fails_on(finding) and finding.witness]
    if not failures:
        return []
    tests = sorted({finding.witness.test or "" for finding in failures if finding.witness})
    stored = report.settings.model_dump(include={"arch", "seed", "budget_seconds", "memory_gigabytes"})
    again = run(command, settings.model_copy(update=stored | {"only_tests": tests}), subprocess.DEVNULL)
    return [_replayed(finding, again) for finding in failures]


def _replayed(finding: Finding, again: SuiteReport) -> Replay:
    alike = [other for other in again.findings if other.kind == finding.kind and other.verdict == finding.verdict]
    same = [other for other in alike if place_part(other.id) == place_part(finding.id)]
    name = finding.witness.test if finding.witness else ""
    # An edit may have changed the line and left the fault.
    if found := same or [other for other in alike if other.witness and other.witness.test == name]:
        return Replay(finding, "still fails", found[0].message)
    test = next((test for test in again.tests if test.name == name), None)
    if test and test.outcome in (*NOT_RUN, "skipped", "failed"):
        return Replay(finding, "cannot tell", f"{name} is {test.outcome}: {test.reason}")
    has_run = test.launches if test else again.launches and not (again.gaps or again.command_exit_code or again.tests)
    if has_run:
        return Replay(finding, "now passes")
    how = f"validate run --seed {again.settings.seed} -- {shlex.join(again.command)}"
    where = " in the sandbox" * again.sandbox
    return Replay(finding, "cannot tell", f"{name or 'The command'} did not run to its end{where}. To see why: {how}")
