"""Loads, once, what every job would otherwise load for itself."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

from validator.ptxsim.jit import engine


class _DeferredDynamo(types.ModuleType):
    """Meta kernels import torch._dynamo, which takes seconds, only to switch it off."""

    @staticmethod
    def disable(fn: Any = None, *args: object, **kwargs: object) -> Any:
        return fn if fn is not None else lambda function: function

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__path__":
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def warm_up() -> None:
    torch = importlib.import_module("torch")
    if "torch._dynamo" not in sys.modules:
        sys.modules["torch._dynamo"] = vars(torch)["_dynamo"] = _DeferredDynamo("torch._dynamo")
    importlib.import_module("torch.fx.experimental.symbolic_shapes")
    importlib.import_module("numpy.random")
    importlib.import_module("numpy.ctypeslib")
    engine.prepare()
