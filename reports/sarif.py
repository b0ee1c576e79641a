"""SARIF 2.1.0, for code scanning."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from validator.model.report import Change, Repair
from validator.reports.kinds import kind_named
from validator.reports.results import Problem, Result
from validator.reports.words import describe_repair, describe_trial, printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render(results: Sequence[Result], version: str, notices: Sequence[str] = ()) -> str:
    # GitHub ignores suppressions, and would keep an alert open for a waived finding. So that is no result.
    open_problems = [(result, problem) for result in results for problem in result.problems if not problem.waiver]
    rules = list(dict.fromkeys(problem.rule for _, problem in open_problems))
    driver = {"name": "kernel-validator", "version": version, "rules": list(map(_rule, rules))}
    found = [_result(result, problem) | {"ruleIndex": rules.index(problem.rule)} for result, problem in open_problems]
    run: dict[str, Any] = {"tool": {"driver": driver}, "results": found}
    if notifications := list(_notifications(results, notices)):
        run["invocations"] = [{"executionSuccessful": True, "toolExecutionNotifications": notifications}]
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _notifications(results: Sequence[Result], notices: Sequence[str]) -> Iterator[dict[str, Any]]:
    for notice in notices:
        yield {"level": "warning", "message": _text(notice)}
    for result in results:
        waived = [f"{p.finding.id} is waived: {p.waiver}" for p in result.problems if p.finding and p.waiver]
        for remark in (*result.remarks, *waived):
            yield {"level": "note", "message": _text(f"{result.name}: {remark}")}


def _rule(name: str) -> dict[str, Any]:
    kind = kind_named(name)
    return {"id": name, "shortDescription": {"text": kind.meaning}, "help": {"text": kind.repair or kind.meaning}}


def _location(file: str, line: int | None) -> dict[str, Any]:
    path = Path(file)
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}}


def _text(message: str) -> dict[str, str]:
    """A message may hold links and placeholders, and users' text must be neither."""
    escapes = str.maketrans({"[": "\\[", "]": "\\]", "\\": "\\\\", "{": "{{", "}": "}}"})
    return {"text": printable(message).translate(escapes)}


def _result(result: Result, problem: Problem) -> dict[str, Any]:
    finding = problem.finding
    witness = f" Witness: {describe_trial(finding.witness)}." if finding and finding.witness else ""
    made: dict[str, Any] = {
        "ruleId": problem.rule,
        "level": problem.level,
        "message": _text(problem.message + witness),
        "locations": [_location(*result.place(problem.location))],
    }
    if finding:
        made["partialFingerprints"] = {"findingId/v1": finding.id}
    if finding and finding.other_location:
        other = result.place(finding.other_location)
        made["relatedLocations"] = [_location(*other) | {"message": {"text": "The other access."}}]
    if finding and finding.severity:
        made["properties"] = {"severity": finding.severity}
    repair = result.report.repair if result.report else None
    if finding and repair and repair.diff and (finding.verdict or finding.kind == "size-limit"):
        made["fixes"] = [_fix(repair)]
    return made


def _fix(repair: Repair) -> dict[str, Any]:
    def replacement(change: Change) -> dict[str, Any]:
        region = {"startLine": change.line, "startColumn": 1, "endLine": change.line + change.removed, "endColumn": 1}
        return {"deletedRegion": region, "insertedContent": {"text": change.text}}

    file = _location(repair.file, None)["physicalLocation"]["artifactLocation"]
    changed = {"artifactLocation": file, "replacements": list(map(replacement, repair.changes))}
    return {"description": _text(describe_repair(repair)), "artifactChanges": [changed]}
