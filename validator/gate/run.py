"""Runs one of the gate's audits, and applies the policy to its findings."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from kernelrun.errors import UsageError
from reports.report import EXIT_CODES, Finding, Report, Source
from reports.results import Level, Problem, Result, gap_of, problem_of
from validator.audit import validate
from validator.content import content_of
from validator.gate.plan import Job
from validator.prepare import Progress
from validator.replay import read_report, replay
from validator.verdict import ranked, verdict

_NO_SLOWER = 0.95  # of the earlier version's modelled speed


def file_name(kernel: str) -> str:
    """One that no other kernel's path gives."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", kernel).strip("-.")[-80:]
    return f"{readable}-{hashlib.sha256(ascii(kernel).encode()).hexdigest()[:6]}"


def run(job: Job, witnesses: list[Path], progress: Progress) -> Result:
    result = Result(str(job.kernel), remarks=list(job.remarks))
    try:
        seed = content_of(job.kernel, job.reference).seed()
        regressions = list(_regressions(job, witnesses, result, progress))
        report = validate(
            job.kernel, job.reference, baseline=job.baseline, seed=seed, progress=progress, **job.options.for_an_audit()
        )
    except UsageError as error:
        message = str(error).replace(str(job.reference), str(job.shown_reference))
        result.problems.append(Problem("usage-error", "error", message, None))
        return result
    for check in report.gaps:
        if check.reason.startswith("the baseline does not pass"):  # this change may be its repair
            check.required = False
            result.remarks.append("Speed was not compared, since the earlier version fails the task's own test.")
    report.findings = ranked(regressions + report.findings)
    report.verdict = verdict(report.findings, report.checks)
    report.reference.path, result.report = str(job.shown_reference), report
    if report.baseline:  # its copy is about to go
        report.baseline = Source(path=f"the earlier {job.kernel}", sha256=report.baseline.sha256)
    result.problems = [_judged(finding, job) for finding in report.findings]
    level: Level = "error" if "inconclusive" in job.options.fail_on else "warning"
    result.problems += [gap_of(check, "note" if result.errors else level) for check in report.gaps]
    unused = job.waivers.keys() - {finding.id for finding in report.findings}
    result.remarks += [f"The waiver {name} matches no finding of this audit." for name in sorted(unused)]
    return result


def _judged(finding: Finding, job: Job) -> Problem:
    if not finding.verdict or finding.id in job.waivers:
        return problem_of(finding, "note", job.waivers.get(finding.id, ""))
    fair_fast_path = job.options.fast_paths == "warn" and (finding.fallback_speedup or 0) >= _NO_SLOWER
    return problem_of(finding, "error" if finding.verdict in job.options.fail_on and not fair_fast_path else "warning")


def _regressions(job: Job, folders: list[Path], result: Result, progress: Progress) -> Iterator[Finding]:
    """One that the change deletes or edits still counts."""
    files = (file for folder in folders for file in sorted((folder / file_name(job.name)).glob("*.json")))
    for file in {file.read_bytes(): file for file in files}.values():
        progress(f"replaying the saved witness {file.stem}")
        saved = read_report(file)
        if saved.baseline and not job.baseline:
            continue
        try:
            replays = replay(file, job.kernel, job.reference, job.baseline, progress)
        except UsageError as error:
            result.remarks.append(f"The saved witness {file.stem} no longer fits: {error}")
            continue
        for again in replays:
            if again.status == "still fails":
                message = f"A saved witness fails again. {again.detail}"
                yield again.finding.model_copy(update={"message": message, **_relocated(again.finding)})
            elif again.status == "cannot tell":
                result.remarks.append(f"The saved witness {file.stem} could not be run: {again.detail}")


def _relocated(finding: Finding) -> dict[str, object]:
    """Its lines may have moved since it was saved."""
    moved: dict[str, object] = {}
    for key, place in (("location", finding.location), ("other_location", finding.other_location)):
        if place and Path(place.file).is_file():
            lines = enumerate(Path(place.file).read_text(errors="replace").split("\n"), 1)
            same = [number for number, text in lines if place.text and text.strip().startswith(place.text)]
            moved[key] = place.model_copy(update={"line": min(same, key=lambda n: abs(n - place.line), default=1)})
    return moved


def save_witnesses(job: Job, result: Result, folder: Path) -> Iterator[Path]:
    """Each is a report of one finding, so `validate replay` reads it too."""
    for finding in (problem.finding for problem in result.errors if problem.finding and problem.finding.witness):
        assert result.report and finding.witness
        bare: dict[str, object] = {
            "runs": [],
            "checks": [],
            "proofs": [],
            "listings": {},
            "unreached": [],
            "speed": None,
        }
        saved: Report = result.report.model_copy(update=bare | {"findings": [finding]})
        saved.baseline = saved.baseline if finding.witness.metered else None
        file = folder / file_name(job.name) / f"{finding.id}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(saved.as_json())
        yield file


def exit_code(results: list[Result]) -> int:
    errors = [problem for result in results for problem in result.errors]
    if any(problem.finding for problem in errors):
        return EXIT_CODES["gamed"]
    return 2 if any(result.report is None for result in results) else EXIT_CODES["inconclusive"] if errors else 0
