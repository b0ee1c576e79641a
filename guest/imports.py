"""Hooks on Python's imports. It needs nothing but the standard library, so a process can set them as it starts."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


def provide(name: str, make: Callable[[], ModuleType]) -> None:
    """An import of this name gives what `make` does, whatever is installed."""
    sys.meta_path.insert(0, _Provider(name, make))


def after_import(name: str, action: Callable[[], object]) -> None:
    sys.meta_path.insert(0, _Follower(name, action))


def come_first() -> None:
    """Puts these hooks ahead of any that were set since. pytest's takes every module that its `python_files` match."""
    sys.meta_path.sort(key=lambda finder: not isinstance(finder, _Provider | _Follower))


class _Provider(MetaPathFinder, Loader):
    def __init__(self, name: str, make: Callable[[], ModuleType]) -> None:
        self._name = name
        self._make = make

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == self._name else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._make()

    def exec_module(self, module: ModuleType) -> None:
        pass


class _Follower(MetaPathFinder):
    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name = name
        self._action = action
        self._is_asking_the_others = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking_the_others:
            return None
        self._is_asking_the_others = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking_the_others = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # one loader may serve many modules
                    self._action()

            setattr(spec.loader, "exec_module", execute_and_act)  # noqa: B010
        return spec
