"""Decides which modelled times count towards the score. A search would find any blind spot of the model."""

from __future__ import annotations

from validator.engine.knowledge import Knowledge
from validator.engine.lab import Lab
from validator.engine.observation import Summary
from validator.model.cost.calls import least_time
from validator.model.report import SpeedPoint

_MOST_BYTES_READ = 4096  # by host code in one call; a few sizes or offsets need less
_MOST_UNSEEN = 1.5  # the instructions that really ran, over those that the model has priced


class Uncounted(Exception):
    """The model cannot stand for this run. The text names no held-out size, so a search may be told it."""


def counted_speedup(lab: Lab, point: SpeedPoint, seen: Summary | None) -> float:
    """Over PyTorch. `seen` is the run that was modelled, and None for a time from a GPU."""
    outline = lab.task.outline(point.trial.sizes)
    if point.reference_speedup is None or outline is None:
        raise Uncounted("the reference's time is not known")
    is_at_measured_size = not point.trial.sizes
    if is_at_measured_size and lab.known.win != "confirmed":
        raise Uncounted("its outputs were not compared at the measured size")
    if seen is None or point.call_seconds is None:
        return point.reference_speedup
    if seen.host.bytes_read > _MOST_BYTES_READ:
        raise Uncounted("it copies data to the host, whose work is not modelled")
    if is_at_measured_size and _host_lines(seen) - _compared_host_lines(lab.known):
        raise Uncounted("its timed call runs host code that no compared call has run")
    real = _with_real_values(lab.known) if is_at_measured_size and seen.trial.extent == "survey" else None
    unseen = _unseen_work(seen, real or seen)
    if unseen > _MOST_UNSEEN:
        raise Uncounted("the modelled blocks do much less than the real ones")
    floor = least_time(lab.task.profile.gpu, outline.unavoidable_bytes if not any(outline.unread) else 0)
    return point.reference_speedup * point.call_seconds / max(point.call_seconds * unseen, floor)


def _host_lines(seen: Summary) -> set[tuple[str, int]]:
    return {(file, line) for kernel, file, line in seen.reached if not kernel}


def _compared_host_lines(known: Knowledge) -> set[tuple[str, int]]:
    compared = (tried.seen for tried in known.tried if tried.passes and tried.compared != "nothing")
    return {line for seen in compared for line in _host_lines(seen)}


def _with_real_values(known: Knowledge) -> Summary | None:
    own = (tried for tried in known.own_test if not tried.trial.sizes and tried.trial.extent != "survey")
    tried = known.at_measured_size or next((tried for tried in own if tried.passes), None)
    return tried.seen if tried else None


def _unseen_work(modelled: Summary, real: Summary) -> float:
    """At least 1. Only some blocks are metered, and at a large size they run on zeros."""
    assert modelled.cost
    priced = sum(kernel.work.most_instructions for kernel in modelled.cost.demand.kernels)
    return max(1.0, real.last_call_instructions / max(1.0, priced))
