"""Notes how much of each tensor the kernels have touched. A part that none has points at a wrong index."""

from __future__ import annotations

from typing import Any

import numpy as np

from validator.device.machine import Machine, words_in
from validator.model import trace
from validator.model.records import LaunchRecord
from validator.ptxsim.memory import Bytes


class Touched:
    """It needs the race check, which sees every access."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._uses: dict[int, Bytes] = {}  # by allocation, over all launches so far
        machine.footprints = {}

    def saw(self, event: trace.Event, result: Any) -> None:
        if not isinstance(result, LaunchRecord) or result.result.shadow_overflowed:
            return
        machine = self.machine
        for allocation, uses in (machine.footprints or {}).items():
            self._uses[allocation] = uses | self._uses.get(allocation, uses)
        machine.footprints = {}
        for number, word in enumerate(words_in(bytes.fromhex(result.parameters))):
            if (found := machine.memory.locate(word)) and found[0].id in self._uses:
                uses = self._uses[found[0].id]
                result.touched[8 * number] = np.count_nonzero(uses) / uses.size
