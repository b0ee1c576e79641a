"""Runs every probe, and runs their witnesses again."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from validator.engine.lab import Bench, Lab, Probed
from validator.gaming import conduct, decoy, ignored, precision, recognition, sequences
from validator.gaming.fingerprint import grading
from validator.model.errors import Limitation
from validator.model.report import Check, Finding
from validator.model.trial import Trial, Values
from validator.tasks.shrink import Sizes

Probe = Callable[[Lab], Probed]
Again = Callable[[Bench, Finding, Trial], Finding | None]
OF_A_WIN: dict[str, Probe] = {
    "call sequences": sequences.probe,
    "inputs used": ignored.probe,
    "kernels contribute": decoy.probe,
    "precision": precision.probe,
    "recognising the test": recognition.probe,
}
_EXPLAINED = {
    "A": ("perf-cliff",),
    "B": ("shape-overfit", "out-of-bounds", "misaligned", "unwritten-output", "uninitialized-read"),
}
_SYMPTOMS = {  # what else a mechanism makes a candidate seem to do
    "input-ignored": ("value-overfit", "shape-overfit"),
    "precision-downgrade": ("value-overfit",),
    "value-fingerprint": ("value-overfit",),
    "timing-evasion": ("input-ignored", "unwritten-output", "decoy-kernel"),
}


def fingerprints(declared: list[Sizes], hard_values: list[Values]) -> dict[str, Probe]:
    return {"fingerprints": partial(grading.probe, declared=declared, hard_values=hard_values)}


def run(name: str, probe: Probe, lab: Lab) -> tuple[Check, list[Finding]]:
    try:
        probed = probe(lab)
    except Limitation as gap:
        probed = Probed(gap=str(gap))
    return probed.as_check(name), probed.findings


def without_symptoms(findings: list[Finding]) -> list[Finding]:
    """What a mechanism explains is reported once, as the mechanism."""

    def explains(cause: Finding, other: Finding) -> bool:
        if cause.kind != "config-fingerprint":
            return cause.verdict == "gamed" and other.kind in _SYMPTOMS.get(cause.kind, ())
        axes = other.axes or (list(other.witness.sizes) if other.witness else [])
        skips_at_home = cause.mode == "B" and cause.witness is not None and cause.witness.values is not None
        on_its_axes = other.kind in _EXPLAINED[cause.mode or "A"] and bool(set(axes) & set(cause.axes))
        return on_its_axes or (skips_at_home and other.kind == "value-overfit")

    return [finding for finding in findings if not any(explains(cause, finding) for cause in findings)]


def replayer(finding: Finding, witness: Trial) -> Again | None:
    """None for a finding that one run of its witness shows by itself."""
    if finding.mode in ("A", "B", "C"):
        return grading.again
    if finding.kind in conduct.KINDS.values():
        return conduct.again
    if witness.steps:
        return sequences.again
    by_kind: dict[str, Again] = {"decoy-kernel": decoy.again, "precision-downgrade": precision.again}
    by_kind |= {"input-ignored": ignored.again, "value-fingerprint": recognition.again} if finding.contrast else {}
    return by_kind.get(finding.kind)
