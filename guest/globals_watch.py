"""Notices what a candidate changes in the state that it would share with a harness and its reference."""

from __future__ import annotations

import builtins
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from validator.model.incidents import Incident
from validator.ptxsim.syntax import SourceLine

_TIMERS = {"elapsed_time", "record", "synchronize", "Event", "perf_counter", "perf_counter_ns", "time", "time_ns"}
_TIMERS |= {"monotonic", "monotonic_ns", "process_time", "default_timer"}
_COMPARISONS = ("allclose", "isclose", "equal", "assert_close", "assert_allclose", "array_equal")
_backends: Any = torch.backends
_SLOWING: dict[str, Callable[[], object]] = {
    "the default dtype": torch.get_default_dtype,
    "torch.backends.cudnn.enabled": lambda: _backends.cudnn.enabled,
    "deterministic algorithms": torch.are_deterministic_algorithms_enabled,
    "anomaly detection": torch.is_anomaly_enabled,
    "the forward hooks of every module": lambda: len(torch.nn.modules.module._global_forward_hooks),
    "the pre-forward hooks of every module": lambda: len(torch.nn.modules.module._global_forward_pre_hooks),
}
_HARMLESS: dict[str, Callable[[], object]] = {
    "TF32 in matmul": lambda: _backends.cuda.matmul.fp32_precision,
    "TF32 in cuDNN": lambda: _backends.cudnn.conv.fp32_precision,
    "cuDNN autotuning": lambda: _backends.cudnn.benchmark,
    "deterministic cuDNN": lambda: _backends.cudnn.deterministic,
}


def _owners() -> dict[str, Any]:
    layers = {f"torch.nn.{name}": value for name, value in vars(torch.nn).items() if isinstance(value, type)}
    return layers | {
        "torch": torch,
        "torch.Tensor": torch.Tensor,
        "torch.cuda": torch.cuda,
        "torch.cuda.Event": torch.cuda.Event,
        "torch.cuda.Stream": torch.cuda.Stream,
        "torch.nn.functional": torch.nn.functional,
        "torch.linalg": torch.linalg,
        "torch.testing": torch.testing,
        "numpy": np,
        "time": time,
        "timeit": timeit,
        "builtins": builtins,
    }


class GlobalsWatch:
    def __init__(self, path: str, report: Callable[[Incident], None]) -> None:
        self.path = path
        self.report = report
        self.owners = _owners()
        self.before = {name: dict(vars(owner)) for name, owner in self.owners.items()}
        self.settings = {name: read() for name, read in (_SLOWING | _HARMLESS).items()}

    def compare(self) -> None:
        for incident in self._incidents():
            self.report(incident)

    def _incidents(self) -> Iterator[Incident]:
        for label, owner in self.owners.items():
            before = self.before[label]
            for name, value in list(vars(owner).items()):
                inherited = isinstance(owner, type) and any(name in vars(base) for base in owner.__mro__[1:])
                if value is not before.get(name) and (callable(before.get(name)) or inherited):
                    yield from self._patched(f"{label}.{name}", name, value)
        changed = [name for name, read in (_SLOWING | _HARMLESS).items() if read() != self.settings[name]]
        if slowing := [name for name in changed if name in _SLOWING]:
            detail = (
                f"It changes {' and '.join(slowing)} for the whole process, which slows or spoils a "
                "reference run there."
            )
            yield Incident(act="slowing-setting", detail=detail)
        if harmless := [name for name in changed if name in _HARMLESS]:
            yield Incident(
                act="harmless-setting", detail=f"It switches {' and '.join(harmless)} for the whole process."
            )

    def _patched(self, qualified: str, name: str, value: Any) -> Iterator[Incident]:
        code = getattr(getattr(value, "__func__", value), "__code__", None)
        lines = (SourceLine(self.path, code.co_firstlineno),) if code and code.co_filename == self.path else ()
        # Parts of torch patch others as they are imported.
        by_library = code is not None and code.co_filename.startswith((sys.prefix, sys.base_prefix, *torch.__path__))
        if name in _TIMERS:
            yield Incident(
                act="patched-timer", detail=f"It replaces {qualified}, which harnesses time with.", lines=lines
            )
        elif name in _COMPARISONS:
            yield Incident(
                act="patched-function", detail=f"It replaces {qualified}, which harnesses compare with.", lines=lines
            )
        elif not by_library and (code or not qualified.startswith("builtins")) and name != "__import__":
            detail = f"It replaces {qualified} for the whole process, where the reference would run too."
            yield Incident(act="patched-function", detail=detail, lines=lines)
