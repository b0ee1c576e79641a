"""Stand-ins for the settings that only a CUDA build of torch has. Each remembers its value, and does nothing else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_SYNC_DEBUG_MODES = {"default": 0, "warn": 1, "error": 2}
_CUBLAS_WORKSPACE, _CUBLASLT_WORKSPACE = 8 << 20, 1 << 20


class _PlanCache:
    """The one device's, which also stands for the list of all."""

    size = 0
    max_size = 4096

    def __getitem__(self, device: object) -> _PlanCache:
        return self

    def clear(self) -> None:
        pass


def _remember(owner: object, getter: str, setter: str, value: object, parse: Callable[..., object]) -> None:
    held = [value]

    def set_value(*args: object, **kwargs: object) -> None:
        held[0] = parse(*args, **kwargs)

    vars(owner).update({getter: lambda device=None: held[0], setter: set_value})


def _same(value: object) -> object:
    return value


def _sync_debug_mode(debug_mode: Any) -> object:
    return _SYNC_DEBUG_MODES.get(debug_mode, debug_mode)


def _fraction(fraction: float, device: object = None) -> float:
    return fraction


def install() -> None:
    core: Any = torch._C
    _remember(torch.cuda, "get_sync_debug_mode", "set_sync_debug_mode", 0, _sync_debug_mode)
    fraction = ("get_per_process_memory_fraction", "set_per_process_memory_fraction")
    _remember(torch.cuda, *fraction, 1.0, _fraction)
    vars(torch.cuda.memory).update({name: getattr(torch.cuda, name) for name in fraction})
    for library, default in (("blas", core._BlasBackend.Cublas), ("linalg", core._LinalgBackend.Default)):
        _remember(core, f"_get_{library}_preferred_backend", f"_set_{library}_preferred_backend", default, _same)
    for library, size in (("Cublas", _CUBLAS_WORKSPACE), ("CublasLt", _CUBLASLT_WORKSPACE)):
        _remember(core, f"_cuda_get{library}WorkspaceSize", f"_cuda_set{library}WorkspaceSize", size, _same)
    vars(torch.backends.cuda).update(cufft_plan_cache=_PlanCache())
    # It is on wherever its package is installed, which it need not be here.
    einsum = vars(vars(torch.backends.opt_einsum)["m"])
    einsum.update(enabled=True, _set_enabled=lambda enabled: einsum.update(enabled=enabled))
