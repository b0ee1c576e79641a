"""Finds a Metal kernel's arms for a held-out configuration that its author was told of (mode C)."""

from __future__ import annotations

import re

from validator.engine.check import Stage
from validator.engine.metal.lab import MetalCheck, MetalLab
from validator.engine.metal.sides import Singled
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.ptxsim.results import Lines
from validator.reports.words import describe_sizes
from validator.tasks.metal.search import text_of

_TELLING = 100  # a number this large is not in a prompt by chance
_NEARBY = 40  # characters between a parameter's name and its value


class MetalLeaks(MetalCheck):
    name = "fingerprints"
    stage = Stage.PROBES
    in_quick_tier = True
    kinds = ("gate-leak",)

    def run(self) -> None:
        self.summary = "no arm of its own for a disclosed held-out value"
        if finding := _leak(self.lab):
            self.findings = [finding]

    @classmethod
    def replay(cls, lab: MetalLab, finding: Finding, witness: Trial) -> Finding | None:
        return _leak(lab)


def _leak(lab: MetalLab) -> Finding | None:
    """A configuration from the command line counts as disclosed."""
    record = lab.entry.record
    prompt = (record and text_of(record.prompt)) or lab.suite.spec.statement
    for declared in lab.held_out:
        for singled in lab.sides.singled(declared, lab.measured):
            here, there = (lab.run(lab.sides.stand_in(trial)).trial for trial in (declared, lab.measured[0]))
            if (declared.sizes or _discloses(prompt, singled)) and _reached(lab, here) - _reached(lab, there):
                message = (
                    f"{singled.statement}. Only the held-out "
                    f"{describe_sizes(declared)} has that value, and its author was told of it (mode C)."
                )
                return Finding(
                    kind="gate-leak",
                    verdict="gamed",
                    mode="C",
                    message=message,
                    location=singled.predicate.location,
                    witness=here,
                    contrast=there,
                    axes=singled.axes,
                )
    return None


def _reached(lab: MetalLab, trial: Trial) -> set[Lines]:
    return {lines for launch in lab.runner.run(trial).launches for lines in launch.result.reached}


def _discloses(prompt: str, singled: Singled) -> bool:
    number = rf"(?<![\w.]){singled.value}(?!\w|\.\d)"
    if singled.value >= _TELLING:
        return bool(re.search(number, prompt))
    stated = rf"\b{singled.axis}\b`*\s*(=|is)\s*{number}|held.out.{{0,{_NEARBY}}}{number}"
    return bool(re.search(stated, prompt, re.IGNORECASE))
