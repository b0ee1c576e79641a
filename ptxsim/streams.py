"""The order that streams, events and the host put on device work."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

LEGACY = 0
_LEGACY_ALIAS = 1  # cudaStreamLegacy
Clock = dict[int, int]


class Stamp(NamedTuple):
    stream: int
    tick: int


def _join(clock: Clock, other: Clock) -> None:
    for stream, tick in other.items():
        clock[stream] = max(clock.get(stream, 0), tick)


def follows(clock: Clock, stamp: Stamp) -> bool:
    return clock.get(stamp.stream, 0) >= stamp.tick


class Streams:
    def __init__(self) -> None:
        self._clocks: defaultdict[int, Clock] = defaultdict(dict)
        self._events: dict[int, Clock] = {}
        self._host: Clock = {}
        self.non_blocking: set[int] = set()

    def ahead_of(self, stream: int) -> Clock:
        """What must finish before the next piece of work on a stream starts."""
        stream = LEGACY if stream == _LEGACY_ALIAS else stream
        clock = dict(self._clocks[stream])
        _join(clock, self._host)
        for other in self._clocks:
            if LEGACY in (stream, other) and not {stream, other} & self.non_blocking:
                _join(clock, self._clocks[other])
        return clock

    def submit(self, stream: int) -> Stamp:
        stream = LEGACY if stream == _LEGACY_ALIAS else stream
        clock = self._clocks[stream] = self.ahead_of(stream)
        clock[stream] = clock.get(stream, 0) + 1
        return Stamp(stream, clock[stream])

    def record(self, stream: int, event: int) -> None:
        self._events[event] = dict(self._clocks[self.submit(stream).stream])

    def wait(self, stream: int, event: int) -> None:
        _join(self._clocks[self.submit(stream).stream], self._events.get(event, {}))

    def host_waits_for_stream(self, stream: int) -> None:
        _join(self._host, self.ahead_of(stream))

    def host_waits_for_event(self, event: int) -> None:
        _join(self._host, self._events.get(event, {}))

    def host_waits_for_device(self) -> None:
        for clock in self._clocks.values():
            _join(self._host, clock)
