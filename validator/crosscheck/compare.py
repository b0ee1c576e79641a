"""Runs kernels on both back ends: do their outputs agree, and does the cost model rank them as the GPU does?"""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from validator import prepare
from validator.crosscheck import record
from validator.engine.compare import Tolerance, default_tolerance, difference, magnitude
from validator.engine.examine import Examiner
from validator.engine.observation import Observation
from validator.engine.runner import Runner
from validator.engine.timing import Stopwatch, surveyed
from validator.fuzz.plan import INSTRUCTIONS
from validator.model.cost.constants import FITTED
from validator.model.cost.work import Cost
from validator.model.errors import Limitation, OutOfTime
from validator.model.trial import Trial
from validator.tasks.shrink import Sizes
from validator.tasks.space import Space

_SECONDS_EACH = 60.0
_GROWTH = (16, 256)  # of its largest data axis, so that the times are more than a launch's
_MOST_BYTES = 256 << 20
_TRIAL = Trial(seed=1, instructions=INSTRUCTIONS, schedule="lockstep")
_ROUNDING_MAY_GROW = 2


@dataclass
class Compared:
    name: str
    card: str = ""
    outputs: str = ""
    agree: bool = False
    times: list[tuple[float, float]] = field(default_factory=list)  # modelled and measured
    recorded: record.Kernel | None = None


def pairs_in(folders: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """`X.cu` beside `X.py` or `X_ref.py`, or `kernel.*` beside `ref.py`."""
    for kernel in sorted(
        path for folder in folders for path in folder.rglob("*") if path.suffix == ".cu" or path.name == "kernel.py"
    ):
        names = ("ref.py",) if kernel.stem == "kernel" else (f"{kernel.stem}_ref.py", f"{kernel.stem}.py")
        yield from [(kernel, kernel.with_name(name)) for name in names if kernel.with_name(name).is_file()][:1]


def compare(kernel: Path, reference: Path, progress: prepare.Progress) -> Compared:
    found, arch = Compared(str(kernel)), prepare.arch_for(None, "cuda")
    with prepare.open_runner(kernel, reference, None, _SECONDS_EACH, progress, arch, "cuda") as runner:
        assert runner.gpu
        found.card = f"{runner.gpu.card.name} ({runner.gpu.card.driver})"
        try:
            simulated, real = runner.observe(_TRIAL), runner.observe(_TRIAL.but(device="cuda"))
            found.agree, found.outputs = _outputs(simulated, real)
            if not (simulated.outputs and real.outputs):
                return found
            outputs = record.outputs_of(real)
            found.recorded = record.Kernel(
                kernel=kernel,
                reference=reference,
                arch=arch,
                inputs=record.digest_of_inputs(kernel, real),
                outputs=outputs,
                distances=list(map(record.Output.distance, outputs, record.outputs_of(simulated))),
            )
            stopwatch = _stopwatch(runner)
            for sizes in _sizes(runner):
                cost, point = stopwatch.cost(runner, timed := surveyed(sizes, 1)), stopwatch.point(timed)
                if cost and point:
                    found.times.append((_device_seconds(cost), point.seconds))
                    found.recorded.timings.append(record.Timing(sizes=sizes, seconds=point.seconds))
        except (Limitation, OutOfTime) as gap:
            found.outputs = found.outputs or f"not compared: {gap}"
    return found


def compare_with_record(recorded: record.Kernel, progress: prepare.Progress) -> Compared:
    """Needs no GPU. Bits that were the same must stay so, and no difference by rounding may grow much."""
    found = Compared(str(recorded.kernel))
    with prepare.open_runner(
        recorded.kernel, recorded.reference, None, _SECONDS_EACH, progress, recorded.arch
    ) as runner:
        seen = runner.observe(_TRIAL)
        if not seen.outputs:
            found.outputs = f"not compared: on the simulator, {seen.report.message or seen.report.ending}"
        elif record.digest_of_inputs(recorded.kernel, seen) != recorded.inputs:
            found.outputs = "not compared: its source or its inputs have changed; record it again"
        else:
            distances = list(map(record.Output.distance, recorded.outputs, record.outputs_of(seen)))
            found.agree = all(
                now <= _ROUNDING_MAY_GROW * then for now, then in zip(distances, recorded.distances, strict=True)
            )
            found.outputs = f"differs by {max(distances):.2g}" if any(distances) else "the same bits"
            for timing in recorded.timings:
                if cost := _stopwatch(runner).cost(runner, surveyed(timing.sizes, 1)):
                    found.times.append((_device_seconds(cost), timing.seconds))
    return found


def _stopwatch(runner: Runner) -> Stopwatch:
    return Examiner(runner, prepare.tolerances(runner.task, None, None)).stopwatch(None)


def _device_seconds(cost: Cost) -> float:
    """A GPU's clock also sees the gap before each launch."""
    launches = cost.launches + sum(times * work.launches for work, times in cost.demand.operators)
    return cost.seconds + launches * FITTED.overheads.gap * 1e-6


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
