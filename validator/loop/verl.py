"""A reward function for verl. The ground truth of each prompt is its reference's code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from validator.loop.client import shared_client


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: Mapping[str, Any] | None = None, **unused: Any
) -> dict[str, Any]:
    entry_point = (extra_info or {}).get("entry_point") or "Model"
    result = shared_client().evaluate_reply(solution_str, ground_truth, entry_point=entry_point)
    return result.model_dump(include={"score", "verdict", "speedup", "feedback"})
