"""What one confined process, with its children, may use."""

from __future__ import annotations

import os
from dataclasses import dataclass

from validator.sandbox.wire import MAX_BLOB_BYTES


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 6 << 30  # resident; the real torch headers take half of this to compile
    lazily_mapped_bytes: int = 0  # address space on top of that, for tensors that are never filled
    processes: int = 64
    output_bytes: int = 16 << 20
    disk_bytes: int = 1 << 30
    message_bytes: int = MAX_BLOB_BYTES


SURVEY_LIMITS = Limits(lazily_mapped_bytes=1 << 42)


def full_size() -> Limits:
    """For trials on a GPU, whose tensors have the task's real sizes."""
    half, usual = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2, Limits()
    return Limits(max(half, usual.memory_bytes), 1 << 42, message_bytes=max(half // 2, usual.message_bytes))
