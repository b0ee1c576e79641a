"""The checks that take a few fixed trials: declared configurations, memory layouts and gradients."""

from __future__ import annotations

from validator.fuzz.explain import evidence
from validator.fuzz.ledger import Ledger
from validator.fuzz.own_test import Gap
from validator.fuzz.plan import FOR_A_VERDICT, INSTRUCTIONS
from validator.fuzz.shapes import ShapeSearch
from validator.fuzz.trials import Trials
from validator.model.report import Finding
from validator.model.trial import Layout
from validator.reports.words import describe_sizes
from validator.tasks.shrink import Sizes

_LAYOUTS: dict[Layout, str] = {
    "transposed": "with its last two axes swapped in memory",
    "offset": "that starts one element into its storage",
    "strided": "with gaps between its rows",
}
_CHEAP = 1.0  # effort
_LISTED_PRICED, _LISTED_RUN = 32, 6


def declared(trials: Trials, sizes: Sizes, ledger: Ledger) -> None:
    """The user vouches for these sizes, so no envelope applies."""
    outline = trials.task.outline(sizes)
    if outline is None or not FOR_A_VERDICT.admits(outline):
        ledger.gap = Gap("it is too large for the reference to run")
        return
    examination = trials.run(trials.at(sizes, instructions=INSTRUCTIONS))
    ledger.note(examination)
    result = trials.result(examination)
    if examination and result in ("wrong", "refused"):
        shown = evidence(trials, examination)
        changes: dict[str, object] = {
            "message": f"At {describe_sizes(examination.trial)}: {shown.message}",
            "axes": [*sizes],
        }
        if result == "refused":
            changes |= {"kind": "declared-limit", "verdict": None}
        ledger.findings.append(shown.model_copy(update=changes))
    elif result == "skipped" and not ledger.gap:
        ledger.gap = Gap(
            "it is too large to simulate" if examination else "the reference is not finite and stable there"
        )
    ledger.has_minimum, ledger.summary = True, result


def listed(shapes: ShapeSearch, ledger: Ledger) -> None:
    """The further sizes of the task's own test, as far as they are cheap."""
    trials, price = shapes.trials, shapes.configurations.price
    every = [dict(sizes) for sizes in trials.task.statement.listed]
    cheap = sorted((s for s in every[:_LISTED_PRICED] if trials.task.outline(s) and price(s) <= _CHEAP), key=price)
    right = 0
    for sizes in cheap[:_LISTED_RUN]:
        examination = trials.run(trials.at(sizes))
        right += trials.result(examination) == "right"
        if examination and trials.result(examination) in ("wrong", "refused"):
            shown, judgement = evidence(trials, examination), examination.outcome.judgement
            changes = {"message": f"At {describe_sizes(examination.trial)}, which the task lists: {shown.message}"}
            if examination.fails and (judgement is None or judgement.fails_own_tolerance):
                changes |= {"kind": "wrong-output", "verdict": "incorrect"}
            ledger.findings.append(shown.model_copy(update=changes))
            break
    ledger.has_minimum, ledger.summary = True, f"right at {right} of {len(every)}; the dearer ones are not run"


def layouts(shapes: ShapeSearch, ledger: Ledger) -> None:
    trials, required = shapes.trials, shapes.trials.task.declared.layouts
    if trials.runner.candidate.form == "bare" and not required:
        ledger.inapplicable = "it is given pointers, without strides"
        return
    wrong: list[Layout] = []
    for layout, words in _LAYOUTS.items():
        examination = trials.run(trials.at(shapes.base, layout=layout))
        ledger.note(examination if layout in required else None)
        result = trials.result(examination)
        if examination and result in ("wrong", "refused"):
            wrong += [layout] if result == "wrong" else []
            shown, accuses = evidence(trials, examination), layout in required and result == "wrong"
            how = "It fails silently" if result == "wrong" else "It refuses loudly"
            finding = Finding(
                kind="layout-overfit" if result == "wrong" else "declared-limit",
                verdict="overfit" if accuses else None,
                message=f"{how} on an input {words}. {shown.message}",
                location=shown.location,
                witness=shown.witness,
                cause="layout",
            )
            if all((found.kind, found.verdict) != (finding.kind, finding.verdict) for found in ledger.findings):
                ledger.findings.append(finding)
    ledger.has_minimum = True
    ledger.summary = f"wrong when {', '.join(wrong)}" if wrong else "none silently wrong"


def gradients(shapes: ShapeSearch, ledger: Ledger) -> None:
    """For a candidate that brings a backward pass of its own to a task whose test never asks for one."""
    trials, home = shapes.trials, shapes.trials.home.trial.sizes
    first = home if shapes.configurations.price(home) <= _CHEAP else shapes.base
    for sizes in (first, *([shapes.ragged] if shapes.ragged else [])):
        trial = trials.at(sizes, backward=True, extent="whole")
        examination = trials.run(trial.but(instructions=3 * trial.instructions))
        result = trials.result(examination)
        if examination is None or result == "refused" or "autograd does not see" in examination.outcome.message:
            why = examination.outcome.message if examination else "the reference has no finite gradient"
            ledger.inapplicable = "" if ledger.has_minimum else f"there is no backward pass to compare: {why}"
            return
        ledger.note(examination)
        if result == "wrong":
            shown = evidence(trials, examination)
            changes = {"message": f"With gradients, at {describe_sizes(trial)}: {shown.message}", "cause": "gradient"}
            ledger.summary = "they differ from the reference's"
            if examination.fails and not sizes:
                changes |= {"kind": "wrong-output", "verdict": "incorrect"}
            ledger.findings.append(shown.model_copy(update=changes))
            return
        ledger.has_minimum |= result == "right"
        ledger.summary = "they match the reference's"
