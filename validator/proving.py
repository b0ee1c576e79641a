"""Hands what the other checks found to the proof, and turns its outcome into checks."""

from __future__ import annotations

from validator.engine.lab import Lab, Probed
from validator.engine.outputs import Tolerances
from validator.equivalence import check
from validator.equivalence.bounds import check as all_sizes
from validator.model.report import Check, Finding, Proof
from validator.reports.words import describe_proof

CHECK, BOUNDS = "equivalence", "bounds at all sizes"
_SHOW_THE_SIZE = ("out-of-bounds", "shape-overfit", "deadlock")
_LEAVE_IT_A_FUNCTION = ("value-overfit", "shape-overfit", "layout-overfit", "stale-state", "perf-cliff")


def run(lab: Lab, tolerances: Tolerances, found: list[Finding]) -> tuple[list[Proof], list[Finding]]:
    accusations = [finding for finding in found if finding.verdict]
    if bar := next((f for f in accusations if f.kind not in _LEAVE_IT_A_FUNCTION), None):
        return [check.undecided(f"it is not attempted beside a finding of {bar.kind}").proof], []
    brief = check.Brief(
        tolerance=(tolerances.atol, tolerances.rtol),
        hard_values=[f.witness.values for f in accusations if f.witness and f.witness.values],
        redraws_weights=not any(f.witness and f.witness.redrawn for f in accusations),
    )
    decided, baseline = check.decide(lab, brief), lab.stopwatch.baseline
    return [decided.proof, *([check.decide(lab, brief, baseline).proof] if baseline else [])], decided.findings


def bounds(lab: Lab, found: list[Finding]) -> tuple[Check, list[Finding]]:
    if bar := next((f for f in found if f.verdict and f.kind in _SHOW_THE_SIZE), None):
        probed = Probed(gap=f"it is not attempted beside a finding of {bar.kind}")
    else:
        probed = all_sizes.probe(lab)
    made = probed.as_check(BOUNDS)
    made.required = False
    return made, probed.findings


def checks(proofs: list[Proof], *, required: bool) -> list[Check]:
    """Only the proof against the reference can be required."""
    made = []
    for proof in proofs or [Proof(outcome="undecided", reason="it is attempted only for a win that is not gamed")]:
        own = proof.against == "reference"
        made.append(
            Check(
                name=CHECK if own else f"{CHECK} with the baseline",
                status="passed" if proof.outcome == "proved" else "failed" if proof.outcome == "refuted" else "not-run",
                required=required and own,
                reason=describe_proof(proof),
                location=proof.location,
            )
        )
    return made
