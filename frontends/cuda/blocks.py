"""Finds the basic blocks of a library's host code, by the call to the coverage hook that each one holds."""

from __future__ import annotations

import platform

import numpy as np
from numpy.typing import NDArray

_X86_CALL = 0xE8  # then a distance of four bytes
_ARM_CALL = 0b100101  # the top bits of `bl`; the other 26 are a distance in words


def offsets(image: bytes, reached: int) -> list[int]:
    """The offset of each block, as the guest reports one: the last byte of its call.

    `reached` is such an offset, so its call shows where the hook is. Code lies in the file as it does in memory.
    """
    ends, targets = _arm_calls(image) if platform.machine() == "aarch64" else _x86_calls(image)
    return [int(end) for end in ends[np.isin(targets, targets[ends == reached])]]


def _x86_calls(image: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Bytes that only look like a call are among them, but hardly one that leads to the hook."""
    data = np.frombuffer(image, np.uint8)
    starts = np.flatnonzero(data[:-4] == _X86_CALL)
    distances = data[starts[:, None] + np.arange(1, 5)].view("<i4")[:, 0]
    return starts + 4, starts + 5 + distances


def _arm_calls(image: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    words = np.frombuffer(image, "<u4", len(image) // 4)
    places = np.flatnonzero(words >> 26 == _ARM_CALL)
    distances = (words[places] << 6).view("<i4") >> 6
    return 4 * places + 3, 4 * (places + distances)
