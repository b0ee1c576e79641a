"""All that the back end asks of a device. `cuda.py` is a GPU, and `simulated.py` stands in for one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch

from validator.hardware.messages import Card
from validator.ptxsim.limits import Shape


class Port(Protocol):
    card: Card
    device: torch.device

    def address(self, tensor: torch.Tensor) -> int: ...

    def load(self, ptx: str, kernels: Sequence[str]) -> int:
        """Those kernels are made ready now, so that no first launch loads code while the clock runs."""

    def staged(self, tensor: torch.Tensor) -> torch.Tensor:
        """A host tensor's values, in memory from which the device copies without making the host wait."""

    def unload(self, module: int) -> None: ...

    def variable(self, module: int, name: str, size: int) -> torch.Tensor:
        """Its bytes."""

    def launch(
        self, module: int, kernel: str, shape: Shape, arguments: Sequence[bytes], *, cooperative: bool
    ) -> None: ...

    def on_stream(self, stream: int, after: Sequence[object]) -> AbstractContextManager[None]:
        """Work inside it goes to that stream, once those marks are passed."""

    def mark(self) -> object:
        """The point that the current stream has reached."""

    def start_clock(self, hold_seconds: float) -> object:
        """With a cold cache. The device waits that long first, so that the host can queue the work ahead of it."""

    def is_held(self, started: object) -> bool:
        """Whether the device still waits before that clock. If not, it may have stood idle for the host."""

    def stop_clock(self, started: object, after: Sequence[object]) -> float:
        """Waits for the whole device, and gives the seconds until the last of those marks."""

    def synchronise(self) -> None: ...
