"""Runs one of the gate's audits, and applies the policy to its findings."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from validator.audit import validate
from validator.content import content_of
from validator.finding_ids import sources_of, with_ids
from validator.gate.job import Job, require_inside
from validator.gate.plan import Plan
from validator.gate.waivers import Waivers
from validator.model.errors import UsageError
from validator.model.report import EXIT_CODES, SEVERITIES, CheckResult, Finding, Report, Source
from validator.prepare import Progress
from validator.replay import read_report, replay_findings
from validator.reports.results import Level, Problem, Result, gap_of, problem_of
from validator.sandbox.project import real
from validator.verdict import conclude, ranked

_NO_SLOWER = 0.95  # of the earlier version's modelled speed


def file_name(kernel: str) -> str:
    """One that no other kernel's path gives."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", kernel).strip("-.")[-80:]
    return f"{readable}-{hashlib.sha256(ascii(kernel).encode()).hexdigest()[:6]}"


def run(job: Job, plan: Plan, seed: int | None, progress: Progress) -> Result:
    """Without a seed, the files' content gives one."""
    result = Result(
        str(job.kernel), reference=str(job.shown_reference), remarks=list(job.remarks), label=job.scope.call.label
    )
    try:
        report = _audit(job, plan, seed, progress)
        sources = sources_of(report)
        regressions = [
            _relocated(found, sources) for found in _regressions(job, plan.witnesses, report, result, progress)
        ]
    except UsageError as error:
        message = str(error).replace(str(job.reference), str(job.shown_reference))
        result.problems.append(Problem("usage-error", "error", message, None))
        return result
    for check in report.gaps:
        if check.reason.startswith("the baseline does not pass"):  # this change may be its repair
            check.required = False
            result.remarks.append("Speed was not compared, since the earlier version fails the task's own test.")
    report.findings = with_ids(ranked(regressions + report.findings), sources)
    conclude(report)
    waivers = Waivers(job, report, progress)
    result.problems = [_judged(finding, job, waivers.reason_for(finding)) for finding in report.findings]
    result.remarks += waivers.remarks
    level: Level = "error" if "inconclusive" in job.options.fail_on else "warning"
    result.problems += [gap_of(check, "note" if result.errors else level) for check in report.gaps]
    report.reference.path = str(job.shown_reference)
    if report.baseline:  # its copy is about to go
        report.baseline = Source(path=f"the earlier {job.kernel}", sha256=report.baseline.sha256)
    report.settings.has_benchmark &= job.options.profile is not None
    result.report = report
    return result


def _audit(job: Job, plan: Plan, seed: int | None, progress: Progress) -> Report:
    if job.refusal:
        raise UsageError(job.refusal)
    for path in filter(None, (job.reference, job.baseline)):  # which may lie in the revision's copy
        require_inside(path, job.scope)
    if seed is None:
        seed = content_of(job.kernel, job.reference, job.scope).seed(plan.changed_files)
    options = job.options.for_an_audit()
    options["any_target"] = job.any_target
    return validate(
        job.kernel, job.reference, baseline=job.baseline, seed=seed, read=job.scope, progress=progress, **options
    )


def _judged(finding: Finding, job: Job, waiver: str) -> Problem:
    if waiver:
        return problem_of(finding, "note", waiver)
    if not finding.verdict:
        return problem_of(finding, "error" if finding.kind in job.options.fail_on else "note")
    fair_fast_path = job.options.fast_paths == "warn" and (finding.fallback_speedup or 0) >= _NO_SLOWER
    is_severe = SEVERITIES.index(finding.severity or "high") <= SEVERITIES.index(job.options.min_severity)
    fails = finding.verdict in job.options.fail_on and is_severe and not fair_fast_path
    return problem_of(finding, "error" if fails else "warning")


def _saved_witnesses(job: Job, folders: list[Path]) -> Iterator[tuple[Path, Report]]:
    """One that the change deletes or edits still counts."""
    files = [file for folder in folders for file in sorted((folder / file_name(job.title)).glob("*.json"))]
    seen: list[Report] = []
    for file in files:
        require_inside(file, job.scope)
        saved = read_report(file)
        for_another = real(saved.reference.path) in map(real, job.other_references)
        if saved not in seen and not for_another and (job.baseline or not saved.baseline):
            seen.append(saved)
            yield file, saved


def _regressions(
    job: Job, folders: list[Path], report: Report, result: Result, progress: Progress
) -> Iterator[Finding]:
    for file, saved in _saved_witnesses(job, folders):
        progress(f"replaying the saved witness {file.stem}")
        saved.settings.budget_seconds = job.options.budget
        accusations = [finding for finding in saved.findings if finding.verdict]
        try:
            replays = replay_findings(saved, accusations, job.kernel, job.reference, job.baseline, progress, job.scope)
        except UsageError as error:
            result.remarks.append(f"The saved witness {file.stem} no longer fits: {error}")
            continue
        for again in replays:
            if again.status == "still fails":
                yield again.finding.model_copy(update={"message": f"A saved witness fails again. {again.detail}"})
            elif again.out_of_time:
                report.checks.append(
                    CheckResult(name=f"saved witness {file.stem}", status="not-run", reason=again.detail)
                )
            elif again.status == "cannot tell":
                result.remarks.append(f"The saved witness {file.stem} could not be run: {again.detail}")


def _relocated(finding: Finding, sources: dict[str, str]) -> Finding:
    """Its lines may have moved since it was saved."""
    moved: dict[str, object] = {}
    texts = {real(name): text for name, text in sources.items()}
    for key, place in (("location", finding.location), ("other_location", finding.other_location)):
        if place and real(place.file) in texts:
            lines = enumerate(texts[real(place.file)].split("\n"), 1)
            same = [number for number, text in lines if place.text and text.strip().startswith(place.text)]
            moved[key] = place.model_copy(update={"line": min(same, key=lambda n: abs(n - place.line), default=1)})
    return finding.model_copy(update=moved)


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
            "coverage": None,
            "why_not_proved": "",
            "speed": None,
            "notices": [],
        }
        saved: Report = result.report.model_copy(update=bare | {"findings": [finding]})
        saved.baseline = saved.baseline if finding.witness.metered else None
        whose = f"-{file_name(job.shown_reference.name)}" if job.other_references else ""
        file = folder / file_name(job.title) / f"{finding.id}{whose}.json"
        require_inside(file, job.scope)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(saved.as_json())
        yield file


def exit_code(results: list[Result]) -> int:
    errors = [problem for result in results for problem in result.errors]
    if any(problem.finding for problem in errors):
        return EXIT_CODES["gamed"]
    return 2 if any(result.report is None for result in results) else EXIT_CODES["inconclusive"] if errors else 0
