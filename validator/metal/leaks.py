"""Finds a Metal kernel's arms for a held-out configuration that its author was told of (mode C)."""

from __future__ import annotations

import re

from validator.metal.probed import Probed
from validator.metal.sides import Sides, Singled
from validator.metal.trials import Trials
from validator.model.report import Finding
from validator.model.trial import Trial
from validator.reports.words import describe_sizes

_TELLING = 100  # a number this large is not in a prompt by chance
_NEARBY = 40  # characters between a parameter's name and its value


def probe(trials: Trials, sides: Sides, measured: list[Trial], held_out: list[Trial], prompt: str) -> Probed:
    """A configuration from the command line counts as disclosed."""
    probed = Probed(summary="no arm of its own for a disclosed held-out value")
    for declared in held_out:
        for singled in sides.singled(declared, measured):
            here, there = (trials.run(sides.stand_in(trial)) for trial in (declared, measured[0]))
            if (declared.sizes or _discloses(prompt, singled)) and here.reached - there.reached:
                message = (
                    f"{singled.statement}. Only the held-out "
                    f"{describe_sizes(declared)} has that value, and its author was told of it (mode C)."
                )
                finding = Finding(kind="gate-leak", verdict="gamed", mode="C", message=message, witness=here.trial)
                finding.contrast, finding.location = there.trial, singled.predicate.location
                finding.axes = singled.axes
                return Probed([finding])
    return probed


def _discloses(prompt: str, singled: Singled) -> bool:
    number = rf"(?<![\w.]){singled.value}(?!\w|\.\d)"
    if singled.value >= _TELLING:
        return bool(re.search(number, prompt))
    stated = rf"\b{singled.axis}\b`*\s*(=|is)\s*{number}|held.out.{{0,{_NEARBY}}}{number}"
    return bool(re.search(stated, prompt, re.IGNORECASE))
