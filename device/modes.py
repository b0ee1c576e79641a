"""Small pieces shared by everything that intercepts torch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operator imports torch._dynamo, which takes seconds


@contextmanager
def unintercepted() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def names_cuda(device: object) -> bool:
    return isinstance(device, str | torch.device) and str(device).partition(":")[0] == "cuda"


class DeviceRandom:
    """A GPU has a generator of its own, so its draws must not move the host's."""

    def __init__(self) -> None:
        self.seed(0)

    def seed(self, seed: int) -> None:
        with unintercepted():
            self._state = torch.Generator().manual_seed(seed).get_state()

    @contextmanager
    def drawing(self) -> Iterator[None]:
        generator = torch.default_generator
        with unintercepted():
            host = generator.get_state()
            generator.set_state(self._state)
        try:
            yield
        finally:
            with unintercepted():
                self._state = generator.get_state()
                generator.set_state(host)


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)
