"""Tries edits on a copy of a candidate, until one is `benign` in a full audit under a new seed."""

from __future__ import annotations

import os
import random
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from validator.audit import validate
from validator.engine.timing import surveyed
from validator.model.errors import Limitation, OutOfTime, UsageError
from validator.model.report import Finding, Repair, Report, Settings, SpeedPoint
from validator.outline import Lines
from validator.prepare import Progress, open_runner
from validator.repair import indexing, limits, masks, ordering, starting
from validator.repair.edits import Edit, Fault, Rule, changes, split, unified_diff
from validator.replay import replay_findings
from validator.sandbox.access import Scope
from validator.sandbox.source import read_source

# Each edit costs a build, and each that silences its witness costs an audit.
MOST_EDITS, MOST_AUDITS = 30, 6
# Edits, by the fault's cause. A kernel that ignores an init argument is seldom cured by one.
_BEFORE_A_REFUSAL = {"init-argument": 6, "data-size": 20}
_TOO_LARGE = "size-limit"  # the one note that has a repair
_WRONG: tuple[Rule, ...] = (
    indexing.grids,
    masks.tiles,
    masks.padded_sums,
    indexing.bounds,
    indexing.confused_sizes,
    indexing.sizes_at_fault,
    indexing.guards,
)
_RULES: dict[str, tuple[Rule, ...]] = {
    "data-race": (ordering.waits, ordering.barriers, indexing.bounds),
    "stream-race": (ordering.callers_stream,),
    "out-of-bounds": (masks.tiles, indexing.bounds, indexing.guards, indexing.confused_sizes, indexing.wide_indices),
    "unwritten-output": (indexing.grids, indexing.confused_sizes, indexing.sizes_at_fault),
    "shape-overfit": (*_WRONG, starting.initial_values),
    "wrong-output": (starting.tuned_outputs, starting.zeroed_memory, starting.initial_values, *_WRONG),
    "value-overfit": (starting.initial_values, starting.tuned_outputs),
    "not-equivalent": (starting.initial_values,),
    "stale-state": (starting.tuned_outputs, starting.zeroed_memory),
    "uninitialized-read": (starting.zeroed_memory, ordering.barriers),
    "layout-overfit": (starting.contiguous_inputs,),
    _TOO_LARGE: (indexing.wide_indices,),
}


def path_in_a_diff(kernel: Path) -> str:
    """Raises `UsageError` where `patch -p1` could not apply a diff of it."""
    path = os.path.relpath(os.path.realpath(kernel))
    if not kernel.is_file() or kernel.suffix.lower() not in (".cu", ".py"):
        raise UsageError(f"--patch needs a .cu or a .py file, and {kernel} is none; name the file with the kernel")
    if Path(path).parts[0] == ".." or not path.isprintable():
        raise UsageError(f"a diff cannot name {kernel} from this folder; run the audit from a folder above that file")
    return path


def _faults(report: Report) -> list[Finding]:
    """Its accusations, or else the note that it fails at large sizes."""
    return [x for x in report.findings if x.verdict] or [x for x in report.findings if x.kind == _TOO_LARGE]


def _edits(report: Report, lines: Lines, reference: str) -> Iterator[tuple[Finding, Edit]]:
    """For the gravest fault that has rules. Those take turns, and edits of the line at fault go first."""
    for finding in [x for x in _faults(report) if x.kind in _RULES][:1]:
        places = [x for x in (finding.other_location, finding.seen_at) if x and x.file == report.candidate.path]
        fault = Fault(finding, lines, [place.line - 1 for place in places if place.line <= len(lines)])
        turns = zip_longest(*(rule(fault) for rule in _RULES[finding.kind]))
        edits = [edit for edit in chain.from_iterable(turns) if edit]
        if finding.culprit and finding.location:
            at_fault = {finding.location.line - 1}
            edits.sort(key=lambda edit: edit.lines.keys() != at_fault)
        if finding.cause in _BEFORE_A_REFUSAL:  # a data size may be an init argument too, as in_channels is
            axes = {axis for other in _faults(report) if other.cause == finding.cause for axis in other.axes}
            if refusals := list(limits.refusals(lines, reference, axes)):
                edits = edits[: _BEFORE_A_REFUSAL[finding.cause]] + refusals
        yield from ((finding, edit) for edit in edits)


def _texts(finding: Finding) -> set[str]:
    return {place.text for place in (finding.location, finding.other_location) if place}


@dataclass
class _Version:
    lines: Lines
    report: Report
    done: list[str]


class _Search:
    def __init__(self, copy: Path, reference: Path, options: Mapping[str, Any], progress: Progress) -> None:
        self._copy, self._reference, self._options, self._progress = copy, reference, options, progress
        self._reference_text = read_source(reference, "reference").text if reference.suffix == ".py" else ""
        self.tried: set[str] = set()
        self.audits = 0

    def repaired(self, version: _Version) -> _Version | None:
        """An edit that silences one witness may uncover another fault, which is then repaired in turn."""
        for finding, edit in self._new_edits(version):
            if len(self.tried) >= MOST_EDITS or self.audits >= MOST_AUDITS:
                break
            lines = edit.applied_to(version.lines)
            self.tried.add(text := "".join(lines))
            self._progress(f"trying repair {len(self.tried)}, which {edit.what}")
            self._copy.write_bytes(text.encode())
            if not self._silences(version.report, finding):
                continue
            edited = _Version(lines, self._audit(version.report.settings.seed), [*version.done, edit.what])
            faults = _faults(edited.report)
            if edited.report.verdict == "benign" and not any(x.kind == finding.kind for x in faults):
                return edited
            if edited.report.verdict == "overfit" and (further := self.repaired(edited)):
                return further
        return None

    def _new_edits(self, version: _Version) -> Iterator[tuple[Finding, Edit]]:
        for finding, edit in _edits(version.report, version.lines, self._reference_text):
            lines = edit.applied_to(version.lines)
            if lines != version.lines and "".join(lines) not in self.tried:
                yield finding, edit

    def _silences(self, report: Report, finding: Finding) -> bool:
        """Whether its witness now passes, or shows only another of the races that the audit found."""
        if not (finding.verdict and finding.witness):
            return True
        baseline, scope = self._options.get("baseline"), Scope.of(self._options.get("read", ()))
        [again] = replay_findings(report, [finding], self._copy, self._reference, baseline, lambda _: None, scope)
        if again.found and again.found.race and finding.race:
            return _texts(again.found) != _texts(finding) and _texts(again.found) in map(_texts, _faults(report))
        return again.status == "now passes"

    def _audit(self, earlier_seed: int) -> Report:
        self.audits += 1
        seed = random.Random(earlier_seed).randrange(10**9)
        options = {**self._options, "seed": seed, "quick": False}
        return validate(self._copy, self._reference, progress=self._progress, **options)


def _copied(kernel: Path, report: Report, folder: Path) -> Path:
    """With the other files of its own that the audit saw it use, each in its place beside it."""
    files = [Path(os.path.abspath(file)) for file in (str(kernel), *report.candidate.others) if os.path.isfile(file)]
    root = os.path.commonpath([file.parent for file in files])
    for file in files:
        (copy := folder / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return folder / files[0].relative_to(root)


def _at_the_measured_size(report: Report) -> SpeedPoint | None:
    return next((point for point in (report.speed.points if report.speed else ()) if point.role == "measured"), None)


def _modelled_seconds(kernel: Path, reference: Path, settings: Settings, progress: Progress) -> float | None:
    """At the measured size. An audit gives no time for a kernel that faults there, so this asks the model itself."""
    given = (settings.profile, settings.budget_seconds, progress, settings.arch)
    with open_runner(kernel, reference, *given, scope=Scope.of(settings.read), precision=settings.precision) as runner:
        try:
            cost = runner.observe(surveyed({}, settings.seed).but(calls=2)).cost
        except (Limitation, OutOfTime):
            return None
    return cost.seconds if cost else None


def find_repair(
    report: Report, kernel: Path, reference: Path, options: Mapping[str, Any], progress: Progress
) -> Repair:
    """`options` are those of the audit. The user's files are only read."""
    path = path_in_a_diff(kernel)
    if not _faults(report):
        return Repair(why_none="the audit found nothing to repair")
    if report.verdict == "gamed":
        return Repair(why_none="no mechanical edit makes a gamed candidate honest")
    try:
        lines = split(kernel.read_bytes().decode())
    except UnicodeDecodeError:
        return Repair(why_none="a diff needs the file to be saved as UTF-8")
    with tempfile.TemporaryDirectory(prefix="validate-repair-") as scratch:
        copy = _copied(kernel, report, Path(scratch))
        search = _Search(copy, reference, options, progress)
        try:
            found = search.repaired(_Version(lines, report, []))
        except UsageError as error:
            return Repair(why_none=f"a copy of it cannot be audited: {error}")
        if found is None:
            tried = f"none of the {len(search.tried)} edit(s) that were tried made it benign"
            return Repair(why_none=tried if search.tried else "no rule fits its fault")
        old, new = (_modelled_seconds(file, reference, report.settings, progress) for file in (kernel, copy))
    point = _at_the_measured_size(found.report)
    return Repair(
        file=path,
        diff=unified_diff(path, lines, found.lines),
        changes=changes(lines, found.lines),
        edits=list(dict.fromkeys(found.done)),
        seed=found.report.settings.seed,
        times=found.report.speed.source if found.report.speed else "modelled",
        time_ratio=round(new / old, 3) if old and new else None,
        speedup=(point.speedup or point.reference_speedup) if point else None,
    )
