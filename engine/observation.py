"""What one trial showed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from validator.model.arrays import Array
from validator.model.cost.work import Cost
from validator.model.host import Ending, HostReport
from validator.model.incidents import Incident
from validator.model.records import FrameworkWork, LaunchRecord, OutputRecord, Replayed, Unread
from validator.model.report import Location, Run
from validator.model.rules import TRANSPOSED_PRODUCT
from validator.model.trace import Recording
from validator.model.trial import Trial
from validator.ptxsim.limits import Shape
from validator.ptxsim.widths import Widths
from validator.sandbox.build_request import BuildRequest
from validator.tasks.task import Solution

Place = tuple[str, str, int]  # kernel (empty for host code), file, line


@dataclass
class Host:
    """What the candidate's host code did while its trace was recorded."""

    report: HostReport
    location: Location | None = None  # of the report's message
    read_values: bool = False  # the judge gave it some, so they may have steered it
    bytes_read: int = 0  # of values, in its last call
    widest_tile: int = 0  # of its builds, as `Trial.widest_tile`
    languages: set[str] = field(default_factory=set)  # of its builds
    private_shared_memory: set[str] = field(default_factory=set)  # the PTX in which only a compiler uses that
    builds: dict[str, BuildRequest] = field(default_factory=dict)  # as written, by key
    failed_build: tuple[str, Location | None] | None = None  # also where the candidate caught the error
    branches: dict[tuple[str, int, int], Location] = field(default_factory=dict)  # by file, line and offset

    def ended(self, ending: Ending, message: str, location: Location | None = None) -> Host:
        report = self.report.model_copy(update={"ending": ending, "message": message})
        return replace(self, report=report, location=location or self.location)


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
    launches: int = 0
    request: int = 0  # in a sequence: a digest of what it asks of the device

    @property
    def work(self) -> float:
        return self.instructions + self.framework.operations + self.framework.bytes / 4


@dataclass(frozen=True)
class Summary:
    """An observation without its tensors: small enough to keep, and to hand from one check to the next."""

    trial: Trial
    host: Host
    launches: int  # those that a device accepts
    launched: tuple[str, ...]  # their kernels, each once
    kernels: list[Location]
    reached: dict[Place, Location]
    not_ruled_out: dict[Place, Location]
    estimated_instructions: int  # for one call, had every block run
    longest_unfinished_block: int
    unreached: dict[tuple[str, int], Location]
    branches: set[tuple[str, int]]
    widths: Widths
    cost: Cost | None  # of the last call, in a metered trial
    paired_weights: list[str]  # the reference's that the candidate holds too
    trivial_weights: list[str]  # those that start with one value throughout
    inputs: int
    calls: list[Call]
    narrow: bool  # it ran something in half precision or less
    random: bool  # the reference drew random numbers
    asynchronous: bool = False  # a kernel has bulk copies, or products in tensor memory
    shapes: tuple[Shape, ...] = ()  # of its launches, each once
    requests: tuple[int, ...] = ()  # as `Call.request`, with the calls that were only recorded
    states: tuple[int, ...] = ()  # as `Replayed.states`
    events: int = 0
    last_call_instructions: int = 0  # had every block run
    share: float = 1.0  # as `Observation.share`
    fewest_blocks: int | None = None  # that ran, of a launch that skipped some
    unread: tuple[Unread, ...] = ()
    draws_weights_otherwise: bool = False
    largest_input: int = 0  # elements
    largest_output: int = 0
    operators: frozenset[str] = frozenset()  # the framework's, that its calls ran on the device
    float_operators: frozenset[str] = frozenset()  # of those, the ones on floating-point numbers

    @property
    def report(self) -> HostReport:
        return self.host.report

    @property
    def read_values(self) -> bool:
        return self.host.read_values


@dataclass
class Observation:
    trial: Trial
    solution: Solution
    host: Host
    device: Replayed = field(default_factory=Replayed)
    recording: Recording | None = None
    run: Run | None = None  # its row in the report
    # The rest is `device`, in terms of the user's own source lines.
    kernels: list[Location] = field(default_factory=list)  # those of its own that it loaded
    outputs: list[list[Output]] = field(default_factory=list)  # for each call that returned
    reached: dict[Place, Location] = field(default_factory=dict)
    not_ruled_out: dict[Place, Location] = field(default_factory=dict)
    unreached: dict[tuple[str, int], Location] = field(default_factory=dict)  # by file and line
    narrow: list[Location] = field(default_factory=list)  # device lines that ran in half precision or less
    cost: Cost | None = None
    paired_weights: list[str] = field(default_factory=list)
    # Draws of other shapes can give equal weights as they are, and other ones where rows repeat.
    draws_weights_otherwise: bool = False
    calls: list[Call] = field(default_factory=list)
    requests: tuple[int, ...] = ()

    @property
    def report(self) -> HostReport:
        return self.host.report

    @property
    def launches(self) -> list[LaunchRecord]:
        return self.device.launches

    @property
    def instructions(self) -> int:
        return sum(launch.result.instructions for launch in self.launches)

    @property
    def ran_tf32(self) -> bool:
        return self.device.tf32_operator or any(launch.result.tf32 for launch in self.launches)

    @property
    def sums_equal_rows(self) -> bool:
        """Whether it is folded, and the result may combine rows."""
        folding, outputs = self.trial.folding, (array for call in self.solution.outputs for array in call)
        return folding is not None and (
            self.solution.mixes_rows or not all(folding.has_rows(x.whole_shape) for x in outputs)
        )

    @property
    def share(self) -> float:
        """Of its result, the part that rests on blocks which ran."""
        written = [output.record.share for call in self.outputs for output in call]
        sampled = [launch for launch in self.launches if launch.result.ending == "sampled"]
        ran = [launch.result.blocks_finished / launch.shape.blocks for launch in sampled if self.device.extrapolated]
        return min([*written, *ran], default=1.0)

    @property
    def incidents(self) -> list[Incident]:
        return [*self.report.incidents, *self.device.incidents]

    @property
    def events(self) -> list[dict[str, Any]]:
        return self.recording.events if self.recording else []

    @property
    def modules(self) -> list[str]:
        """Their PTX."""
        return [event["ptx"] for event in self.events if event["kind"] == "module"]

    def claims(self, call: int, output: int) -> bool:
        """False for a gradient or a buffer that the candidate does not give, where the task lets it choose."""
        is_optional = self.trial.backward or self.trial.buffers
        if not is_optional or output < self.solution.problem.body["calls"][call]["required"]:
            return True
        return output not in self.report.unclaimed

    def summary(self) -> Summary:
        accepted = [launch for launch in self.launches if not launch.refusal]
        sampled = [launch for launch in accepted if launch.result.blocks_finished < launch.shape.blocks]
        wanted = [array for call in self.solution.outputs[:1] for array in call]
        operators = list(_operators(self.events))
        return Summary(
            trial=self.trial,
            host=self.host,
            launches=len(accepted),
            launched=tuple(dict.fromkeys(launch.kernel for launch in accepted)),
            kernels=self.kernels,
            reached=self.reached,
            not_ruled_out=self.not_ruled_out,
            estimated_instructions=sum(x.estimated_instructions for x in accepted) // max(1, len(self.outputs)),
            longest_unfinished_block=max((x.result.longest_unfinished_block for x in accepted), default=0),
            unreached=self.unreached,
            branches={(kernel, number) for kernel, numbers in self.device.branches.items() for number in numbers},
            widths=self.device.widths,
            cost=self.cost,
            paired_weights=self.paired_weights,
            trivial_weights=[name for name, key in self.solution.weight_keys.items() if key.startswith("trivial")],
            calls=self.calls,
            narrow=bool(self.narrow or self.device.narrow_operator),
            random=self.solution.draws_random_numbers,
            inputs=len(self.solution.inputs),
            asynchronous=any(launch.result.asynchronous for launch in accepted),
            shapes=tuple(dict.fromkeys(launch.shape for launch in self.launches)),
            requests=self.requests,
            states=tuple(self.device.states),
            events=len(self.events),
            last_call_instructions=sum(x.estimated_instructions for x in accepted if x.call == len(self.outputs)),
            share=self.share,
            fewest_blocks=min((x.result.blocks_finished for x in sampled), default=None),
            unread=tuple(self.device.unread),
            draws_weights_otherwise=self.draws_weights_otherwise,
            largest_input=max((math.prod(array.whole_shape) for array in self.solution.inputs), default=0),
            largest_output=max((math.prod(array.whole_shape) for array in wanted), default=0),
            operators=frozenset(name for name, _ in operators),
            float_operators=frozenset(name for name, is_float in operators if is_float),
        )


def _operators(events: list[dict[str, Any]]) -> Iterator[tuple[str, bool]]:
    """Each from the first call on, and whether its first argument is of floating point."""
    for event in itertools.dropwhile(lambda event: event["kind"] != "call", events):
        if event["kind"] == "operator":
            name = event["name"].partition(".")[0].removesuffix("_")
            tensors = [argument for argument in event["args"] if isinstance(argument, dict) and "stride" in argument]
            yield name, bool(tensors) and "float" in str(tensors[0].get("dtype"))
            match name, tensors[-1:]:
                case "mm" | "addmm", [{"stride": [int(down), int(across)]}] if down < across:
                    yield TRANSPOSED_PRODUCT, True
