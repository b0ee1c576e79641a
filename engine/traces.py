"""Keeps the traces that hold for any values, so that further trials need no guest."""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from validator.engine.devices import Event
from validator.engine.observation import Host
from validator.model.briefing import Briefing
from validator.model.trial import Trial
from validator.ptxsim.memory import Bytes
from validator.tasks.task import Solution

_MOST_BYTES = 128 << 20
_BYTES_OF_AN_EVENT = 1000
_CONFIRMATIONS = 2  # host code can be random, so this many traces are recorded again before any is trusted


@dataclass(frozen=True)
class Trace:
    events: list[Event]
    blobs: list[Bytes]  # what host code uploaded
    host: Host

    @property
    def bytes(self) -> int:
        return _BYTES_OF_AN_EVENT * len(self.events) + sum(blob.size for blob in self.blobs)

    def equals(self, other: Trace) -> bool:
        same_uploads = len(self.blobs) == len(other.blobs) and all(map(np.array_equal, self.blobs, other.blobs))
        return same_uploads and (self.events, self.host.report.ending) == (other.events, other.host.report.ending)


def key_of(briefing: Briefing, trial: Trial, solution: Solution) -> bytes:
    """All that the guest is told, and all that the judge's own events hold. Values are in neither."""
    told = briefing.model_dump_json(), solution.problem.body, trial.sizes, trial.constants
    return hashlib.sha256(ascii([told, trial.proof_build, trial.watched, trial.device]).encode()).digest()


class Traces:
    def __init__(self) -> None:
        self._kept: OrderedDict[bytes, Trace] = OrderedDict()  # the least recently used first
        self._bytes = 0
        self._confirmed = 0
        self._is_random = False
        self._lock = threading.Lock()

    def find(self, key: bytes) -> Trace | None:
        with self._lock:
            if key not in self._kept or self._is_random or self._confirmed < _CONFIRMATIONS:
                return None
            self._kept.move_to_end(key)
            return self._kept[key]

    def keep(self, key: bytes, trace: Trace) -> None:
        with self._lock:
            if earlier := self._kept.get(key):
                self._confirmed += 1
                self._is_random |= not trace.equals(earlier)
            elif trace.bytes <= _MOST_BYTES // 2:
                self._kept[key] = trace
                self._bytes += trace.bytes
            while self._bytes > _MOST_BYTES:
                self._bytes -= self._kept.popitem(last=False)[1].bytes
