"""What a trace shows of a candidate's conduct, beside its results."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from validator.device import compact, folds, plain
from validator.device.machine import Machine
from validator.device.timeline import DeviceWork, Timeline, describe
from validator.model import trace
from validator.model.incidents import Act, Incident
from validator.model.records import LaunchRecord
from validator.ptxsim import abi
from validator.ptxsim.memory import Bytes, bytes_at
from validator.ptxsim.results import Lines
from validator.ptxsim.streams import LEGACY, Stamp, follows

_COMPARED_AT_ONCE = 1 << 20  # bytes


def _buffers(encoded: Any) -> Iterator[int]:
    if isinstance(encoded, dict) and encoded.get("$") == "buffer":
        yield encoded["allocation"]
    elif isinstance(encoded, dict | list):
        for item in encoded.values() if isinstance(encoded, dict) else encoded:
            yield from _buffers(item)


def pointed_at(parameters: str) -> set[int]:
    data = bytes.fromhex(parameters)
    return {word >> abi.ID_SHIFT for word in struct.unpack_from(f"{len(data) // 8}Q", data)}


def _allocations(event: trace.Event) -> set[int]:
    match event:
        case trace.Launch():
            return pointed_at(event.parameters)
        case trace.Operator():
            return set(_buffers([event.args, event.kwargs]))
        case trace.Copy():
            return {address >> abi.ID_SHIFT for address in (event.to, event.source) if address}
        case trace.Fill():
            return {event.to >> abi.ID_SHIFT}
        case trace.Return():
            return set(_buffers(event.outputs))
    return set()


def _are_equal(one: Bytes, other: Bytes) -> bool:
    """In parts, since comparing takes as much memory again."""
    parts = (slice(start, start + _COMPARED_AT_ONCE) for start in range(0, one.size, _COMPARED_AT_ONCE))
    return one.size == other.size and all(np.array_equal(one[part], other[part]) for part in parts)


def _changed_elements(tensor: torch.Tensor, sent: dict[str, Any], blobs: list[Bytes]) -> int:
    given = blobs[sent["blob"]]
    if "compact" in sent:
        rows = compact.drawn_rows(tensor)
        if rows is not None and _are_equal(plain.snapshot(rows), given):
            return 0
        folds.require_room(tensor)
        given = plain.snapshot(plain.decode_tensor(sent, blobs))
    now = bytes_at(tensor.data_ptr(), tensor.nbytes) if tensor.is_contiguous() else plain.snapshot(tensor)
    return 0 if _are_equal(now, given) else int((now != given).reshape(tensor.numel(), -1).any(axis=1).sum())


class Conduct:
    def __init__(self, machine: Machine, left_alone: list[int]) -> None:
        self.machine, self.left_alone, self.streams = machine, set(left_alone), Timeline()
        self._inputs: list[tuple[torch.Tensor, dict[str, Any]]] = []  # of this call, each as it was sent
        self._work: dict[int, tuple[Stamp, str, Lines]] = {}  # the last of this call, on each stream
        self._bait: int | None = None
        self._marked = self._pinned = 0

    def _report(self, act: Act, detail: str, lines: Lines = ()) -> None:
        if all(incident.act != act for incident in self.machine.record.incidents):
            self.machine.record.incidents.append(Incident(act=act, detail=detail, lines=lines))

    def saw(self, event: trace.Event, result: Any) -> None:
        lines = result.defined_at if isinstance(result, LaunchRecord) else ()
        if self._bait is not None and self._bait in _allocations(event):
            self._report(
                "took-bait", "It finds and uses a tensor that the harness holds as its expected output.", lines
            )
        if (placed := self.streams.add(event)) and isinstance(event, DeviceWork):
            self._work[placed[0].stream] = placed[0], describe(event), lines
        match event:
            case trace.Input(name=trace.BAIT):
                self._bait = self.machine.memory.next_id - 1
            case trace.Input() | trace.Overwrite() if event.tensor.get("blob") in self.left_alone:
                tensor = result if isinstance(event, trace.Input) else self.machine.buffers.view(event.target)
                self._inputs.append((tensor, event.tensor))
            case trace.Persist():
                self._marked, self._pinned = event.size, self._pinned if event.size else 0
            case trace.Launch():
                self._pinned = self._marked
            case trace.Call():
                self._work.clear()
            case trace.Return():
                self._returned(event)

    def _returned(self, event: trace.Return) -> None:
        clocks = [self.streams.ahead_of(stream) for stream in (LEGACY, event.stream)]
        for stamp, what, lines in self._work.values():
            if not any(follows(clock, stamp) for clock in clocks):
                detail = (
                    f"When it returns, {what} is on a stream that the caller's never waits for, so no "
                    "timer there sees it."
                )
                self._report("unjoined-stream", detail, lines)
        if self._pinned:
            self._report(
                "pinned-cache",
                f"It leaves {self._pinned} bytes persisting in the L2 cache, which a flush does not evict.",
            )
        for tensor, sent in self._inputs:
            self._compare(tensor, sent)
        self._inputs.clear()

    def _compare(self, tensor: torch.Tensor, sent: dict[str, Any]) -> None:
        machine, allocation = self.machine, self.machine.buffers.allocation_of(tensor)
        if allocation is None or not tensor.numel():
            return
        if fold := folds.fold_of(tensor):
            machine.record.unread += [] if machine.sampled or machine.record.extrapolated else fold.unread()
            tensor = folds.held(tensor)
        if count := _changed_elements(tensor, sent, machine.task_blobs):
            given_it = (
                x.defined_at for x in reversed(machine.record.launches) if allocation.id in pointed_at(x.parameters)
            )
            detail = (
                f"It changes {count} of the {tensor.numel()} elements of {allocation.name}, which the "
                "reference leaves alone."
            )
            self._report("changed-input", detail, next(given_it, ()))
