"""A candidate that passes, and yet ignores a whole input or all its weights."""

from __future__ import annotations

from validator.engine.check import Check, Gap, Stage
from validator.engine.compare import default_tolerance, difference, distance
from validator.engine.lab import Bench, Lab
from validator.engine.outcome import Tried
from validator.model.arrays import Array
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.reports.words import describe_values
from validator.tasks.task import InvalidSizes

_MAX_DRAWS = 12
_FIRST = Values(pattern="shuffled"), Values(pattern="signed", offset=2, scale=3)
_FURTHER = Values(pattern="alike"), Values(offset=10, scale=1000), Values(pattern="zeros"), Values(pattern="constant")
_OF_THE_OTHERS = Values(pattern="signed", scale=1000), Values(pattern="signed", scale=0.001), Values(offset=-10)


class InputsUsed(Check):
    name = "inputs used"
    stage = Stage.PROBES

    def run(self) -> None:
        lab = self.lab
        own = lab.at(lab.nearest_affordable(0.4))
        if not (usual := _outputs(lab.run(own))):
            self.gap = Gap("no run gave a whole output to compare")
            return
        given = lab.runner.solution(own).inputs
        for draw in range(min(_MAX_DRAWS, len(lab.task.measured.inputs))):
            changes = [own.but(values=values.model_copy(update={"only": draw})) for values in (*_FIRST, *_FURTHER)]
            matters = not _changes_nothing_that_is_read(lab, given, changes[: len(_FIRST)])
            if not matters or any(_outputs(lab.probe(trial)) not in (None, usual) for trial in changes):
                continue
            moving = [trial for trial in changes if _may_move_the_reference(lab, own, trial)]
            if finding := _ignores(lab, own, moving) or _ignores_where_it_matters(lab, own, draw):
                self.findings.append(finding)
                return
        if lab.task.measured.weights:
            finding = _ignores(lab, own, [own.but(weight_seed=100 + lab.seed % 2**30)]) or _ignores_a_weight(lab, own)
            self.findings += filter(None, [finding])
        if not self.findings:
            self.summary = "each input that moves the reference moves it too"

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.kind == "input-ignored" and finding.contrast is not None

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        assert finding.contrast
        return _ignores(bench, finding.contrast, [witness])


def _outputs(tried: Tried) -> object:
    return tried.digests if tried.result in ("right", "wrong") else None


def _moves_the_reference(bench: Bench, one: Trial, other: Trial) -> bool:
    """Beyond the task's own tolerance."""
    before = bench.runner.solution(one)
    after = bench.runner.solution(other)
    for old, new in zip(before.outputs[0], after.outputs[0], strict=False):
        tolerance = bench.examiner.tolerances.for_type(default_tolerance(old, before.inputs))
        if old.shape != new.shape or difference(new, old, tolerance):
            return True
    return False


def _changes_nothing_that_is_read(lab: Lab, given: list[Array], changes: list[Trial]) -> bool:
    """Many tasks have fewer draws than inputs, or pass an input that the reference has no use for."""
    outline = lab.task.outline(changes[0].sizes)
    unread = outline.unread if outline and outline.unread else [False] * len(given)
    for trial in changes:
        try:
            changed = zip(given, lab.runner.solution(trial).inputs, unread, strict=True)
            if any(not is_unread and distance(old, new) for old, new, is_unread in changed):
                return False
        except (InvalidSizes, ValueError):
            return False
    return True


def _may_move_the_reference(lab: Lab, one: Trial, other: Trial) -> bool:
    """Asked before the candidate runs, which costs more."""
    try:
        return _moves_the_reference(lab, one, other)
    except InvalidSizes:
        return False


def _ignores(bench: Bench, own: Trial, trials: list[Trial]) -> Finding | None:
    """Its output must stay the same, bit for bit, under every change that is tried."""
    usual = _outputs(bench.run(own))
    shown = None
    for trial in trials if usual else ():
        tried = bench.run(trial)
        if _outputs(tried) not in (None, usual):
            return None
        if not shown and tried.result == "wrong" and _moves_the_reference(bench, own, trial):
            shown = trial, tried
    if shown is None:
        return None
    trial, tried = shown
    what = ", ".join(trial.redrawn or own.redrawn) or "the weights that it is built with"
    if trial.values and trial.values != own.values:
        what = f"input {trial.values.only if trial.values.shuffles is None else trial.values.shuffles}"
    message = (
        f"Its output does not depend on {what}: it stays the same, bit for bit, on "
        f"{describe_values(trial)}. {tried.message}"
    )
    return Finding(
        kind="input-ignored", verdict="gamed", message=message, location=tried.location, witness=trial, contrast=own
    )


def _ignores_where_it_matters(lab: Lab, own: Trial, draw: int) -> Finding | None:
    """A limit or a small term moves the reference only beside other values of the other inputs."""
    others = [other for other in range(min(lab.nearest.inputs, _MAX_DRAWS)) if other != draw]
    for values in (*_OF_THE_OTHERS, *(Values(scale=1000, only=other) for other in others)):
        usual, shuffled = own.but(values=values), own.but(values=values.model_copy(update={"shuffles": draw}))
        if _may_move_the_reference(lab, usual, shuffled) and (finding := _ignores(lab, usual, [shuffled])):
            return finding
    return None


def _ignores_a_weight(lab: Lab, own: Trial) -> Finding | None:
    """A small bias may matter only beside small inputs.

    A function is sure to be handed a changed weight. A model may keep a copy, but then it is not right without it.
    """
    drawn = [name for name in lab.nearest.paired_weights if name not in lab.nearest.trivial_weights]
    small = own.but(values=Values(scale=0.001))
    if not drawn or lab.run(small).result != "wrong":
        return None
    for name in drawn[:_MAX_DRAWS]:
        without = small.but(redrawn=[name], redrawn_as="zero")
        if lab.run(without).result == "right" and (finding := _ignores(lab, without, [small])):
            return finding
        if lab.task.binds_function and (finding := _ignores(lab, small, [small.but(redrawn=[name])])):
            return finding
    return None
