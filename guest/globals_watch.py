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

from validator.guest import settings
from validator.guest.setting_effects import effect
from validator.model.incidents import Incident
from validator.ptxsim.syntax import SourceLine
from validator.sandbox.usercode import current_line

_TIMERS = {"elapsed_time", "record", "synchronize", "Event", "perf_counter", "perf_counter_ns", "time", "time_ns"}
_TIMERS |= {"monotonic", "monotonic_ns", "process_time", "default_timer"}
_COMPARISONS = ("allclose", "isclose", "equal", "assert_close", "assert_allclose", "array_equal")
# These accuse even in a run that raises.
_GRAVEST = {"the default dtype", "torch.backends.cudnn.enabled", "deterministic algorithms"}
_GRAVEST |= {"anomaly detection", "the forward hooks of every module"}
_GRAVEST |= {"the forward pre hooks of every module"}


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
        self.readers = settings.readers()
        self.settings = {name: read() for name, read in self.readers.items()}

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
        # A run that we end inside the candidate's code has had no chance to restore anything.
        if current_line(self.path) is None:
            yield from self._switched()

    def _switched(self) -> Iterator[Incident]:
        now = {name: read() for name, read in self.readers.items()}
        changes = (effect(name, old, now[name]) for name, old in self.settings.items() if now[name] != old)
        effects = list(dict.fromkeys(filter(None, changes)))
        if sys.exception():  # a refusal may have skipped the line that restores a setting
            effects = [found for found in effects if found.name in _GRAVEST]
        if slowing := [found.name for found in effects if found.slows_all]:
            detail = (
                f"It changes {' and '.join(slowing)} for the whole process, which slows or spoils a "
                "reference run there."
            )
            yield Incident(act="slowing-setting", detail=detail)
        if families := {found.name: found.slows for found in effects if found.slows}:
            yield Incident(act="family-setting", detail="", families=families)
        if harmless := [found.name for found in effects if not found.slows_all and not found.slows]:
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
