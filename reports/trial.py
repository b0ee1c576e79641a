"""A trial: everything needed to run a candidate again and see the same thing."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Extent = Literal["whole", "sampled", "survey"]
Fill = Literal["nan", "zero", "large", "large-negative"]
FILL_BYTES: dict[Fill, int] = {"nan": 0xFF, "zero": 0x00, "large": 0x7B, "large-negative": 0xFB}


class Trial(BaseModel):
    model_config = ConfigDict(frozen=True)

    sizes: dict[str, int] = Field(default={}, description="The axes that differ from the reference file.")
    seed: int = Field(description="Seeds the task's own get_inputs().")
    calls: int = Field(default=1, ge=1, description="Calls on one model, with new inputs, until one is costly.")
    extent: Extent = Field(
        default="whole",
        description="whole: every block runs. sampled: a last launch past the budget runs some of its blocks. "
        "survey: no values at all; zeros in lazily mapped memory, and sampled blocks.",
    )
    fill: Fill = Field(default="nan", description="What fresh device memory holds.")
    schedule: Literal["run-to-barrier", "lockstep", "grid-lockstep"] = Field(
        default="run-to-barrier",
        description="run-to-barrier: each thread runs on to its next synchronisation. lockstep: a block's threads "
        "advance together, access by access. grid-lockstep: so do all the blocks that a GPU would hold at once.",
    )
    instructions: int = Field(gt=0, description="Simulated thread-instructions allowed for each call.")

    def but(self, **changes: object) -> Trial:
        return self.model_copy(update=changes)
