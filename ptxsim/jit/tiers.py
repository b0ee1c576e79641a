"""When a kernel has run long enough to be worth optimising. LLVM takes twenty times longer over that."""

from __future__ import annotations

from collections import Counter

_ALWAYS = 400  # instructions in the kernel
_BREAK_EVEN, _DOUBLING = 150_000, 5000  # runs of each instruction; the size at which optimising one costs double
_RUN: Counter[str] = Counter()  # unoptimised instructions in this process, by variant


def patience(variant: str, size: int) -> int:
    """How many more instructions it should run unoptimised."""
    return 0 if size < _ALWAYS else max(0, _BREAK_EVEN * size * (_DOUBLING + size) // _DOUBLING - _RUN[variant])


def spend(variant: str, instructions: int) -> None:
    _RUN[variant] += instructions
