"""Lets a reference that asks for CUDA run without it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from validator.device import plain
from validator.device.modes import DeviceRandom, keeping_whole, names_cuda


class CudaOnHost(TorchFunctionMode):
    def __init__(self, device: str, *, keeps_layers_whole: bool) -> None:
        super().__init__()
        self.keeps_layers_whole = keeps_layers_whole
        self.device = torch.device(device)
        self.random = DeviceRandom()
        self._built_there: dict[int, torch.UntypedStorage] | None = None

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """A weight that is made on the device is initialised by the device's generator, as the candidate's is."""
        self._built_there = {}
        try:
            yield
        finally:
            self._built_there = None

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.cuda:
            return self._on_device(args[0])
        if names_cuda(kwargs.get("device")):
            with self.random.drawing():
                return self._on_device(func(*args, **kwargs | {"device": self.device}))
        if func is torch.Tensor.to and any(map(names_cuda, args)):
            args = tuple(self.device if names_cuda(argument) else argument for argument in args)
            return self._on_device(func(*args, **kwargs))
        if self._built_there and any(map(self._is_on_device, plain.tensors_in([args, kwargs]))):
            with self.random.drawing():
                return func(*args, **kwargs)
        with keeping_whole(func if self.keeps_layers_whole else None, args):
            return func(*args, **kwargs)

    def _on_device(self, result: Any) -> Any:
        if self._built_there is not None and isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self._built_there[result.untyped_storage()._cdata] = result.untyped_storage()
        return result

    def _is_on_device(self, tensor: torch.Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage()._cdata in (self._built_there or ())
