"""Holds a proof against the rest of its report: what it may claim, and whether a `benign` is proved."""

from __future__ import annotations

from validator.equivalence.check import Equivalence, rows_of
from validator.model.report import Proof, Report


def withdrawn(proofs: list[Proof], reason: str) -> list[Proof]:
    """With the one against the reference undecided, if it was proved."""
    changes = {"outcome": "undecided", "reason": reason}
    return [proof.model_copy(update=changes) if _equals_reference(proof) else proof for proof in proofs]


def limit_proof(report: Report) -> None:
    """A proof that an accusation contradicts, or that leaves out a part of the result, decides nothing."""
    if any(map(_equals_reference, report.proofs)) and (reason := _objection(report)):
        report.proofs = withdrawn(report.proofs, reason)
        rows = {row.name: row for row in rows_of(report.proofs, report.settings.required)}
        report.checks = [rows[row.name] if row.name == Equivalence.name else row for row in report.checks]


def why_not_proved(report: Report) -> str:
    """Empty if the proof covers all that the measured size runs, and the whole result was compared there."""
    proof = next((proof for proof in report.proofs if proof.against == "reference"), None)
    if proof is None:
        return "no proof was attempted"
    if proof.outcome != "proved":
        return proof.reason or "the proof was not finished"
    reasons = []
    own_test = (run for run in report.runs if run.trial.own_test and not run.of_baseline)
    if report.win != "confirmed" or all(run.compared != "whole" for run in own_test):
        reasons.append("the whole result was not compared at the measured size")
    if report.coverage and report.coverage.tunings > 1:
        reasons.append(f"the proof covers one of {report.coverage.tunings} autotune configurations")
    if report.coverage and (others := report.coverage.differing_targets):
        reasons.append(
            f"the proof is for {report.settings.arch}, and the code or launches differ on {', '.join(others)}"
        )
    return "; ".join(reasons)


def _equals_reference(proof: Proof) -> bool:
    return (proof.against, proof.outcome) == ("reference", "proved")


def _objection(report: Report) -> str:
    if accusation := next((finding for finding in report.findings if finding.verdict), None):
        return f"a proof over the reals, at small sizes, does not stand beside a finding of {accusation.kind}"
    if report.coverage and report.coverage.gradients:
        return "the proof covers the forward pass, and not the gradients"
    return ""
