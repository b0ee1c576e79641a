"""What one confined process, with its children, may use."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 6 << 30  # resident; the real torch headers take half of this to compile
    lazily_mapped_bytes: int = 0  # address space on top of that, for tensors that are never filled
    processes: int = 64
    output_bytes: int = 16 << 20
    disk_bytes: int = 1 << 30
