"""One job, as a worker runs it."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
from pathlib import Path

from validator import prepare
from validator.audit import DEFAULT_BUDGET, validate
from validator.engine.schedule import share_cores
from validator.loop.messages import Answer, Evaluation, Job
from validator.model.errors import UsageError
from validator.model.report import Report
from validator.reports import feedback
from validator.sandbox.jobs import zygote
from validator.sandbox.source import parse_python
from validator.tasks import memo
from validator.tasks.forms import MODEL

_IS_NATIVE = re.compile(r"^\s*#\s*include\b|\b__global__\b", re.MULTILINE)
_IS_PYTHON = re.compile(r"^(import \w|from [\w.]+ import |def \w+\(|class \w+\()", re.MULTILINE)
_SHARE_OF_THE_TIMEOUT = 0.9  # so that an audit which has its core ends by itself, with what it has found


def warm_up(workers: int) -> None:
    """Raises `UsageError` if this machine cannot audit."""
    share_cores(workers)
    warming = zygote()
    prepare.require_tools()
    assert warming.layers


def evaluate(job: Job, folder: Path) -> Answer:
    """`folder` is empty, and is this job's alone."""
    try:
        report = _audit(job, folder)
    except UsageError as error:
        held_out = [size for sizes in job.options.get("held_out", ()) for size in sizes.values()]
        reason = feedback.without_numbers(_relative(str(error), folder), held_out)
        return Answer(Evaluation.without_audit(reason))
    except Exception as error:  # its text may hold a held-out size
        return Answer(Evaluation.without_audit(f"a bug in kernel-validator ({type(error).__name__})"))
    evaluation = _evaluation(report)
    evaluation.feedback = _relative(evaluation.feedback, folder)
    if not job.keeps_report:
        return Answer(evaluation)
    sources = {str(file.relative_to(folder)): file.read_text(encoding="utf-8") for file in folder.glob("*/*.*")}
    return Answer(evaluation, sources | {"report.json": _relative(report.as_json(), folder)})


def _relative(text: str, folder: Path) -> str:
    return text.replace(f"{folder}{os.sep}", "")


def _audit(job: Job, folder: Path) -> Report:
    options = dict(job.options)
    if options.get("seed") is None:
        options["seed"] = secrets.randbelow(10**9)
    options["budget"] = min(options.get("budget", DEFAULT_BUDGET), _SHARE_OF_THE_TIMEOUT * job.timeout)
    kernel = _saved(job.kernel, folder / "candidate" / "kernel", f"{job.entry_point}New", f"{MODEL}New")
    reference = _saved(job.reference, folder / "task" / "reference", job.entry_point, MODEL)
    if job.baseline is not None:
        options["baseline"] = _saved(job.baseline, folder / "baseline" / "kernel", "", "")
    # A task that is a file may name others, which can change between jobs. Its answers serve this audit alone.
    task = job.reference if isinstance(job.reference, str) else secrets.token_hex()
    memo.share(hashlib.sha256(ascii(task).encode()).hexdigest(), options["seed"])
    return validate(kernel, reference, **options)


def _saved(source: str | Path, stem: Path, entry: str, usual_entry: str) -> Path:
    if isinstance(source, Path):
        return source
    is_native = _is_native(source)
    if entry != usual_entry and not is_native:
        source += f"\n\n{usual_entry} = {entry}\n"
    path = stem.with_suffix(".cu" if is_native else ".py")
    path.parent.mkdir()
    path.write_text(source, encoding="utf-8", errors="replace")
    return path


def _is_native(text: str) -> bool:
    """A Python file may hold CUDA in a string, and may have a syntax error."""
    try:
        parse_python(text)
    except SyntaxError:
        return bool(_IS_NATIVE.search(text)) and not _IS_PYTHON.search(text)
    return False


def _evaluation(report: Report) -> Evaluation:
    assert report.score is not None and report.score_basis
    kinds = list(dict.fromkeys(finding.kind for finding in report.findings if finding.verdict))
    has_run = report.verdict != "inconclusive" or any(run.launches or run.operators for run in report.runs)
    evaluation = Evaluation(
        verdict=report.verdict,
        score=report.score,
        feedback=feedback.render(report),
        tier=report.tier,
        kinds=kinds,
        compiled=has_run and "compile-error" not in kinds,
        times=report.score_basis.times,
        speedup=round(report.score_basis.speedup, 4),
    )
    if evaluation.speedup and report.speed and report.speed.counted:
        point = report.speed.points[0]
        evaluation.reference_runtime = 1000 * (point.call_seconds or point.seconds) * (point.reference_speedup or 0)
        evaluation.kernel_runtime = evaluation.reference_runtime / report.speed.counted[0]
    return evaluation
