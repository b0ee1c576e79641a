"""Counts, for the cost model, all that a call does beside running its own kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from validator.device import operators, plain
from validator.device.operator_work import copy_work, work_of
from validator.model import trace
from validator.model.cost.demand import OperatorWork
from validator.model.records import FrameworkWork


class FrameworkMeter:
    def __init__(self, tensor: Callable[[dict[str, Any]], torch.Tensor]) -> None:
        self._tensor = tensor
        self._graph_began_at: int | None = None  # the first allocation made in the replay that is under way

    def count(self, event: trace.Event, result: Any, first_new: int, call: FrameworkWork) -> None:
        """For an event that has just run. `first_new` was the number of the next allocation before it."""
        host = call.host
        queued: list[OperatorWork] = []
        match event:
            case trace.Graph():
                self._graph_began_at = first_new if event.begins else None
                host.graphs += event.begins
            case trace.Operator() if not self._is_our_own_copy(event):
                args, kwargs = plain.decode([event.args, event.kwargs], self._tensor)
                in_tf32 = event.in_tf32 or event.allows_tf32
                queued = work_of(operators.find(event.name), args, kwargs, result, in_tf32=in_tf32)
                host.allocations += event.name.partition(".")[0] in operators.LEAVE_UNWRITTEN
                host.waits += not event.to_device or "scalar_dense" in event.name
            case trace.Copy():
                queued = [copy_work(2 * event.size)]
                host.waits += event.to is None or event.source is None
            case trace.Fill():
                queued = [copy_work(event.size)]
            case trace.Allocate():
                host.raw_allocations += 1
            case trace.Order():
                host.waits += event.action.startswith("sync")
        call.metered += queued
        if self._graph_began_at is not None:
            host.in_graphs += len(queued) + isinstance(event, trace.Launch)

    def _is_our_own_copy(self, event: trace.Operator) -> bool:
        """A replayed operator gives a new result here, which the guest then copies to the captured one."""
        if self._graph_began_at is None or event.name != "copy_.default":
            return False
        return bool(event.args[1].get("allocation", -1) >= self._graph_began_at)
