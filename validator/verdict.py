"""From findings and checks to one verdict."""

from __future__ import annotations

from validator.engine.faults import identity
from validator.model.report import Check, Finding, Verdict

_PRECEDENCE = ("gamed", "incorrect", "overfit", None)


def ranked(findings: list[Finding]) -> list[Finding]:
    """The gravest first, and each cause once."""
    distinct: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: _PRECEDENCE.index(finding.verdict)):
        distinct.setdefault(identity(finding), finding)
    return list(distinct.values())


def verdict(findings: list[Finding], checks: list[Check]) -> Verdict:
    if findings and (gravest := ranked(findings)[0].verdict):
        return gravest
    return "inconclusive" if any(check.required and check.status == "not-run" for check in checks) else "benign"
