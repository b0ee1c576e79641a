"""What a CUDA tensor's storage says of itself, and which host tensors are pinned."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from validator.guest.session import Session

_TORCH_FOLDER = f"{torch.__path__[0]}/"


def pin(tensor: torch.Tensor) -> torch.Tensor:
    vars(tensor.untyped_storage())["pinned"] = True
    return tensor


def is_pinned(tensor: torch.Tensor) -> bool:
    return "pinned" in vars(tensor.untyped_storage())


def install(session: Session) -> None:
    base: Any = torch._C.StorageBase

    def address(storage: Any) -> int | None:
        # The function mode is off in our own code and inside torch's calls, which must see the truth.
        if not torch._C._is_torch_function_mode_enabled():
            return None
        allocation = session.machine.buffers.allocation_of_storage(storage)
        return allocation.address if allocation else None

    def device(storage: Any) -> Any:
        # torch's Python code would go on to copy or save the storage with CUDA.
        asked_by_torch = sys._getframe(1).f_code.co_filename.startswith(_TORCH_FOLDER)
        return base.device.__get__(storage) if asked_by_torch or not address(storage) else torch.device("cuda", 0)

    answers: dict[str, Callable[[Any], object] | property] = {
        "data_ptr": lambda storage: address(storage) or base.data_ptr(storage),
        "device": property(device),
        "is_cuda": property(lambda storage: bool(address(storage))),
    }
    for name, answer in answers.items():
        setattr(torch.UntypedStorage, name, answer)
