"""Finds work on two streams that shares a byte, with no dependency between them."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
import torch

from validator.device import operators, plain
from validator.device.machine import Machine
from validator.device.timeline import DeviceWork, Timeline, describe
from validator.model import trace
from validator.model.records import LaunchRecord, StreamRace
from validator.ptxsim.memory import Bytes
from validator.ptxsim.races import READ, UPDATED, WRITTEN
from validator.ptxsim.results import Lines
from validator.ptxsim.streams import Stamp, follows

_REMEMBERED = 64  # pieces of work
_MAX_RACES = 4
Footprint = dict[int, Bytes]


def uses_streams(events: list[trace.Event]) -> bool:
    return len({event.stream for event in events if isinstance(event, DeviceWork)}) > 1


class StreamRaces:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.timeline = machine, Timeline()
        self._earlier: deque[tuple[Stamp, str, Lines, Footprint]] = deque(maxlen=_REMEMBERED)
        machine.footprints = {}

    def forget_work(self) -> None:
        """All of it has ended. The streams stay."""
        self.timeline.host_waits_for_device()
        self._earlier.clear()

    def saw(self, event: trace.Event, result: Any) -> None:
        placed, races = self.timeline.add(event), self.machine.record.stream_races
        if placed is None or not isinstance(event, DeviceWork):
            return
        footprint, what = self._footprint(event, result), describe(event)
        lines = result.defined_at if isinstance(result, LaunchRecord) else ()
        for stamp, other, other_lines, theirs in self._earlier:
            for id in footprint.keys() & theirs.keys() if not follows(placed[1], stamp) else ():
                a, b = footprint[id], theirs[id]
                clash = (a != 0) & (b != 0) & ((a | b) != READ) & ((a | b) != UPDATED)
                if clash.any() and len(races) < _MAX_RACES:
                    region = self.machine.memory.allocations[id].name
                    races.append(
                        StreamRace(
                            first=other,
                            second=what,
                            lines=(other_lines, lines),
                            region=region,
                            offset=int(clash.argmax()),
                        )
                    )
        self._earlier.append((placed[0], what, lines, footprint))

    def _footprint(self, event: DeviceWork, result: Any) -> Footprint:
        machine, found = self.machine, {}
        if isinstance(event, trace.Launch):
            found, machine.footprints = machine.footprints or {}, {}
        elif isinstance(event, trace.Operator):
            args, kwargs = plain.decode([event.args, event.kwargs], machine.tensor)
            written = [*operators.mutated(operators.find(event.name), args, kwargs), *plain.tensors_in(result)]
            read = [] if "_like" in event.name or event.name.startswith("new_") else plain.tensors_in([args, kwargs])
            for use, tensors in ((READ, read), (WRITTEN, written)):
                for tensor in tensors:
                    self._mark(found, tensor, use)
        else:
            for use, address in ((WRITTEN, event.to), (READ, event.source if isinstance(event, trace.Copy) else None)):
                if address and (place := machine.memory.locate(address)):
                    found.setdefault(place[0].id, np.zeros_like(place[0].data))[place[1] : place[1] + event.size] |= use
        return found

    def _mark(self, found: Footprint, tensor: torch.Tensor, use: int) -> None:
        if tensor.numel() and (allocation := self.machine.buffers.allocation_of(tensor)):
            uses = found.setdefault(allocation.id, np.zeros_like(allocation.data))
            self.machine.buffers.elements(uses, tensor)[...] = use
