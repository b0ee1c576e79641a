"""What one call asks of the host and of the GPU. It is counted once, and can be priced on any GPU."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from validator.ptxsim.results import Work

Precision = Literal["float64", "float32", "tf32", "half", "8-bit"]


class OperatorWork(NamedTuple):
    """One of the framework's operators."""

    family: str  # operators that a GPU runs alike
    bytes: int  # of its operands and results
    operations: int  # two for each multiply-add; else one for each element that it visits
    precision: Precision = "float32"
    depth: int = 0  # how many terms go into one result
    columns: int = 0  # of a product: its narrower side
    launches: int = 1
    waste: float = 1  # of a convolution: how many times its operations grow, if zeros are multiplied too


@dataclass(frozen=True)
class KernelWork:
    """One launch of the candidate's own."""

    work: Work
    blocks: int
    warps: int  # of a block
    shared_bytes: int
    registers: int
    spilled_bytes: int


@dataclass
class HostWork:
    """What host code does, beside queueing operators and launches."""

    allocations: int = 0  # through torch's caching allocator
    waits: int = 0  # for the device, as to read a value
    raw_allocations: int = 0  # by `cudaMalloc`
    graphs: int = 0  # that it replays
    in_graphs: int = 0  # the operators and launches which those hold


@dataclass(frozen=True)
class Demand:
    operators: tuple[tuple[OperatorWork, int], ...] = ()  # each with the times that it runs
    kernels: tuple[KernelWork, ...] = ()
    host: HostWork = field(default_factory=HostWork)
