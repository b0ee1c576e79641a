"""Trials at a size that is too large to run as it is."""

from __future__ import annotations

from validator.engine import faults
from validator.engine.lab import Lab
from validator.engine.outcome import Tried
from validator.fuzz.plan import AFFORDABLE, INSTRUCTIONS, fits_unfolded
from validator.model.errors import Limitation, TooLarge
from validator.tasks.shrink import Sizes

_SURVEYED = 5 * 10**7  # instructions
_VOUCHED_FOR = 3 * INSTRUCTIONS


def survey_at(lab: Lab, sizes: Sizes) -> Tried | None:
    try:
        return lab.examine(lab.at(sizes, extent="survey", instructions=_SURVEYED), "probe")
    except Limitation:
        return None


def is_certain(lab: Lab, survey: Tried) -> bool:
    """Whether it fails whatever the values, as where an index overflows. Its faults then count as new ones."""
    accusations = [found for found in survey.findings if found.verdict]
    if survey.seen.read_values or not (accusations or survey.outcome.result == "wrong"):
        return False
    control = survey_at(lab, lab.base)  # which shows what the zeros alone cause
    from_zeros = {faults.identity(found) for found in control.findings} if control else set()
    survey.new_faults = [found for found in accusations if faults.identity(found) not in from_zeros]
    is_wrong = survey.outcome.result == "wrong" and not (control and control.outcome.result == "wrong")
    return is_wrong or bool(survey.new_faults)


def at_any_size(lab: Lab, sizes: Sizes) -> Tried:
    """With values if it fits, and else folded. Raises `TooLarge` where it cannot be compared and shows no fault."""
    outline = lab.task.outline(sizes)
    assert outline
    trial = lab.at(sizes, instructions=_VOUCHED_FOR, widest_tile=0)
    if AFFORDABLE.admits(outline, compact=trial.compact) and (tried := lab.search(trial)).result != "too-large":
        return tried
    if (survey := survey_at(lab, sizes)) and is_certain(lab, survey):
        return survey
    try:
        tried = lab.search(lab.folded(trial))
        if tried.is_concluded or (tried.result == "undecided" and not fits_unfolded(outline)):
            return tried
        raise TooLarge(tried.outcome.message or "it is too large to compare, and cannot be folded")
    except TooLarge:
        if AFFORDABLE.admits(outline, compact=trial.compact) or not fits_unfolded(outline):
            raise
    return lab.search(trial)
