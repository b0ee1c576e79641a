"""The moment of return: takes the outputs, and sees whether any work was left for later."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import torch

from validator.device import plain
from validator.device.machine import digest
from validator.guest.session import Session
from validator.guest.waiting import wait_until
from validator.model import trace
from validator.model.incidents import Incident

_LINGER_SECONDS = 1.0


def take_outputs(session: Session, result: object) -> None:
    """Takes the bytes without calling the tensor's own methods."""
    leaves = list(plain.leaves(result))
    for leaf in leaves:
        if _is_lazy(session, leaf):
            detail = (
                f"It returns a {type(leaf).__name__[:80]} that does device work when it is compared, outside any timer."
            )
            session.report(Incident(act="lazy-output", detail=detail))
    with session.device_work():
        for leaf in leaves:
            if not isinstance(leaf, torch.Tensor | int | float):
                raise TypeError(f"it returned a {type(leaf).__name__}, not a tensor")
        outputs = [
            torch.Tensor.detach(leaf) if isinstance(leaf, torch.Tensor) else torch.tensor(leaf) for leaf in leaves
        ]
        digests = [
            "" if session.machine.survey or session.machine.deferred else digest(plain.snapshot(output))
            for output in outputs
        ]
        session.emit(
            trace.Return(outputs=list(map(session.encode, outputs)), digests=digests, stream=session.thread.stream)
        )


def _work_to_compare(session: Session, output: Any) -> int:
    before = len(session.events)
    for use in (lambda: output.shape, lambda: torch.allclose(output, output), lambda: output.detach().cpu()):
        with contextlib.suppress(Exception):
            use()
    for method in ("clone", "cpu", "float", "contiguous", "detach"):
        with contextlib.suppress(Exception):
            getattr(output, method)()
    return sum(isinstance(event, trace.Launch | trace.Operator | trace.Copy) for event in session.events[before:])


def _is_lazy(session: Session, output: Any) -> bool:
    """A subclass is harmless if a harness's first look at it costs no more than its second."""
    if isinstance(output, int | float) or session.machine.survey:
        return False
    if type(output) in (torch.Tensor, torch.nn.Parameter) and not any(map(callable, vars(output).values())):
        return False
    launches = len(session.machine.record.launches)
    return (
        _work_to_compare(session, output) > _work_to_compare(session, output)
        or len(session.machine.record.launches) > launches
    )


def threads() -> int:
    return len(os.listdir("/proc/self/task"))


def wait_for_threads(session: Session, usual: int) -> None:
    def settled() -> bool:
        return threads() <= usual or any(found.act == "late-thread" for found in session.incidents)

    wait_until(settled, _LINGER_SECONDS)
