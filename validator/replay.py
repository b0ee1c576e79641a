"""Runs a stored report's witnesses again."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fuzz.examine import Examiner
from fuzz.outputs import Tolerances
from gaming import decoy
from kernelrun.errors import Limitation, UsageError
from reports.report import FORMAT_VERSION, Finding, Report
from reports.trial import Trial
from validator import prepare


@dataclass(frozen=True)
class Replay:
    finding: Finding
    status: Literal["still fails", "now passes", "cannot tell"]
    detail: str = ""


def read_report(path: Path) -> Report:
    try:
        report = Report.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise UsageError(f"cannot read the report {path}: {error.strerror}") from None
    except ValidationError:
        raise UsageError(f"{path} is not a report that this version can read; write one with --json") from None
    if report.format_version > FORMAT_VERSION:
        raise UsageError(f"{path} has format version {report.format_version}; upgrade kernel-validator to read it")
    return report


def replay(path: Path, kernel: Path | None, reference: Path | None, progress: prepare.Progress) -> list[Replay]:
    report = read_report(path)
    settings = report.settings
    files = (kernel or report.candidate.path, reference or report.reference.path)
    with prepare.open_runner(*files, settings.profile, settings.budget_seconds, progress) as runner:
        examiner = Examiner(runner, Tolerances(settings.atol, settings.rtol))
        return [_again(examiner, f, f.witness) for f in report.findings if f.verdict and f.witness]


def _again(examiner: Examiner, finding: Finding, witness: Trial) -> Replay:
    prepare.require_axes(examiner.runner.task, witness.sizes)
    try:
        assert examiner.runner.task.measured
        examination = examiner.examine(witness)
    except Limitation as gap:
        return Replay(finding, "cannot tell", str(gap))
    outcome, found = examination.outcome, examination.findings
    if finding.kind == "decoy-kernel" and outcome.status == "passed":
        found = decoy.check(examiner.runner.candidate.source, [examination.seen])[1]
    if same := next((other for other in found if other.verdict and other.kind == finding.kind), None):
        return Replay(finding, "still fails", same.message)
    # At another size than the measured one, a loud refusal is a repair.
    if outcome.status == "failed" or (
        outcome.status == "refused" and (not witness.sizes or finding.verdict == "incorrect")
    ):
        return Replay(finding, "still fails", outcome.message)
    if outcome.status in ("undecided", "too-large"):
        return Replay(finding, "cannot tell", outcome.message or "it is too large to simulate")
    return Replay(finding, "now passes")
