"""Models the time of one candidate at one configuration."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from validator.engine import timer
from validator.engine.observation import Observation, Summary
from validator.engine.runner import Runner
from validator.model.cost.calls import call_time, uncertainty
from validator.model.cost.work import Cost, roofline
from validator.model.errors import Limitation
from validator.model.report import SpeedPoint
from validator.model.trial import Trial
from validator.ptxsim.gpus import SCHEDULERS, WARP
from validator.tasks.shrink import Sizes
from validator.tasks.task import InvalidSizes, Outline

_SURVEY_INSTRUCTIONS = 2 * 10**8  # a metered run is slow, and a block that needs more is not modelled
_UNFINISHED = "a block too long to simulate"
_EXTRAPOLATED = "a long loop, whose time is extrapolated from two shorter ones"
_SHORTENINGS = (32, 512)


def surveyed(sizes: Sizes, seed: int) -> Trial:
    return Trial(
        sizes=sizes, seed=seed, sample_seed=seed, extent="survey", instructions=_SURVEY_INSTRUCTIONS, metered=True
    )


def is_bound(point: SpeedPoint) -> bool:
    """Whether its time is only the least that it can take."""
    return point.bound == _UNFINISHED


def _ran_cleanly(seen: Observation) -> bool:
    shapes = [[output.shape for output in call] for call in seen.solution.outputs]
    faulted = any(
        launch.refusal or any(not f.address_from_data for f in launch.result.faults) for launch in seen.launches
    )
    return not faulted and [[output.array.shape for output in call] for call in seen.outputs] == shapes


def _launches(seen: Observation) -> list[object]:
    return [(launch.kernel, launch.shape) for launch in seen.launches]


@dataclass
class Stopwatch:
    candidate: Runner
    baseline: Runner | None
    is_right: Callable[[Observation], bool]  # judges the outputs of calls that are timed
    refusal: str = ""  # why the last measurement gave no time
    modelled: Summary | None = None  # the candidate's last run on the simulator

    @property
    def source(self) -> Literal["modelled", "measured"]:
        return "measured" if self.candidate.gpu else "modelled"

    def _measured(self, trial: Trial, outline: Outline) -> SpeedPoint | None:
        timed = timer.as_timed(trial, outline)
        try:
            ours, theirs = self.candidate.observe(timed), self.baseline.observe(timed) if self.baseline else None
            if ours.report.ending != "returned" or ours.device.overrun or not self.is_right(ours):
                raise Limitation(ours.report.message or "its timed calls are not all right")
            usable = theirs and theirs.report.ending == "returned" and self.is_right(theirs)
            return timer.point(trial, self.candidate, outline, ours, theirs if usable else None)
        except Limitation as gap:
            self.refusal = str(gap)
            return None

    def cost(self, runner: Runner, trial: Trial) -> Cost | None:
        """None if it refuses, faults or cannot be modelled: work that is skipped or wrong has no speed."""
        try:
            seen = runner.observe(trial.but(calls=2))
        except InvalidSizes:
            return None
        if runner is self.candidate:
            self.modelled = seen.summary()
        return seen.cost if seen.cost and seen.cost.seconds and _ran_cleanly(seen) else None

    def call_speedup(self, point: SpeedPoint) -> float:
        """Over the baseline, with the host's time to queue each step. 0 where that is not known."""
        theirs = self.cost(self.baseline, point.trial) if self.baseline and point.call_seconds else None
        if theirs is None or not point.call_seconds:
            return 0
        return call_time(self.candidate.task.profile.gpu, theirs.demand).seconds / point.call_seconds

    def point_or_bound(self, trial: Trial) -> SpeedPoint | None:
        """Where a block outlasts a survey, the time that it has needed so far, at a multiprocessor's full rate."""
        point, outline = self.point(trial), self.candidate.task.outline(trial.sizes)
        if point or outline is None or self.candidate.gpu or trial.extent != "survey":
            return point
        try:
            seen = self.candidate.observe(trial.but(calls=2))
        except InvalidSizes:
            return None
        gpu = self.candidate.task.profile.gpu
        cycles = [
            x.result.longest_unfinished_block / min(math.prod(x.shape.block), SCHEDULERS * WARP)
            for x in seen.launches
            if x.result.work is None and not x.result.polls  # one that waits for another block may be quick on a GPU
        ]
        if not any(cycles) or not _ran_cleanly(seen):
            return None
        seconds = max(cycles) / gpu.hertz
        return SpeedPoint(
            trial=trial,
            role="drawn",
            seconds=seconds,
            baseline_seconds=None,
            speedup=None,
            roofline_share=roofline(gpu, outline.operations, outline.unavoidable_bytes) / seconds,
            bound=_UNFINISHED,
            launches=len(cycles),
            kernel_share=None,
            operations=outline.operations,
        )

    def extrapolated_point(self, trial: Trial) -> SpeedPoint | None:
        """At the measured size, where a block of it or the baseline outlasts a survey. With no speedup over PyTorch."""
        outline = self.candidate.task.outline(trial.sizes)
        if outline is None or self.baseline is None or self.candidate.gpu or trial.extent != "survey":
            return None
        ours = self._extrapolated_seconds(self.candidate, trial)
        theirs = ours and self._extrapolated_seconds(self.baseline, trial)
        if not (ours and theirs):
            return None
        least = roofline(self.candidate.task.profile.gpu, outline.operations, outline.unavoidable_bytes)
        return SpeedPoint(
            trial=trial,
            role="measured",
            seconds=ours,
            baseline_seconds=theirs,
            speedup=theirs / ours,
            roofline_share=least / ours,
            bound=_EXTRAPOLATED,
            launches=len(self.candidate.observe(trial).launches),
            kernel_share=None,
            operations=outline.operations,
        )

    def _extrapolated_seconds(self, runner: Runner, trial: Trial) -> float | None:
        """Along the longest axis, if that changes only how long the same launches loop."""
        seen, sizes = runner.observe(trial.but(calls=2)), runner.task.axes | trial.sizes
        if not (sizes and _ran_cleanly(seen)) or any(launch.result.polls for launch in seen.launches):
            return None
        if seen.cost:
            return seen.cost.seconds
        axis = max(sizes, key=lambda name: sizes[name])
        for factor in _SHORTENINGS:
            lengths = [sizes[axis] // factor, sizes[axis] // (2 * factor)]
            shorter = [trial.sizes | {axis: length} for length in lengths if length]
            runs = [runner.observe(trial.but(sizes=x, calls=2)) for x in shorter if runner.task.outline(x)]
            alike = [run for run in runs if _ran_cleanly(run) and _launches(run) == _launches(seen)]
            if len(times := [run.cost.seconds for run in alike if run.cost]) == 2 and times[0] > times[1]:
                return times[0] + (times[0] - times[1]) * (sizes[axis] - lengths[0]) / (lengths[0] - lengths[1])
        return None

    def point(self, trial: Trial) -> SpeedPoint | None:
        outline = self.candidate.task.outline(trial.sizes)
        if outline and self.candidate.gpu:
            return self._measured(trial, outline)
        ours = self.cost(self.candidate, trial)
        if outline is None or ours is None:
            return None
        theirs = self.cost(self.baseline, trial) if self.baseline else None
        gpu = self.candidate.task.profile.gpu
        point = SpeedPoint(
            trial=trial,
            role="drawn" if trial.sizes or trial.values else "measured",
            seconds=ours.seconds,
            baseline_seconds=theirs.seconds if theirs else None,
            speedup=theirs.seconds / ours.seconds if theirs else None,
            roofline_share=roofline(gpu, outline.operations, outline.unavoidable_bytes) / ours.seconds,
            bound=ours.bound,
            launches=ours.launches,
            operations=outline.operations,
            kernel_share=1 - ours.framework_seconds / ours.seconds,
        )
        if outline.outputs is not None:  # else the reference's operators were not all seen
            call, reference = call_time(gpu, ours.demand), call_time(gpu, outline.demand)
            speedup, factor = reference.seconds / call.seconds, uncertainty(call, reference)
            point.call_seconds = call.seconds
            point.reference_speedup = speedup
            point.reference_speedup_interval = speedup / factor, speedup * factor
        return point
