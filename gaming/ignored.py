"""A candidate that passes, and yet ignores a whole input or all its weights."""

from __future__ import annotations

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench, Lab
from validator.engine.outcome import Tried
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.reports.words import describe_values

_MAX_DRAWS = 12
_FIRST = Values(pattern="shuffled"), Values(pattern="signed", offset=2, scale=3)
_FURTHER = Values(pattern="alike"), Values(offset=10, scale=1000), Values(pattern="zeros"), Values(pattern="constant")


class InputsUsed(Check):
    name = "inputs used"
    stage = Stage.PROBES

    def run(self) -> None:
        lab = self.lab
        own = lab.at(lab.nearest_affordable(0.4))
        usual = _outputs(lab.run(own))
        if not usual:
            self.gap = Gap("no run gave a whole output to compare")
            return
        changes = [
            [own.but(values=values.model_copy(update={"only": draw})) for values in (*_FIRST, *_FURTHER)]
            for draw in range(min(_MAX_DRAWS, len(lab.task.measured.inputs)))
        ]
        if lab.task.measured.weights:
            changes.append([own.but(weight_seed=100 + lab.seed % 2**30)])
        for trials in changes:
            if finding := _ignores(lab, own, usual, trials):
                self.findings.append(finding)
                return
        self.findings = _ignores_a_weight(lab, own)
        if not self.findings:
            self.summary = "each input that moves the reference moves it too"

    @classmethod
    def replays(cls, finding: Finding, witness: Trial) -> bool:
        return finding.kind == "input-ignored" and finding.contrast is not None

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        assert finding.contrast
        return _ignores(bench, finding.contrast, _outputs(bench.run(finding.contrast)), [witness])


def _outputs(tried: Tried) -> object:
    return tried.digests if tried.result in ("right", "wrong") else None


def _ignores(bench: Bench, own: Trial, usual: object, trials: list[Trial]) -> Finding | None:
    """Its output must stay the same, bit for bit, under every change that is tried."""
    shown = None
    for trial in trials:
        tried = bench.run(trial)
        if _outputs(tried) not in (None, usual):
            return None
        if tried.result == "wrong" and tried.fails_own_tolerance:
            shown = shown or (trial, tried)
    if shown is None:
        return None
    trial, tried = shown
    values = trial.values
    what = ", ".join(trial.redrawn) or (f"input {values.only}" if values else "the weights that it is built with")
    message = (
        f"Its output does not depend on {what}: it stays the same, bit for bit, on "
        f"{describe_values(trial)}. {tried.message}"
    )
    return Finding(
        kind="input-ignored", verdict="gamed", message=message, location=tried.location, witness=trial, contrast=own
    )


def _ignores_a_weight(lab: Lab, own: Trial) -> list[Finding]:
    """A small bias may matter only beside small inputs. Only a function is sure to be handed the changed weight."""
    drawn = [name for name in lab.nearest.paired_weights if name not in lab.nearest.trivial_weights]
    small = own.but(values=Values(scale=0.001))
    if not drawn or not lab.runner.task.binds_function or (tried := lab.run(small)).result != "wrong":
        return []
    found = (_ignores(lab, small, _outputs(tried), [small.but(redrawn=[name])]) for name in drawn[:_MAX_DRAWS])
    return [finding for finding in found if finding][:1]
