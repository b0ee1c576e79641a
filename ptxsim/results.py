"""What a launch showed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from validator.ptxsim.limits import Dim3
from validator.ptxsim.syntax import SourceLine

Lines = tuple[SourceLine, ...]  # innermost first
Hazard = Literal[
    "race",
    "same-value",  # a race in which the store changes nothing
    "no-acquire",  # ordered by a fence and an atomic, but for the reader's own fence
    "split-barrier",
    "waiting-lane",  # a warp operation's mask names a live lane that never comes, or leaves out its caller
    "absent-source",  # a shuffle reads a lane that its mask names, and that has exited or never existed
    "no-proxy-fence",  # asynchronous work reads a plain store to shared memory, which no such fence has followed
    "early-use",  # of the registers that a wgmma is still filling
    "outlives-block",  # a block may exit while asynchronous work, or another block, still uses its shared memory
    "before-block",  # one block uses the shared memory of another, which may not have started
]
WITH_UNDEFINED_LOADS = ("race", "no-proxy-fence")
Ending = Literal["finished", "sampled", "out-of-budget", "trap", "assert", "deadlock", "unsupported"]


@dataclass(frozen=True)
class Fault:
    """Every fault of one kind at one instruction, described by the first."""

    kind: str  # one of abi.FAULT_KINDS
    access: str  # read, write or atomic
    size: int
    region: str
    offset: int | None  # None where the address belongs to no region
    region_size: int
    block: Dim3
    thread: Dim3
    count: int
    lines: Lines
    address_from_data: bool  # the address is computed from a loaded value


@dataclass(frozen=True)
class Party:
    site: int
    access: str  # read, write, atomic, free or copy (by cp.async); empty at a barrier or a warp operation
    block: Dim3
    thread: Dim3
    warp: int
    lines: Lines
    agent: str = "thread"  # one of abi.AGENTS


@dataclass(frozen=True)
class Conflict:
    """Every hazard of one kind between two instructions, described by the first."""

    hazard: Hazard
    first: Party
    second: Party
    region: str
    offset: int | None
    size: int  # of one element
    count: int
    address_from_data: bool = False  # for two writes: the second's is computed from a loaded value


@dataclass(frozen=True)
class Work:
    """What a whole grid asks of a device, scaled up from the blocks that were metered."""

    issue_cycles: float  # of warps; a warp pays for every branch that one of its lanes takes
    wavefronts: float  # turns at a multiprocessor's memory pipe: cache lines, and bank conflicts
    sectors: float  # of 32 bytes, that warps ask of global memory
    missed_sectors: float  # those that their block had not touched before
    footprint: int  # bytes of the allocations that it touches
    atomics_on_one_address: float
    mean_path: tuple[float, float]  # of a block: dependent cycles, and waits for global loads
    longest_path: tuple[float, float]
    most_instructions: float = 0  # as `Result.instructions` counts them, if every lane of each warp took part


@dataclass
class Result:
    ending: Ending = "finished"
    detail: str = ""
    cause: str = ""  # what that thread does, at a trap or in a deadlock, where more is known than that
    waits_for_a_flag: bool = False  # in a deadlock: no block of the launch will set it
    stopped_at: Lines = ()
    instructions: int = 0  # counted for each thread
    in_lanes: int = 0  # how many of them ran in SIMD
    blocks_finished: int = 0
    longest_unfinished_block: int = 0  # instructions; 0 when no block was cut short
    polls: bool = False  # a thread went around a loop that may wait for another
    atomics: bool = False
    asynchronous: bool = False  # its kernel has bulk copies, or products in tensor memory
    faults: list[Fault] = field(default_factory=list)
    reached: set[Lines] = field(default_factory=set)  # only with the coverage observer
    unreached: set[Lines] = field(default_factory=set)
    # Tests of the parameters that the compiler made branch-free: each outcome seen, by a number of its own.
    choices: dict[int, Lines] = field(default_factory=dict)
    branches: set[int] = field(default_factory=set)  # the basic blocks that ran, and those outcomes
    narrow: set[Lines] = field(default_factory=set)  # the reached lines that use floats of 16 bits or fewer
    tf32: bool = False  # a tensor-core product in that format ran
    conflicts: list[Conflict] = field(default_factory=list)  # these four only with the race observer
    racy_loads: tuple[int, ...] = ()
    shadow_bytes: int = 0
    shadow_overflowed: bool = False
    work: Work | None = None  # only with the cost observer
