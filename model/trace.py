"""A trace: everything that a candidate asked of the device, in a form that runs without its host code.

Allocations are numbered in the order of the events that make them, so a replay gets the same addresses.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Bytes

MAX_EVENTS = 400_000
# The kinds of event that host code may cause. The judge alone puts inputs on the device, and marks the calls.
OF_THE_GUEST = frozenset(
    (
        "persist",
        "allocate",
        "free",
        "operator",
        "module",
        "resources",
        "launch",
        "copy",
        "fill",
        "seed",
        "order",
        "graph",
        "weights",
        "repeat",
    )
)
BAIT = "the expected output"  # the name of an input that lies about in the harness, and is no such thing


class Input(BaseModel):
    """Puts a tensor of the task on the device. Its bytes come from the reference, and never pass through the guest."""

    kind: Literal["input"] = "input"
    name: str
    tensor: dict[str, Any]


class Overwrite(BaseModel):
    """Gives an earlier input the bytes of another tensor of the task."""

    kind: Literal["overwrite"] = "overwrite"
    target: dict[str, Any]
    tensor: dict[str, Any]


class Persist(BaseModel):
    """Marks bytes to stay in the L2 cache; a size of zero clears all such lines."""

    kind: Literal["persist"] = "persist"
    size: int


class Allocate(BaseModel):
    kind: Literal["allocate"] = "allocate"
    size: int


class Free(BaseModel):
    kind: Literal["free"] = "free"
    allocation: int


class Operator(BaseModel):
    kind: Literal["operator"] = "operator"
    name: str  # such as addmm.default
    args: list[Any]
    kwargs: dict[str, Any]
    to_device: bool  # where its new results live
    results: list[dict[str, Any] | None] = []  # the place that each tensor got; None on the host
    stream: int
    default_dtype: str = "float32"
    in_tf32: bool = False  # a product whose last two arguments are first rounded so
    allows_tf32: bool = False  # torch's flag for products, which only the cost model heeds


class LoadModule(BaseModel):
    kind: Literal["module"] = "module"
    ptx: str
    most_registers: int = 0  # for each thread, if its build names a limit


class Resources(BaseModel):
    """Asks how many registers and how much shared memory a kernel takes."""

    kind: Literal["resources"] = "resources"
    module: int
    kernel: str
    with_registers: bool  # which take a run of ptxas


class Launch(BaseModel):
    kind: Literal["launch"] = "launch"
    module: int
    kernel: str
    shape: Shape
    parameters: str  # hexadecimal
    numbers: list[int] = []  # the words of those, of eight bytes each, that hold narrower ones and so no pointer
    cooperative: bool = False
    stream: int


class Copy(BaseModel):
    kind: Literal["copy"] = "copy"
    to: int | None  # None: to the host
    source: int | None  # None: from `blob`
    blob: int | None = None
    size: int
    stream: int


class Fill(BaseModel):
    kind: Literal["fill"] = "fill"
    to: int
    byte: int
    size: int
    stream: int


class Seed(BaseModel):
    kind: Literal["seed"] = "seed"
    seed: int


class Order(BaseModel):
    """A stream or event operation. Work runs in the order issued, which satisfies every one of them."""

    kind: Literal["order"] = "order"
    action: Literal["create", "create-non-blocking", "record", "wait", "sync-stream", "sync-event", "sync-device"]
    stream: int = 0
    event: int = 0


class Graph(BaseModel):
    """Marks the work that a CUDA graph's replay queues. Only the cost model heeds it."""

    kind: Literal["graph"] = "graph"
    begins: bool


class Declare(BaseModel):
    """Names an input or a weight in the reference's own trace."""

    kind: Literal["declare"] = "declare"
    name: str
    tensor: dict[str, Any]
    is_input: bool


class Weights(BaseModel):
    """Names the candidate's weights, to pair them with the reference's by their values."""

    kind: Literal["weights"] = "weights"
    tensors: dict[str, dict[str, Any]]


class Call(BaseModel):
    kind: Literal["call"] = "call"


class Repeat(BaseModel):
    """Begins a further call on the same arguments, whose work the device only records."""

    kind: Literal["repeat"] = "repeat"


class Return(BaseModel):
    kind: Literal["return"] = "return"
    outputs: list[dict[str, Any]]
    stream: int = 0  # the caller's current one


Event = (
    Input
    | Overwrite
    | Persist
    | Allocate
    | Free
    | Operator
    | LoadModule
    | Resources
    | Launch
    | Copy
    | Fill
    | Seed
    | Order
    | Graph
    | Declare
    | Weights
    | Call
    | Repeat
    | Return
)
TRACE: TypeAdapter[list[Event]] = TypeAdapter(list[Annotated[Event, Field(discriminator="kind")]])


@dataclass(frozen=True)
class Recording:
    """A trace as it crosses between processes."""

    events: list[dict[str, Any]]
    task_blobs: list[Bytes]
    blobs: list[Bytes]
