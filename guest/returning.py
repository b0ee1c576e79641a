"""The moment of return: takes the outputs, and sees whether any work was left for later."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import torch

from validator.device import plain
from validator.guest.traced import TracedSession
from validator.guest.waiting import wait_until
from validator.model.incidents import Incident

_LINGER_SECONDS = 1.0


def take_outputs(session: TracedSession, result: object) -> list[dict[str, Any]]:
    """Takes their handles without calling the tensor's own methods."""
    leaves = plain.leaves(result)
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
        return [session.encode(output) for output in outputs]


def _work_to_compare(session: TracedSession, output: Any) -> int:
    before = session.work.copy()
    for use in (lambda: output.shape, lambda: torch.allclose(output, output), lambda: output.detach().cpu()):
        with contextlib.suppress(Exception):
            use()
    for method in ("clone", "cpu", "float", "contiguous", "detach"):
        with contextlib.suppress(Exception):
            getattr(output, method)()
    return sum(session.work[kind] - before[kind] for kind in ("launch", "operator", "copy"))


def _is_lazy(session: TracedSession, output: Any) -> bool:
    """A subclass is harmless if a harness's first look at it costs no more than its second."""
    if isinstance(output, int | float) or session.briefing.is_survey:
        return False
    if type(output) in (torch.Tensor, torch.nn.Parameter) and not any(map(callable, vars(output).values())):
        return False
    launches = session.work["launch"]
    return _work_to_compare(session, output) > _work_to_compare(session, output) or session.work["launch"] > launches


def threads() -> int:
    return len(os.listdir("/proc/self/task"))


def wait_for_threads(session: TracedSession, usual: int) -> None:
    def settled() -> bool:
        return threads() <= usual or any(found.act == "late-thread" for found in session.account.incidents)

    wait_until(settled, _LINGER_SECONDS)
