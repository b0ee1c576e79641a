"""Times traces against each other, in a way that none of them can steer."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from validator.hardware import estimate
from validator.hardware.executor import Executor
from validator.hardware.port import Port
from validator.model import trace
from validator.model.errors import Limitation
from validator.ptxsim.memory import Bytes

_MOST_SAMPLES, _TARGET_SPREAD = 60, 0.02
_HOLD_MARGIN = 1.5
_MOST_ROUNDS_LOST = 4
_AGREEMENT = 1e-2  # of an output's scale; atomics may move its last bits


@dataclass
class Side:
    events: list[trace.Event]
    task_blobs: list[Bytes]
    blobs: list[Bytes]
    checked: list[list[torch.Tensor]] = field(default_factory=list)  # each call's outputs, as the judge saw them
    samples: list[float] = field(default_factory=list)
    hold_seconds: float = 0.0
    rounds_lost: int = 0  # in a row, because the device waited for the host

    def warm_up(self, port: Port) -> None:
        """The first round is the one that the judge's own trial checks; the second compiles and tunes nothing."""
        poisoned = Executor(port, self.task_blobs, self.blobs, 0xFF)
        poisoned.run(self.events, lambda outputs: self.checked.append([output.clone() for output in outputs]))
        self.round(port)
        self.samples.clear()
        self.rounds_lost = 0

    def round(self, port: Port) -> None:
        """On new memory and newly loaded modules, so nothing that it kept on the device has seen these inputs."""
        executor, checked = Executor(port, self.task_blobs, self.blobs, None), iter(self.checked)
        executor.hold_seconds = self.hold_seconds

        def compare(outputs: list[torch.Tensor]) -> None:
            if not all(map(_agree, outputs, next(checked))):
                raise Limitation("its outputs change from one timed run to the next")

        executor.run(self.events, compare)
        calls = executor.seconds[1:] or executor.seconds  # a first call may pack its weights
        timed = [seconds for seconds in calls if seconds is not None]
        self.samples += timed
        self.hold_seconds = _HOLD_MARGIN * executor.host_seconds
        self.rounds_lost = 0 if timed else self.rounds_lost + 1
        if self.rounds_lost >= _MOST_ROUNDS_LOST:
            raise Limitation("the GPU waits for the host during a call, so its time would be the host's")


def _agree(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    got, wanted = got.float(), wanted.float()
    scale = float(wanted.nan_to_num(0, 0, 0).abs().mean()) if wanted.numel() else 0.0
    return bool(torch.isclose(got, wanted, _AGREEMENT, _AGREEMENT * scale, equal_nan=True).all())


def measure(port: Port, sides: Sequence[Side], seed: int, seconds: float) -> list[list[float]]:
    """Rounds alternate in a random order, until each median is known closely or the time is up."""
    for side in sides:
        side.warm_up(port)
    order, ends = random.Random(seed), time.monotonic() + seconds

    def enough(side: Side) -> bool:
        if len(side.samples) < estimate.FEWEST_SAMPLES:
            return False
        known = estimate.median_of(side.samples).spread <= _TARGET_SPREAD
        return known or len(side.samples) >= _MOST_SAMPLES or time.monotonic() > ends

    while not all(map(enough, sides)):
        for side in order.sample(sides, len(sides)):
            side.round(port)
    return [side.samples for side in sides]
