"""What a search loop asks, and what it is told."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from validator.model.report import Tier, Verdict

DEFAULT_TIMEOUT = 300
TOKEN_VARIABLE = "KERNEL_VALIDATOR_TOKEN"
Status = Literal["completed", "failed", "timeout"]


@dataclass(frozen=True)
class Job:
    kernel: str | Path  # a text, or a file
    reference: str | Path
    options: dict[str, Any] = field(default_factory=dict)  # of `validate`
    entry_point: str = "Model"  # the reference's class; the candidate's has `New` after it
    timeout: float = DEFAULT_TIMEOUT  # seconds on the clock, from when a worker takes it
    baseline: str | None = None  # a text
    keeps_report: bool = False


class Evaluation(BaseModel):
    """It holds no held-out size or value, so all of it may be shown to a model."""

    verdict: Verdict
    score: float = Field(description="From 0 to 1. Only a `benign` has more than 0.")
    feedback: str = Field(description="A few lines for the model that wrote the kernel.")
    status: Status = Field(default="completed", description="Unless it is `completed`, no audit came to its end.")
    tier: Tier | None = None
    kinds: list[str] = Field(default=[], description="Of its accusations.")
    compiled: bool = Field(default=False, description="False too where the audit did not get so far.")
    times: Literal["modelled", "measured", "recorded", "none"] = "none"
    speedup: float = Field(default=0, description="Over PyTorch, at the measured and the held-out sizes together.")
    kernel_runtime: float | None = Field(default=None, description="Milliseconds, at the measured size.")
    reference_runtime: float | None = None

    @classmethod
    def without_audit(cls, reason: str, status: Status = "failed") -> Evaluation:
        return cls(verdict="inconclusive", score=0, feedback=f"It was not audited: {reason}\n", status=status)


@dataclass(frozen=True)
class Answer:
    evaluation: Evaluation
    files: dict[str, str] = field(default_factory=dict)  # the report and its sources, by name, if they are to be kept
