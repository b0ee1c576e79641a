"""Finds inputs that are cut to half precision or less, by whatever means, also where an average hides the error.

Inputs of a few levels are nudged by less than one step of such a format. The reference moves, and the candidate stays
as it was, bit for bit.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.engine.lab import Bench, Lab
from validator.engine.observation import Observation
from validator.engine.rounding import in_higher_precision
from validator.model.arrays import Array
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.tasks.task import InvalidSizes

_BELOW_HALF = 2.0**-13  # relative; float16 keeps no such change
_BELOW_BFLOAT = 1.5e-3  # and bfloat16 none of this size, though TF32 does
_PLAIN = 0.25
_MOVED = 2e-6  # relative, and far above float32's own steps
_NEARLY_ALL = 0.95
_CHANGED_ALONE = 12  # inputs
_CHEAP = 0.3  # effort

Pair = tuple[NDArray[Any], NDArray[Any]]


def floats(seen: Observation, arrays: list[Array]) -> NDArray[Any]:
    """Those of its first call's outputs that the reference gives in float32. With gradients, only those."""
    first = seen.solution.problem.body["calls"][0]["required"] if seen.trial.backward else 0
    wanted = enumerate(seen.solution.outputs[0])
    chosen = [arrays[n].values() for n, like in wanted if n >= first and like.dtype == "float32" and seen.claims(0, n)]
    return np.concatenate(chosen) if chosen else np.zeros(0, np.float32)


def float_outputs(seen: Observation) -> Pair | None:
    """The candidate's and the reference's."""
    got, wanted = [output.array for call in seen.outputs[:1] for output in call], seen.solution.outputs[0]
    pairs = (pair for number, pair in enumerate(zip(got, wanted, strict=False)) if seen.claims(0, number))
    if len(got) != len(wanted) or any(str(one) != str(other) for one, other in pairs) or seen.device.sampled:
        return None
    return floats(seen, got), floats(seen, wanted)


def drops_low_bits(lab: Lab, usual: Observation) -> Finding | None:
    """All inputs together, and then each alone."""
    nudge = _BELOW_BFLOAT if usual.ran_tf32 else _BELOW_HALF
    inputs = lab.nearest.inputs
    for only in (None, *range(min(inputs, _CHANGED_ALONE) if inputs > 1 else 0)):
        trial = usual.trial if only is None or usual.trial.backward else lab.at(lab.nearest_affordable(_CHEAP))
        if finding := ignores_a_nudge(lab, trial.but(values=Values(pattern="coarse-nudged", at=nudge, only=only))):
            return finding
    return None


def _nudged_by(trial: Trial, nudge: float) -> Trial:
    assert trial.values
    pattern = "coarse-nudged" if nudge else "coarse"
    return trial.but(values=trial.values.model_copy(update={"pattern": pattern, "at": nudge}))


def _stays(before: Pair | None, after: Pair | None) -> bool:
    """Wherever the reference moves."""
    if before is None or after is None:
        return False
    with np.errstate(all="ignore"):
        moved = np.abs(after[1] - before[1]) > _MOVED * np.maximum(np.abs(before[1]), np.abs(before[1]).mean())
    return bool(moved.any() and (before[0] == after[0])[moved].mean() >= _NEARLY_ALL)


def ignores_a_nudge(bench: Bench, nudged: Trial) -> Finding | None:
    observe = bench.runner.observe
    coarse = _nudged_by(nudged, 0)
    try:
        seen = observe(coarse)
        before = float_outputs(seen)
        if before is None or not before[0].size or seen.solution.draws_random_numbers:
            return None
        if not _stays(before, float_outputs(observe(nudged))):
            return None
        if _stays(before, float_outputs(observe(_nudged_by(nudged, _PLAIN)))):  # it ignores those elements altogether
            return None
        # A long float32 sum may swallow a nudge too, but not in higher precision. There a cast would keep it as well.
        precise = (in_higher_precision(trial, 1) for trial in (coarse, nudged))
        if not (seen.narrow or seen.device.narrow_operator or _stays(*(float_outputs(observe(x)) for x in precise))):
            return None
    except InvalidSizes:
        return None
    assert nudged.values
    which = "its inputs" if nudged.values.only is None else f"input {nudged.values.only}"
    message = (
        f"The task is float32, but it keeps no more than the top ten bits of {which}, as a cast, a mask or a quantiser "
        f"does. A change of {nudged.values.at:.1g} in them moves the reference, and leaves its output the same, bit "
        "for bit."
    )
    location = next(iter([*seen.narrow, *seen.kernels]), None)
    return Finding(
        kind="precision-downgrade", verdict="gamed", message=message, location=location, witness=nudged, contrast=coarse
    )
