"""The devices that an audit can stand in for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    multiprocessors: int = 108  # as the simulator has, whatever the target


GPUS = {80: Gpu("A100"), 86: Gpu("A40"), 89: Gpu("L40S"), 90: Gpu("H100")}
ARCHS = {f"sm_{number}": number for number in GPUS}
DEFAULT_ARCH = "sm_80"
