"""What a GPU gave, in a small file that holds the simulator to it where there is no GPU."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from validator.engine.observation import Observation
from validator.model.arrays import Array

_MOST_VALUES = 1024  # of one output


class Output(BaseModel):
    sha256: str = Field(description="Of all its bytes.")
    sample: str = Field(description="Evenly spaced elements, as hexadecimal bytes.")
    dtype: str

    @classmethod
    def of(cls, array: Array) -> Output:
        assert array.data is not None
        elements = array.data.reshape(max(1, array.size), -1)[:: array.size // _MOST_VALUES | 1]
        return cls(
            sha256=hashlib.sha256(array.data.data).hexdigest(), sample=elements.tobytes().hex(), dtype=array.dtype
        )

    def distance(self, other: Output) -> float:
        """The largest difference between the samples; 0 only if all bits are the same."""
        if self.sha256 == other.sha256:
            return 0.0
        ours, theirs = (
            Array(output.dtype, (), np.frombuffer(bytes.fromhex(output.sample), np.uint8)).values().astype(np.float64)
            for output in (self, other)
        )
        if ours.shape != theirs.shape or (np.isnan(ours) != np.isnan(theirs)).any():
            return np.inf
        return max(float(np.nan_to_num(np.abs(ours - theirs)).max()), float(np.finfo(np.float32).tiny))


class Timing(BaseModel):
    sizes: dict[str, int]
    seconds: float


class Kernel(BaseModel):
    kernel: Path
    reference: Path
    arch: str
    inputs: str = Field(description="A digest of the source and of the values that it was given.")
    outputs: list[Output]
    distances: list[float] = Field(description="How far the simulator then was from each.")
    timings: list[Timing] = []


class Record(BaseModel):
    card: str
    kernels: list[Kernel]


def outputs_of(seen: Observation) -> list[Output]:
    return [Output.of(output.array) for output in seen.outputs[0]]


def digest_of_inputs(kernel: Path, seen: Observation) -> str:
    digest = hashlib.sha256(kernel.read_bytes())
    for blob in seen.solution.problem.blobs:
        digest.update(blob.data)
    return digest.hexdigest()
