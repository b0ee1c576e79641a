"""A reward model for slime. The label of each sample is its reference's code."""

from __future__ import annotations

import asyncio
from typing import Any

from validator.loop.client import shared_client


async def custom_rm(args: object, sample: Any, **unused: Any) -> float | list[float]:
    """Under `--group-rm`, slime passes a list of samples."""
    if isinstance(sample, list):
        return list(await asyncio.gather(*map(_score, sample)))
    return await _score(sample)


async def _score(sample: Any) -> float:
    return (await asyncio.to_thread(shared_client().evaluate_reply, sample.response, sample.label)).score
