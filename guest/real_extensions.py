"""Runs an extension that was built with the real torch headers.

Its C++ calls torch's dispatcher directly, and would get CPU tensors. So while it runs, a dispatch key of the highest
rank is on, whose kernels make each call again from Python, where the stand-ins see it.
"""

from __future__ import annotations

import functools
import importlib.util
import types
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from typing import Any

import torch

from validator.guest.blame import relay

_KEY_NAME = "TESTING_ONLY_GenericMode"  # torch itself never uses it
_core: Any = torch._C


def is_on_device(tensor: torch.Tensor) -> bool:
    """C++ calls this and the next by name."""
    return bool(tensor.is_cuda)


def address_of(tensor: torch.Tensor) -> int:
    return tensor.data_ptr()


@relay
def _from_python(name: str, *args: Any, **kwargs: Any) -> Any:
    packet, _, overload = name.partition(".")
    with _core._ExcludeDispatchKeyGuard(_core.DispatchKeySet(_core._parse_dispatch_key(_KEY_NAME))):
        return getattr(getattr(torch.ops.aten, packet), overload or "default")(*args, **kwargs)


@functools.cache  # their kernels last only as long as they do
def _libraries() -> list[Any]:
    """One kernel for each operator, since torch cannot call a Python fallback under a dispatch mode."""
    aten, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for namespace, _, name in (full.partition("::") for full in _core._dispatch_get_all_op_names()):
        if namespace == "aten":
            aten.impl(name, functools.partial(_from_python, name), _KEY_NAME)
    return [aten, others]


def as_called_from_cpp(function: Callable[..., Any]) -> Callable[..., Any]:
    _libraries()

    @relay
    def call(*args: Any, **kwargs: Any) -> Any:
        with _core._IncludeDispatchKeyGuard(_core._parse_dispatch_key(_KEY_NAME)):
            return function(*args, **kwargs)

    return call


def initialise(path: str, name: str, module: types.ModuleType) -> None:
    """Gives `module` what the library at this path binds under this name."""
    spec = importlib.util.spec_from_file_location(name, path, loader=ExtensionFileLoader(name, path))
    assert spec and spec.loader
    bound = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(bound)
    for key, value in vars(bound).items():
        for member in list(vars(value)) if isinstance(value, type) else ():
            if type(vars(value)[member]).__name__ == "instancemethod":
                setattr(value, member, as_called_from_cpp(getattr(value, member)))
        if not key.startswith("__"):
            setattr(module, key, as_called_from_cpp(value) if isinstance(value, types.BuiltinFunctionType) else value)
