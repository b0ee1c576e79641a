"""Measured speed points: records each side's trace, has them timed together, and refuses what physics does."""

from __future__ import annotations

from typing import Any

from validator.engine.observation import Observation
from validator.engine.runner import Runner
from validator.hardware.estimate import Estimate, median_of
from validator.hardware.messages import Card, Timed
from validator.model.errors import Limitation
from validator.model.report import SpeedPoint
from validator.model.trace import Recording
from validator.model.trial import Trial
from validator.ptxsim.memory import Bytes
from validator.sandbox.wire import Message
from validator.tasks.task import Outline

_MOST_CALLS, _BYTES_OF_ALL_CALLS = 7, 1 << 30
_SECONDS = 5.0  # for one point, once each side has its fewest samples
_PHYSICS_SLACK = 0.8


def as_timed(trial: Trial, outline: Outline) -> Trial:
    """Several calls on one model, each with new inputs."""
    calls = min(max(1, _BYTES_OF_ALL_CALLS // max(1, outline.unavoidable_bytes)), _MOST_CALLS)
    return trial.but(device="cuda", extent="whole", metered=False, calls=calls, fill="nan", schedule="run-to-barrier")


def floor_of(outline: Outline, card: Card) -> float:
    """The seconds that its bytes need, but for those that may stay in the cache."""
    return _PHYSICS_SLACK * max(0, outline.unavoidable_bytes - card.cache_bytes) / card.bytes_per_second


def _reference(runner: Runner, trial: Trial) -> Recording:
    recording = runner.task.recording(trial.but(calls=1))
    if sum(event["kind"] == "call" for event in recording.events) != 1:
        raise Limitation("the reference calls its function more than once")
    return recording


def point(trial: Trial, runner: Runner, outline: Outline, ours: Observation, theirs: Observation | None) -> SpeedPoint:
    """Both runs must have been judged right. The reference is timed too, where its operators can be."""
    assert runner.gpu and ours.recording
    recordings = [ours.recording, *([theirs.recording] if theirs and theirs.recording else [])]
    try:
        *times, reference = _measured(runner, [*recordings, _reference(runner, ours.trial)], trial.seed)
        gain: Estimate | None = reference.over(times[0])
    except Limitation:
        times, reference, gain = _measured(runner, recordings, trial.seed), Estimate(0, 0, 0), None
    floor = floor_of(outline, runner.gpu.card)
    # A reference that beats the floor too shows that the task does not need all those bytes.
    if times[0].high < floor <= (reference.value or floor):
        raise Limitation(f"its time of {times[0].value:.2g} s is under the {floor:.2g} s that the task's bytes need")
    speedup = times[1].over(times[0]) if times[1:] else None
    return SpeedPoint(
        trial=trial,
        role="drawn" if trial.sizes or trial.values else "measured",
        seconds=times[0].value,
        seconds_interval=(times[0].low, times[0].high),
        baseline_seconds=times[1].value if speedup else None,
        speedup=speedup and speedup.value,
        speedup_interval=speedup and (speedup.low, speedup.high),
        reference_speedup=gain and gain.value,
        reference_speedup_interval=gain and (gain.low, gain.high),
        roofline_share=outline.unavoidable_bytes / runner.gpu.card.bytes_per_second / times[0].value,
        bound="",
        launches=len(ours.launches) // len(ours.calls),
        kernel_share=None,
        operations=outline.operations,
    )


def _measured(runner: Runner, recordings: list[Recording], seed: int) -> list[Estimate]:
    assert runner.gpu
    blobs: list[Bytes] = []

    def span(own: list[Bytes]) -> list[int]:
        blobs.extend(own)
        return [len(blobs) - len(own), len(blobs)]

    sides: list[dict[str, Any]] = [
        {"trace": r.events, "task_blobs": span(r.task_blobs), "blobs": span(r.blobs)} for r in recordings
    ]
    reply = runner.gpu.ask(Message({"sides": sides, "seed": seed, "seconds": _SECONDS}, blobs), runner.task.budget)
    timed = Timed.model_validate(reply.body)
    if timed.limitation:
        raise Limitation(timed.limitation)
    estimates = list(map(median_of, timed.samples))
    if not all(estimate.low > 0 for estimate in estimates):
        raise Limitation("it does no work that the device's clock can see")
    return estimates
