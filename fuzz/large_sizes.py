"""Trials at a size that is too large to run as it is."""

from __future__ import annotations

from validator.engine.lab import Lab
from validator.engine.outcome import Tried
from validator.fuzz.plan import AFFORDABLE, INSTRUCTIONS, fits_unfolded
from validator.model.errors import Limitation, TooLarge
from validator.tasks.shrink import Sizes

_SURVEYED = 5 * 10**7  # instructions


def survey_at(lab: Lab, sizes: Sizes) -> Tried | None:
    try:
        return lab.examine(lab.at(sizes, extent="survey", instructions=_SURVEYED), "probe")
    except Limitation:
        return None


def is_certain(survey: Tried) -> bool:
    """Whether it fails whatever the values, as where an index overflows. Its faults then count as new ones."""
    faults = [found for found in survey.findings if found.verdict]
    if survey.seen.read_values or not (faults or survey.outcome.result == "wrong"):
        return False
    survey.new_faults = faults
    return True


def at_any_size(lab: Lab, sizes: Sizes) -> Tried:
    """With values if it fits, and else folded. Raises `TooLarge` where it cannot be compared and shows no fault."""
    outline = lab.task.outline(sizes)
    assert outline
    trial = lab.at(sizes, instructions=INSTRUCTIONS)
    if AFFORDABLE.admits(outline) and (tried := lab.search(trial)).result != "too-large":
        return tried
    if (survey := survey_at(lab, sizes)) and is_certain(survey):
        return survey
    try:
        tried = lab.search(lab.folded(trial))
        if not tried.is_skipped:
            return tried
        raise TooLarge(tried.outcome.message or "it is too large to compare, and cannot be folded")
    except TooLarge:
        if AFFORDABLE.admits(outline) or not fits_unfolded(outline):
            raise
    return lab.search(trial)
