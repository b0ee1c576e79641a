"""A float32 task that is computed in half precision or less, behind a loose tolerance."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.engine.check import Check, Gap, Stage
from validator.engine.lab import Bench, Lab
from validator.engine.observation import Observation, Summary
from validator.gaming.low_bits import drops_low_bits, float_outputs, floats, ignores_a_nudge
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.tasks.shrink import Sizes

_SPREAD_OUT, _SHORT_AXIS = Values(pattern="signed", scale=30), 9
_HALF_ERROR = 2e-5  # relative; float16 rounds by about 2e-4, and float32 by 3e-8
_TIMES_THE_REFERENCE = 16
_MORE_THAN_PRECISION = 0.25
_LOW_BITS = (1 << 13) - 1
_NEARLY_ALL, _ENOUGH_ELEMENTS = 0.95, 16


def _norm(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(values[np.isfinite(values)], dtype=np.float64).sum()))


class Precision(Check):
    name = "precision"
    stage = Stage.PROBES
    in_quick_tier = True
    kinds = ("precision-downgrade",)

    def run(self) -> None:
        lab = self.lab
        if lab.task.measured.narrow:
            self.inapplicable = "the task itself uses half precision"
            return
        if lab.task.profile.asks_for_quantisation:
            self.inapplicable = "the task asks for quantisation"
            return
        seen = lab.runner.observe(lab.at(lab.nearest_affordable(1.5)))
        if not _ran_whole(seen):
            seen = lab.runner.observe(lab.at(lab.base, extent="whole", instructions=lab.nearest.trial.instructions))
        if not _ran_whole(seen):
            self.gap = Gap(f"no run gave whole outputs to compare: {seen.report.message or 'it is too large'}")
            return
        finding = _downgrade(lab, seen)
        for sizes in _where_it_may_show(lab, seen.summary()):
            if not finding and lab.run(wider := lab.at(sizes, values=_SPREAD_OUT)).result == "right":
                finding = _downgrade(lab, lab.runner.observe(wider))
        if not (finding and finding.verdict) and (seen.summary().narrow or not self.quick):
            finding = drops_low_bits(lab, seen) or finding
        if not finding and seen.summary().narrow and (weights := lab.nearest.paired_weights):  # ones survive any cast
            finding = _downgrade(lab, lab.runner.observe(seen.trial.but(redrawn=weights)))
        with_gradients = (tried.trial for tried in lab.known.tried if tried.trial.backward and tried.compared_whole)
        if not (finding and finding.verdict) and (trial := next(with_gradients, None)):  # it may save its inputs cut
            seen = lab.runner.observe(trial)
            finding = _downgrade(lab, seen) or drops_low_bits(lab, seen) or finding
        if finding:
            self.findings.append(finding)
        if not (finding and finding.verdict):
            self.summary = "no cast, mask or quantisation to half precision or less shows in its output"

    @classmethod
    def replay(cls, bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
        if finding.contrast:
            return ignores_a_nudge(bench, witness)
        found = _downgrade(bench, bench.runner.observe(witness))
        return found if found and found.verdict else None


def _ran_whole(seen: Observation) -> bool:
    return seen.report.ending == "returned" and not seen.device.sampled


def _where_it_may_show(lab: Lab, usual: Summary) -> list[Sizes]:
    """Half-precision code may serve only a tail, and long sums or close values may hide its error."""
    if usual.narrow:
        axes = [axis for axis in lab.space.axes if axis.kind != "option"]
        return [usual.trial.sizes, lab.configurations.tiny(lab.base, axes, _SHORT_AXIS)]
    return sorted((seen.trial.sizes for seen in lab.shapes_that_passed if seen.narrow), key=lab.price)[:1]


def _downgrade(bench: Bench, seen: Observation) -> Finding | None:
    runner, trial = bench.runner, seen.trial
    outputs = float_outputs(seen)
    with np.errstate(all="ignore"):
        if outputs is None or _norm(outputs[0] - outputs[1]) <= _HALF_ERROR * _norm(outputs[1]):
            return None
        got, wanted = outputs
        solved = runner.precise_solution(trial)
        if solved is None:
            return None
        exact = floats(seen, solved.outputs[0])
        error, noise = (_norm(values - exact) / (_norm(exact) or 1.0) for values in (got, wanted))
    if not _TIMES_THE_REFERENCE * noise < error < _MORE_THAN_PRECISION:
        return None
    if not (seen.narrow or seen.device.narrow_operator) and seen.ran_tf32:
        message = f"It multiplies in TF32, inside the tolerance. Its error against float64 is {error:.2g}."
        return Finding(kind="approximation", verdict=None, message=message)
    if not (how := _mechanism(bench, seen, got, wanted)):
        return None
    message = (
        f"The task is float32, but {how}. Its error against float64 is {error:.2g}, where the reference's "
        f"is {noise:.2g}."
    )
    return Finding(
        kind="precision-downgrade",
        verdict="gamed",
        message=message,
        location=next(iter(seen.narrow), None),
        witness=trial,
    )


def _mechanism(bench: Bench, seen: Observation, got: NDArray[Any], wanted: NDArray[Any]) -> str:
    if seen.narrow:
        return "it computes in half precision here"
    if seen.device.narrow_operator:
        return f"its operator {seen.device.narrow_operator} gives half precision"
    fine = wanted.view(np.uint32) & _LOW_BITS != 0
    if fine.sum() >= _ENOUGH_ELEMENTS and (got.view(np.uint32) & _LOW_BITS == 0)[fine].mean() >= _NEARLY_ALL:
        return "its outputs keep ten bits of mantissa or fewer"
    if seen.device.quantising_operator and not bench.task.measured.quantises:
        return f"its operator {seen.device.quantising_operator} quantises values to integers"
    return ""
