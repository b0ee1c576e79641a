"""Operators that a candidate registers: by `torch.library`, which `custom_op` and `triton_op` use, or `TORCH_LIBRARY`.

Their implementations are host code like any other. torch's dispatcher stays in charge, so that schemas, autograd and
the checks on aliasing are its own.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from validator.device import operators
from validator.guest.blame import relay
from validator.guest.real_extensions import as_called_from_cpp

_Key = torch._C.DispatchKey
_OF_TORCH = ("aten", "prims", "prim", "inductor", "inductor_prims", "quantized_decomposed", "debugprims", "rngprims")


class CustomOperators:
    def __init__(self, as_host_code: Callable[[], Any]) -> None:
        """`as_host_code` undoes, inside a torch call, all that keeps code there from seeing CUDA tensors."""
        self._as_host_code = as_host_code
        self._implemented: set[str] = set()
        self._native: set[str] = set()
        self.defined_in_cpp: dict[str, Any] = {}  # by their names without the namespace

    def install(self) -> None:
        real = torch.library.Library.impl

        @relay
        def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
            key = dispatch_key or library.dispatch_key
            if library.ns not in _OF_TORCH and key != "Meta" and fn is not torch.library.fallthrough_kernel:
                name = op_name if isinstance(op_name, str) else op_name.name()
                self._implemented.add(f"{library.ns}::{name.rpartition('::')[2]}")
                fn = self._as_host_code()(fn)
            # Autograd is chosen by the device that a tensor really has.
            real(library, op_name, fn, "AutogradCPU" if key == "AutogradCUDA" else key, **options)

        setattr(torch.library.Library, "impl", impl)  # noqa: B010

    def knows(self, func: Any) -> bool:
        return func.name() in self._implemented or func.name() in self._native

    @contextlib.contextmanager
    def registering_natively(self) -> Iterator[None]:
        """A library that was built with the real headers tells torch of its operators as it loads."""
        before = set(torch._C._dispatch_get_all_op_names())
        yield
        for full_name in set(torch._C._dispatch_get_all_op_names()) - before:
            namespace, _, name = full_name.partition("::")
            self._native.add(full_name)
            self.defined_in_cpp[name] = _find(namespace, name)

    @relay
    def run(self, func: Any, args: Any, kwargs: dict[str, Any], *, on_device: bool) -> Any:
        keys = torch._C.DispatchKeySet(_Key.CUDA if on_device else _Key.CPU)
        if func.name() not in self._native:
            return func.redispatch(keys, *args, **kwargs)
        with self._as_host_code():
            return as_called_from_cpp(func.redispatch)(keys, *args, **kwargs)

    @relay
    def define(self, namespace: str, schema: str) -> str:
        """Gives its name."""
        name = schema.partition("(")[0].strip().rpartition("::")[2]
        _library(namespace).define(schema.strip().removeprefix(f"{namespace}::"))
        self.defined_in_cpp[name] = _find(namespace, name)
        return name

    @relay
    def implement(self, namespace: str, name: str, key: str, function: Callable[..., Any]) -> None:
        """C++ takes every argument by place, and the dispatcher leaves out those that have their defaults."""
        name = name.rpartition("::")[2]

        @relay
        def by_place(*args: Any, **kwargs: Any) -> Any:
            return function(*operators.by_name(_find(namespace, name), args, kwargs).values())

        _library(namespace).impl(name, by_place, key)


@functools.cache  # its operators last only as long as it does
def _library(namespace: str) -> Any:
    return torch.library.Library(namespace, "FRAGMENT")


def _find(namespace: str, name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
