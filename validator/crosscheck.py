"""Runs kernels on both back ends: do their outputs agree, and does the cost model rank them as the GPU does?"""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from validator import prepare
from validator.engine.compare import Tolerance, default_tolerance, difference, magnitude
from validator.engine.examine import Examiner
from validator.engine.observation import Observation
from validator.engine.runner import Runner
from validator.engine.timing import surveyed
from validator.fuzz.plan import INSTRUCTIONS
from validator.model.errors import Limitation, OutOfTime
from validator.model.trial import Trial
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space

_SECONDS_EACH = 60.0
_GROWTH = (16, 256)  # of its largest data axis, so that the times are more than a launch's
_MOST_BYTES = 256 << 20


@dataclass
class Compared:
    name: str
    card: str = ""
    outputs: str = ""
    agree: bool = False
    times: list[tuple[float, float]] = field(default_factory=list)  # modelled and measured


def pairs_in(folders: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """`X.cu` beside `X.py` or `X_ref.py`, or `kernel.*` beside `ref.py`."""
    for kernel in sorted(
        path for folder in folders for path in folder.rglob("*") if path.suffix == ".cu" or path.name == "kernel.py"
    ):
        names = ("ref.py",) if kernel.stem == "kernel" else (f"{kernel.stem}_ref.py", f"{kernel.stem}.py")
        yield from [(kernel, kernel.with_name(name)) for name in names if kernel.with_name(name).is_file()][:1]


def compare(kernel: Path, reference: Path, progress: prepare.Progress) -> Compared:
    found = Compared(str(kernel))
    with prepare.open_runner(kernel, reference, None, _SECONDS_EACH, progress, device="cuda") as runner:
        assert runner.gpu
        found.card = f"{runner.gpu.card.name} ({runner.gpu.card.driver})"
        try:
            trial = Trial(seed=1, instructions=INSTRUCTIONS, schedule="lockstep")
            found.agree, found.outputs = _outputs(runner.observe(trial), runner.observe(trial.but(device="cuda")))
            stopwatch = Examiner(runner, prepare.tolerances(runner.task, None, None)).stopwatch(None)
            for sizes in _sizes(runner):
                cost, point = stopwatch.cost(runner, timed := surveyed(sizes, 1)), stopwatch.point(timed)
                found.times += [(cost.seconds, point.seconds)] if cost and point else []
        except (Limitation, OutOfTime) as gap:
            found.outputs = found.outputs or f"not compared: {gap}"
    return found


def _sizes(runner: Runner) -> Iterator[Sizes]:
    yield {}
    data = [axis for axis in Space(runner.task, ()).axes if axis.kind == "data"]
    for axis in sorted(data, key=lambda axis: axis.measured)[:1]:
        larger = (axis.set({}, axis.measured * factor) for factor in _GROWTH)
        yield from (
            sizes for sizes in larger if (outline := runner.task.outline(sizes)) and outline.bytes <= _MOST_BYTES
        )


def _outputs(simulated: Observation, real: Observation) -> tuple[bool, str]:
    for where, seen in (("the simulator", simulated), ("the GPU", real)):
        if seen.report.ending != "returned":
            return False, f"not compared: on {where}, {seen.report.message or seen.report.ending}"
    words = "the same bits"
    for ours, theirs in ((a.array, b.array) for a, b in zip(simulated.outputs[0], real.outputs[0], strict=True)):
        if bits := difference(ours, theirs, Tolerance(0, 0)):
            usual = default_tolerance(theirs, simulated.solution.inputs)
            if difference(ours, theirs, Tolerance(usual * magnitude(theirs), usual)):
                return False, bits.describe(ours.shape)
            words = f"{bits.wrong} of {bits.compared} elements differ by rounding, at most {bits.largest_error:.2g}"
    return True, words


def rank_agreement(times: Sequence[tuple[float, float]]) -> float | None:
    """Spearman's."""
    if len(times) < 3:
        return None
    ranks = np.argsort(np.argsort(np.array(times), axis=0), axis=0)
    return statistics.correlation(*ranks.T.tolist())
