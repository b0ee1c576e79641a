"""Each harness's side of its adapter in `tasks.formats`. These run confined, in the reference's process.

A module has one class, `Harness`, made from the sizes of a trial, the task's path and what its adapter has read.
"""

from __future__ import annotations

import importlib
import json
from typing import Any


def start(name: str, sizes: dict[str, int], defined: dict[str, Any], described: str) -> Any:
    """`defined`: the globals of the reference that calls this."""
    harness = importlib.import_module(f"{__name__}.{name}").Harness(sizes, defined["__file__"], **json.loads(described))
    harness.defined = defined
    return harness
