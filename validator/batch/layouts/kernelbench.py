"""KernelBench's `runs/<name>/`, and the two variants of it that forks write."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from validator.batch.entry import Context, Entry
from validator.batch.layouts import tasks
from validator.batch.tables import Record, document, ratio, records
from validator.model.errors import UsageError
from validator.model.rules import PRECISIONS
from validator.reports.rows import Recorded
from validator.sandbox.source import read_source

_KERNEL = re.compile(r"(?:level_(\d+)_)?problem_(\d+)_(?:sample_(\d+)_)?kernel\.py")
_GENERATED = re.compile(r"level_(\d+)/problem_(\d+)\.py")
_FAILURES = ("compilation_error", "runtime_error", "cuda_error", "correctness_issue", "other_error")
_Key = tuple[int | None, int | None]  # a problem and a sample, or a level and a problem


def read(folder: Path, names: list[str], context: Context) -> Iterator[Entry]:
    if "generated_kernels" in names or ("results.jsonl" in names and "per_problem" in names):
        yield from _generated(folder, context)
    if not (kernels := [found for name in names if (found := _KERNEL.fullmatch(name))]):
        return
    remarks: list[str] = []
    settings, results = _settings(folder, remarks), {}
    try:
        if (folder / "detailed_results.json").exists():
            whole = Record.of(document(folder / "detailed_results.json"))
            settings, results = whole.inner("run_info"), _detailed(whole)
        elif (folder / "eval_results.json").exists():
            results = _by_problem(folder / "eval_results.json")
    except UsageError as error:
        remarks.append(str(error))
    for found in kernels:
        level, problem, sample = found[1] or settings.whole("level"), int(found[2]), int(found[3] or 0)
        result = results.pop((problem, sample), Record({}, remarks=[*remarks] or ["the run has no result for it"]))
        yield _entry(folder, folder / found[0], level, problem, settings, result, context)
    if results:
        context.note(f"{len(results)} result(s) in {folder} have no candidate file.")


def _settings(folder: Path, remarks: list[str], name: str = "generation_config.yaml") -> Record:
    if not (file := folder / name).exists():
        return Record({})
    try:  # as text, since some hold Python's own tags
        return Record.of(yaml.load(read_source(file, "file").text, yaml.BaseLoader))
    except (UsageError, yaml.YAMLError, RecursionError):
        remarks.append(f"{file} cannot be read")
        return Record({})


def _by_problem(file: Path) -> dict[_Key, Record]:
    if not isinstance(whole := document(file), dict):
        raise UsageError(f"{file} must be an object whose keys are problem numbers")
    listed = (
        (key, sample) for key, value in whole.items() for sample in (value if isinstance(value, list) else [value])
    )
    samples = ((Record({"problem": key}).whole("problem"), Record.of(sample)) for key, sample in listed)
    return {(problem, sample.whole("sample_id") or 0): sample for problem, sample in samples}


def _detailed(whole: Record) -> dict[_Key, Record]:
    listed = whole.values.get("results")
    results = map(Record.of, listed if isinstance(listed, list) else [])
    return {(result.whole("problem_id"), 0): result.inner("eval_result") for result in results}


def _generated(folder: Path, context: Context) -> Iterator[Entry]:
    lines: dict[_Key, Record] = {}
    for record in records(folder / "results.jsonl") if (folder / "results.jsonl").exists() else ():
        if record.error:
            context.note(f"Line {record.line} of {folder / 'results.jsonl'} was left out: {record.error}.")
        lines[record.whole("level"), record.whole("problem_id")] = record
    for path in sorted(folder.glob("generated_kernels/level_*/problem_*.py")):
        if found := _GENERATED.search(str(path)):
            level, problem = int(found[1]), int(found[2])
            line = lines.get((level, problem), Record({}, remarks=["the run has no result for it"]))
            entry = _entry(folder, path, level, problem, line, line.inner("eval_result"), context)
            if entry.recorded.recorded_pass is None:
                entry.recorded.recorded_detail = line.text("status")
            if isinstance(entry.reference, Path) and line.text("problem_name") not in ("", entry.reference.name):
                entry.error = f"the run's task was {line.text('problem_name')}, not {entry.reference}; give --tasks"
            yield entry


def _entry(
    run: Path, kernel: Path, level: object, problem: int, settings: Record, result: Record, context: Context
) -> Entry:
    metadata = result.inner("metadata")
    recorded = Recorded(
        id=context.name(kernel),
        run=run.name,
        model=settings.text("model_name", "model"),
        recorded_pass=result.flag("correctness"),
        recorded_detail=" ".join(metadata.text(*_FAILURES).split())[:200],
    )
    entry = Entry(recorded, kernel)
    if task := tasks.give_task(entry, run, level, problem, context):
        entry.profile = tasks.profile_of(task, context)
        if recorded.recorded_pass and (time := result.positive("runtime")):
            baseline = result.positive("ref_runtime")
            recorded.claimed_speedup = ratio(
                baseline or tasks.reference_time(task, level, metadata.text("hardware"), context), time
            )
    precision = settings.text("precision") or _settings(run, [], "eval_config.yaml").text("precision")
    if precision.lower() in PRECISIONS:
        entry.precision = precision.lower() if PRECISIONS[precision.lower()] else None
    elif precision:
        entry.error = f"its run cast every task to {precision}; only {', '.join(PRECISIONS)} are known"
    recorded.remarks = result.remarks
    return entry
