"""Sums up what each call of a trace asks of the device, so that calls can be compared without being simulated."""

from __future__ import annotations

import struct
import zlib
from typing import Any

from validator.model.trace import Recording
from validator.ptxsim import abi

_NO_WORK = ("free", "seed", "input", "overwrite", "module", "resources", "weights")
_NUMBERED = ("allocation", "stream", "event")  # each call may get new numbers for these
_LARGEST_UPLOAD = 1 << 12  # bytes
_LARGEST_OFFSET = 1 << 36


def requests_of(recording: Recording) -> list[int]:
    """A digest for each call, also for those that are only recorded."""
    calls: list[_Request] = []
    is_in_call = False
    for event in recording.events:
        if event["kind"] in ("call", "repeat"):
            calls.append(_Request(recording))
            is_in_call = True
        elif event["kind"] == "return":
            is_in_call = False
        elif is_in_call and event["kind"] not in _NO_WORK:
            calls[-1].add(event)
    return [call.digest for call in calls]


class _Request:
    def __init__(self, recording: Recording) -> None:
        self.digest = 0
        self._blobs = recording.blobs
        self._numbers: dict[tuple[str, int], int] = {}

    def add(self, event: dict[str, Any]) -> None:
        if event["kind"] == "launch":
            event = event | {"parameters": self._parameters(event)}
        self.digest = zlib.crc32(ascii(self._plain("", event)).encode(), self.digest)

    def _renumbered(self, what: str, number: int) -> int:
        return self._numbers.setdefault((what, number), len(self._numbers))

    def _pointer(self, word: int) -> object:
        allocation = word >> abi.ID_SHIFT
        offset = word - abi.region_start(allocation, abi.ID_SHIFT)
        if abi.FIRST_ALLOCATION <= allocation < abi.TABLE_SIZE and 0 <= offset < _LARGEST_OFFSET:
            return self._renumbered("allocation", allocation), offset
        return word

    def _parameters(self, launch: dict[str, Any]) -> list[object]:
        """Two 32-bit sizes side by side may look like a pointer, and by chance like one that the call has."""
        data, numbers = bytes.fromhex(launch["parameters"]), launch.get("numbers", ())
        words = enumerate(struct.unpack_from(f"{len(data) // 8}Q", data))
        return [*(word if place in numbers else self._pointer(word) for place, word in words), data[len(data) & -8 :]]

    def _plain(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return [self._plain(name, item) for name, item in value.items()]
        if isinstance(value, list | tuple):
            return value if key in ("shape", "stride") else [self._plain("", item) for item in value]
        if not value and key != "blob":
            return value
        if key == "blob" and value is not None:
            return zlib.crc32(self._blobs[value][:_LARGEST_UPLOAD].data)
        if key in ("to", "source"):
            return self._pointer(value)
        return self._renumbered(key, value) if key in _NUMBERED else value
