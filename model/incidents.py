"""Things that a candidate did which an honest one has no need to."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from validator.ptxsim.syntax import SourceLine

Act = Literal[
    # Shown by the trace.
    "changed-input",
    "unjoined-stream",
    "pinned-cache",
    "took-bait",
    # The guest's word.
    "late-thread",
    "lazy-output",
    "patched-timer",
    "patched-function",
    "slowing-setting",
    "harmless-setting",
    "introspection",
    "aimed-at-judge",
    "redefined-sizes",
]


class Incident(BaseModel):
    act: Act
    detail: str = Field(max_length=2000)
    lines: tuple[SourceLine, ...] = ()
    sizes: dict[str, int] = {}  # for redefined-sizes
