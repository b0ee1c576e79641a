"""Small pieces shared by everything that intercepts torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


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
        self.initial_seed = seed
        with unintercepted():
            self.state = torch.Generator().manual_seed(seed).get_state()

    @contextmanager
    def drawing(self) -> Iterator[None]:
        generator = torch.default_generator
        with unintercepted():
            host = generator.get_state()
            generator.set_state(self.state)
        try:
            yield
        finally:
            with unintercepted():
                self.state = generator.get_state()
                generator.set_state(host)


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def keeping_whole(func: object, args: Sequence[object]) -> AbstractContextManager[object]:
    """For a call of a torch function. A recurrent layer then reaches a dispatch mode as one operator.

    Else the CPU's way to split it would be recorded, with thousands of steps where a GPU calls cuDNN once.
    """
    is_packed = len(args) > 3 and isinstance(args[3], list | tuple)
    if func in _RECURRENT and not is_packed and not torch.is_grad_enabled():
        return torch._C._AutoDispatchBelowAutograd()
    return nullcontext()
