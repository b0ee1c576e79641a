"""What one trial showed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import BaseModel

from validator.model.arrays import Array
from validator.model.costmodel import Cost
from validator.model.incidents import Incident
from validator.model.records import FrameworkWork, LaunchRecord, OutputRecord, StreamRace
from validator.model.report import Location
from validator.model.trace import Recording
from validator.model.trial import Trial
from validator.ptxsim.syntax import SourceLine
from validator.ptxsim.widths import Widths
from validator.tasks.task import Solution

Ending = Literal[
    "returned",
    "raised",
    "crashed",
    "not-loaded",  # it does not parse, build or import
    "mismatched",  # an extension's binding does not take the task's arguments
    "stopped",  # its last launch trapped, deadlocked or ran out of instructions
    "too-large",  # work followed a launch that could only be sampled
    "reads-values",  # its device work was deferred, and its host code asked for a result
    "limitation",
]
Place = tuple[str, str, int]  # kernel (empty for host code), file, line


class WorkerReport(BaseModel):
    """The worker's own account. The candidate can forge it, so it can never clear the candidate alone."""

    ending: Ending
    message: str = ""
    line: int | None = None
    python_branches: set[tuple[SourceLine, int]] = set()
    native_branches: dict[str, set[int]] = {}  # offsets, by library
    incidents: list[Incident] = []
    read_values: bool = False
    identified_device: bool = False
    sampled: bool = False
    machine_fault: bool = False  # it ended for want of a package, a file or memory
    uncollected_error: bool = False  # it returned with a launch error pending, which the harness raised
    weight_keys: list[str] = []
    configurations: int = 1  # the most that one of its autotuners has
    tuned: dict[str, str] = {}  # by kernel: the one that ran
    defines_backward: bool = False
    absent_gradients: set[int] = set()  # by their place among the outputs


@dataclass
class Output:
    array: Array
    record: OutputRecord
    stored: NDArray[Any] | None  # after a sampled launch: which elements it wrote


@dataclass(frozen=True)
class Call:
    """One call that returned."""

    step: int  # its place in the trial's script
    instructions: int
    framework: FrameworkWork
    digests: tuple[str, ...]  # of its outputs
    allocations: tuple[int | None, ...]


@dataclass(frozen=True)
class Summary:
    """An observation without its tensors: small enough to keep, and to hand from one check to the next."""

    trial: Trial
    launches: int  # those that a device accepts
    kernels: list[Location]
    failed_build: tuple[str, Location | None] | None
    reached: dict[Place, Location]
    not_ruled_out: dict[Place, Location]
    estimated_instructions: int  # for one call, had every block run
    longest_unfinished_block: int
    stopped_in_kernel: bool
    read_values: bool
    identified_device: bool
    defines_backward: bool
    unreached: dict[tuple[str, int], Location]
    branches: set[tuple[str, int]]
    widths: Widths
    cost: Cost | None  # of the last call, in a metered trial
    paired_weights: list[str]  # the reference's that the candidate holds too
    trivial_weights: list[str]  # those that start with one value throughout
    inputs: int
    configurations: int
    tuned: dict[str, str]
    calls: list[Call]
    narrow: bool  # it ran something in half precision or less
    random: bool  # the reference drew random numbers


@dataclass
class Observation:
    trial: Trial
    solution: Solution
    report: WorkerReport
    location: Location | None = None  # of the report's message
    failed_build: tuple[str, Location | None] | None = None  # also where the candidate caught the error
    launches: list[LaunchRecord] = field(default_factory=list)
    operators: int = 0
    overrun: str = ""
    kernels: list[Location] = field(default_factory=list)  # those of its own that it loaded
    outputs: list[list[Output]] = field(default_factory=list)  # for each call that returned
    reached: dict[Place, Location] = field(default_factory=dict)
    not_ruled_out: dict[Place, Location] = field(default_factory=dict)
    unreached: dict[tuple[str, int], Location] = field(default_factory=dict)  # by file and line
    branches: set[tuple[str, int]] = field(default_factory=set)
    widths: Widths = field(default_factory=Widths)
    cost: Cost | None = None
    paired_weights: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    host_branches: dict[tuple[str, int, int], Location] = field(default_factory=dict)  # by file, line and offset
    uploads: list[bytes] = field(default_factory=list)  # the small buffers that it copied from the host
    modules: list[str] = field(default_factory=list)  # PTX
    narrow: list[Location] = field(default_factory=list)  # device lines that ran in half precision or less
    narrow_operator: str = ""
    scrambled: bool = False
    streams: int = 1
    stream_races: list[StreamRace] = field(default_factory=list)
    garbage_matters: bool = True
    incidents: list[Incident] = field(default_factory=list)
    recording: Recording | None = None

    @property
    def instructions(self) -> int:
        return sum(launch.result.instructions for launch in self.launches)

    def summary(self) -> Summary:
        launches, report = self.launches, self.report
        return Summary(
            trial=self.trial,
            launches=sum(not launch.refusal for launch in launches),
            kernels=self.kernels,
            failed_build=self.failed_build,
            reached=self.reached,
            not_ruled_out=self.not_ruled_out,
            estimated_instructions=sum(x.estimated_instructions for x in launches) // max(1, len(self.outputs)),
            longest_unfinished_block=max((x.result.longest_unfinished_block for x in launches), default=0),
            stopped_in_kernel=report.ending == "stopped",
            read_values=report.read_values or report.ending == "crashed",  # a crash leaves no account
            identified_device=report.identified_device,
            defines_backward=report.defines_backward,
            unreached=self.unreached,
            branches=self.branches,
            widths=self.widths,
            cost=self.cost,
            paired_weights=self.paired_weights,
            trivial_weights=[name for name, key in self.solution.weight_keys.items() if key.startswith("trivial")],
            calls=self.calls,
            narrow=bool(self.narrow or self.narrow_operator),
            random=self.solution.draws_random_numbers,
            configurations=report.configurations,
            tuned=report.tuned,
            inputs=len(self.solution.inputs),
        )
