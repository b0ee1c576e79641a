"""What the judge and the device's process tell each other."""

from __future__ import annotations

from pydantic import BaseModel


class Card(BaseModel):
    name: str
    driver: str
    capability: int
    memory_bytes: int
    cache_bytes: int
    bytes_per_second: float  # the peak of its memory


class Timed(BaseModel):
    """The seconds of each timed call, for each trace."""

    samples: list[list[float]] = []
    limitation: str = ""
