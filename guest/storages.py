"""What a CUDA tensor's storage says of itself."""

from __future__ import annotations

import sys
from typing import Any

import torch

from validator.guest.session import Session

_TORCH_FOLDER = f"{torch.__path__[0]}/"


def install(session: Session) -> None:
    base: Any = torch._C.StorageBase

    def is_cuda(storage: Any) -> bool:
        # The function mode is off in our own code and inside torch's calls, which must see the truth.
        return torch._C._is_torch_function_mode_enabled() and session.holds(storage)

    def device(storage: Any) -> Any:
        # torch's Python code would go on to copy or save the storage with CUDA.
        asked_by_torch = sys._getframe(1).f_code.co_filename.startswith(_TORCH_FOLDER)
        return base.device.__get__(storage) if asked_by_torch or not is_cuda(storage) else torch.device("cuda", 0)

    for name, answer in (("device", device), ("is_cuda", is_cuda)):
        setattr(torch.UntypedStorage, name, property(answer))
