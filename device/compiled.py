"""Carries the simulator's machine code from one trial to the next. Only a replay process's is ever kept."""

from __future__ import annotations

import contextlib

import numpy as np
from pydantic import TypeAdapter

from validator.ptxsim.jit.stored import STORED, Variant
from validator.ptxsim.memory import Bytes
from validator.ptxsim.program import translated
from validator.sandbox.wire import Message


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


def supplied(asked: object) -> Message:
    """What a worker wants is made where the replay can use it too. If it cannot be, the worker finds out why."""
    with contextlib.suppress(Exception):
        variant = TypeAdapter(Variant).validate_python(asked)
        return Message({"compiled": [variant.digest]}, [np.frombuffer(translated(variant), np.uint8)])
    return Message({"compiled": []})
