"""Carries the simulator's machine code from one trial to the next. Only a replay's is ever kept."""

from __future__ import annotations

import numpy as np

from ptxsim.jit.stored import STORED
from ptxsim.memory import Bytes


def install(keys: list[str], blobs: list[Bytes]) -> list[Bytes]:
    """Takes the code from the end of a message's blobs, and returns the others."""
    others = len(blobs) - len(keys)
    STORED.update(zip(keys, (blob.tobytes() for blob in blobs[others:]), strict=True))
    return blobs[:others]


def export(known: list[str], blobs: list[Bytes]) -> dict[str, int]:
    """Adds the new code to `blobs`, and says where."""
    places = {}
    for key in STORED.keys() - set(known):
        places[key] = len(blobs)
        blobs.append(np.frombuffer(STORED[key], np.uint8))
    return places
