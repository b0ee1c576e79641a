"""What running a trace showed, as plain data for the judge."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, Field

from validator.model.cost.demand import HostWork, OperatorWork
from validator.model.incidents import Incident
from validator.ptxsim.limits import Shape
from validator.ptxsim.results import Lines, Result
from validator.ptxsim.widths import Widths


class LaunchRecord(BaseModel):
    kernel: str
    defined_at: Lines
    shape: Shape
    refusal_code: int = 0
    refusal: str = ""  # why a device would not start it
    unbuildable: bool = False  # a real build would have stopped at that
    result: Result = Field(default_factory=Result)
    call: int = 0  # counted from 1; 0 while the model is built
    code_size: int = 0  # the kernel's instructions
    shared_bytes: int = 0
    module: int = 0
    parameters: str = ""  # hexadecimal
    extents: dict[int, int] = {}  # the bytes of each allocation that those point into
    # In a trial with footprints, by the place of each pointer there: the share of its allocation touched so far.
    touched: dict[int, float] = {}

    @property
    def estimated_instructions(self) -> int:
        """For the whole grid; a lower bound where no block finished."""
        return self.result.instructions * self.shape.blocks // max(1, self.result.blocks_finished)


class OutputRecord(BaseModel):
    tensor: dict[str, Any]
    on_device: bool
    allocation: int | None
    digest: str = ""
    unwritten: int = 0  # elements that still hold fresh memory's fill
    first_unwritten: int = 0
    written_blob: int | None = None  # after a sampled launch: a flag for each element that it stored
    highest_blob: int | None = None  # of a folded output whose twins differ; its own blob then holds the lowest
    share: float = 1.0  # of its elements, that the blocks which ran have written


class Unread(BaseModel):
    """Elements of a folded input that nothing has read, though others were."""

    row: int
    place: float  # of the first, in the row, from 0 to 1
    count: int


class FrameworkWork(BaseModel):
    """The operators, copies and fills of one call."""

    operators: int = 0
    operations: int = 0
    bytes: int = 0
    computed: int = 0  # elements that operators read, other than to move them
    metered: list[OperatorWork] = []  # each of them, in a metered call
    host: HostWork = Field(default_factory=HostWork)


class StreamRace(BaseModel):
    first: str
    second: str
    lines: tuple[Lines, Lines]
    region: str
    offset: int


class Replayed(BaseModel):
    launches: list[LaunchRecord] = []
    operators: int = 0
    kernels: list[Lines] = []  # where each kernel that the candidate loaded is defined
    outputs: list[list[OutputRecord]] = []
    reached: dict[str, set[Lines]] = {}  # by kernel, and by each outcome of its branch-free tests
    not_ruled_out: dict[str, set[Lines]] = {}  # the other lines of each kernel that was cut short
    unreached: set[Lines] = set()  # what some launch did not run, and where unlaunched kernels begin
    branches: dict[str, set[int]] = {}
    widths: Widths = Widths()
    resources: dict[str, tuple[int, int]] = {}  # by kernel: registers and spilled bytes, where asked for
    framework: list[FrameworkWork] = [FrameworkWork()]  # by call, after construction's
    compiled: dict[str, int] = {}  # the blob of each piece of machine code that this replay had to make
    incidents: list[Incident] = []
    narrow_lines: set[Lines] = set()  # device code that ran in half precision or less
    narrow_operator: str = ""
    quantising_operator: str = ""
    tf32_operator: bool = False
    states: list[int] = []  # after each of the first calls of a sequence: a digest of the memory that kernels can keep
    # In a disturbed trial: some kernel computed something; some kernel only copied or filled.
    scrambled: bool = False
    passed_on: bool = False
    stream_races: list[StreamRace] = []
    garbage_matters: bool = True  # whether the racing loads, and shuffles from absent lanes, reach anything
    sampled: bool = False  # its last launch skipped blocks
    extrapolated: bool = False  # an earlier one did, and its other rows were taken to equal their twins
    unread: list[Unread] = []  # one for each such input
    weight_keys: list[str] = []
    overrun: str = ""  # the first copy or fill that passed a tensor's end
    limitation: str = ""
