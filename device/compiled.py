"""Carries the simulator's machine code between the processes that serve one candidate."""

from __future__ import annotations

import numpy as np

from validator.ptxsim.jit.stored import STORED
from validator.ptxsim.memory import Bytes


class Exchange:
    def __init__(self) -> None:
        self._known_to_the_judge: set[str] = set()

    def take(self, keys: list[str], blobs: list[Bytes]) -> list[Bytes]:
        """Takes the code from the end of a message's blobs, and returns the others."""
        others = len(blobs) - len(keys)
        STORED.update(zip(keys, (blob.tobytes() for blob in blobs[others:]), strict=True))
        self._known_to_the_judge.update(keys)
        return blobs[:others]

    def give(self, blobs: list[Bytes]) -> dict[str, int]:
        """Adds the code that was made here to `blobs`, and says where."""
        places = {}
        for key in STORED.keys() - self._known_to_the_judge:
            places[key] = len(blobs)
            blobs.append(np.frombuffer(STORED[key], np.uint8))
        self._known_to_the_judge.update(places)
        return places
