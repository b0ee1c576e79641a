"""When a kernel has run long enough to be worth faster code, which takes LLVM longer to make."""

from __future__ import annotations

from collections import Counter

_ALWAYS_OPTIMISED = 400  # instructions in the kernel
_OPTIMISED_AFTER, _LANES_AFTER = 150_000, 8_000_000  # runs of each instruction
_DOUBLING = 5000  # the size at which compiling one instruction costs double
_RUN: Counter[str] = Counter()  # instructions in this process, by variant


def _patience(variant: str, size: int, runs: int) -> int:
    return max(0, runs * size * (_DOUBLING + size) // _DOUBLING - _RUN[variant])


def until_optimised(variant: str, size: int, *, observed: bool) -> int:
    """In instructions that it has yet to run. An observer's calls cost more than the code around them."""
    return 0 if size < _ALWAYS_OPTIMISED and not observed else _patience(variant, size, _OPTIMISED_AFTER)


def until_lanes(variant: str, size: int) -> int:
    return _patience(variant, size, _LANES_AFTER)


def spend(variant: str, instructions: int) -> None:
    _RUN[variant] += instructions
