"""Runs a task's own code inside the reference's process, and adapts how it is called."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import random
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from typing import Any
from unittest import mock

import torch

from validator.device import plain


@functools.cache
def _compiled(source: str, path: str) -> types.CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def load(source: str, path: str, name: str = "task_file", **names: object) -> types.ModuleType:
    """Runs a file of the task as a module that others can import."""
    parent = name.rpartition(".")[0]
    if parent:
        sys.modules[parent] = types.ModuleType(parent)
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(names, __file__=path)
    exec(_compiled(source, path), vars(module))
    return module


def import_from(roots: Sequence[str], name: str) -> Any:
    """A module, or what `pkg.mod:name` names in one. The project's package comes before any other of its name.

    That may be an installed copy of it, or, as for `test`, one of Python's own.
    """
    module, _, attributes = name.partition(":")
    package = module.partition(".")[0]
    if package not in sys.modules and (spec := PathFinder.find_spec(package, list(roots))):
        sys.modules[package] = importlib.util.module_from_spec(spec)
        try:
            assert spec.loader
            spec.loader.exec_module(sys.modules[package])
        except BaseException:
            del sys.modules[package]
            raise
    return functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))


@contextmanager
def unseeded() -> Iterator[None]:
    """A harness that fixes its seeds would give every trial the same inputs."""
    salt = random.getrandbits(31)

    class Generator(torch.Generator):
        def __new__(cls, device: object = None) -> Generator:
            return super().__new__(cls)

        def __init__(self, device: object = None) -> None:
            self.manual_seed(0)

        def manual_seed(self, seed: int) -> Any:
            return super().manual_seed(seed + salt)

    def manual_seed(seed: int) -> object:
        return torch.default_generator.manual_seed(seed + salt)

    with mock.patch.multiple(torch, Generator=Generator, manual_seed=manual_seed):
        yield


def positional(function: Callable[..., Any], given: Mapping[str, object]) -> list[Any]:
    """The arguments that a function takes of those given, in its own order."""
    signature = inspect.signature(function)
    bound = signature.bind(**{name: value for name, value in given.items() if name in signature.parameters})
    bound.apply_defaults()
    return list(bound.args)


def with_keywords(function: Callable[..., Any], keywords: Sequence[str]) -> Callable[..., Any]:
    """A function that takes all by place, and passes the last arguments on under these names."""

    def call(*arguments: Any) -> Any:
        split = len(arguments) - len(keywords)
        return function(*arguments[:split], **dict(zip(keywords, arguments[split:], strict=True)))

    vars(call).update(keywords=keywords, inner=function)
    return call if keywords else function


def taking_places(
    module_class: Any, constructor: Sequence[str], keywords: Sequence[str], weight_type: str = ""
) -> type:
    """A subclass that takes by place what the class takes by these names. It ignores further arguments."""

    def initialise(model: Any, *values: Any) -> None:
        module_class.__init__(model, **dict(zip(constructor, values, strict=False)))
        if weight_type:
            model.to(plain.constant_named(weight_type))

    members = {"__init__": initialise, "forward": with_keywords(module_class.forward, keywords)}
    return type(module_class.__name__, (module_class,), members)


def copy_of_view(tensor: torch.Tensor) -> torch.Tensor:
    reach = 1 + sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided([reach], [1]).clone().as_strided(tensor.shape, tensor.stride())


def place_of(function: Any, name: str, count: int) -> int | None:
    """Of a named argument, among the `count` that a function or a module is given."""
    function = function.forward if isinstance(function, torch.nn.Module) else function
    keywords = list(getattr(function, "keywords", ()))
    if name in keywords:
        return count - len(keywords) + keywords.index(name)
    formals = [
        formal for formal in inspect.signature(getattr(function, "inner", function)).parameters if formal != "self"
    ]
    return formals.index(name) if name in formals[:count] else None


def one_step(model: Any, compared: Sequence[str], hidden: torch.Tensor, state: Any) -> list[torch.Tensor]:
    """Of a decoder: the next hidden vector, and the `compared` entries of each layer's new state."""
    entries = [(layer, name) for layer, held in enumerate(state) for name in compared if name in held]
    hidden, state = model.step(hidden, state)
    return [hidden, *(state[layer][name] for layer, name in entries)]


def zeros_for(function: Callable[..., Any], inputs: Sequence[Any]) -> list[torch.Tensor]:
    """A buffer for each of a function's results."""
    try:
        with torch.device("meta"):
            results = function(*(x.to("meta") if isinstance(x, torch.Tensor) else x for x in inputs))
    except Exception:  # it looks at values
        results = function(*inputs)
    return [torch.zeros(y.shape, dtype=y.dtype) for y in map(torch.as_tensor, plain.leaves(results))]


def written(buffers: Sequence[torch.Tensor], results: object) -> list[torch.Tensor]:
    pairs = zip(buffers, plain.leaves(results), strict=True)
    return [buffer.copy_(torch.as_tensor(result).reshape(buffer.shape)) for buffer, result in pairs]
