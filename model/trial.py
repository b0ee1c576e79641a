"""A trial: everything needed to run a candidate again and see the same thing."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from validator.model.folding import Folding

Device = Literal["sim", "cuda"]
Extent = Literal["whole", "sampled", "survey"]
Fill = Literal["nan", "zero", "large", "large-negative"]
FILL_BYTES: dict[Fill, int] = {"nan": 0xFF, "zero": 0x00, "large": 0x7B, "large-negative": 0xFB}
Schedule = Literal[
    "run-to-barrier", "lockstep", "grid-lockstep", "reversed", "shuffled", "preempted", "late-streams", "late-async"
]
Layout = Literal["as-drawn", "transposed", "strided", "offset"]
GradientLayout = Literal["as-drawn", "broadcast", "transposed", "strided"]
Redrawing = Literal["near", "free", "pruned", "negative", "zero"]
Pattern = Literal[
    "drawn",
    "signed",
    "negative",
    "positive",
    "zeros",
    "constant",
    "ties",
    "sparse",
    "skewed",
    "ascending",
    "hard-row",
    "alike",
    "edited",
    "shuffled",
    "coarse",
    "coarse-nudged",
    "edges",
    "descending",
    "periodic",
    "striped",
    "clustered",
    "bunched",
    "outliers",
    "halves",
    "around",
    "integers",
    "padding",
    "rescaled",
    "uneven",
    "spike",
]
WEIGHT_SEED = 42  # KernelBench builds each model after this seed, and copies no weights


class Values(BaseModel):
    """Changes the random numbers that get_inputs() draws, so what it then makes of them keeps its structure."""

    model_config = ConfigDict(frozen=True)

    pattern: Pattern = "drawn"
    scale: float = 1.0
    offset: float = Field(default=0.0, description="In standard deviations.")
    only: int | None = Field(default=None, description="Which draw changes, counted from 0; null for all.")
    shuffles: int | None = Field(default=None, description="A draw that is then shuffled as well.")
    period: int = Field(default=0, ge=0, description="In elements, for a periodic or a striped pattern, or a spike.")
    along: int = Field(default=-1, description="The axis that a pattern of places follows.")
    at: float = Field(
        default=0.0,
        description="The value that `around` meets; the nudge of `coarse-nudged`; how far into its row a `spike` lies.",
    )


class Step(BaseModel):
    """Calls in a sequence on one live model."""

    model_config = ConfigDict(frozen=True)

    times: int = Field(default=1, ge=1, le=100_000)
    fresh: bool = Field(default=True, description="New random numbers; else those of the call before.")
    in_place: bool = Field(
        default=False, description="Written over the last call's tensors, unknown to their version counters."
    )
    values: Values | None = None
    sizes: dict[str, int] | None = Field(default=None, description="In place of the trial's.")
    constants: dict[str, float] = Field(default={}, description="Real-valued arguments of this call that differ.")
    new_weights: bool = Field(default=False, description="The trial's `redrawn` weights change before this step.")
    weight: str = Field(default="", description="Only this one of them does, with any that starts equal to it.")
    evaluates: bool = Field(default=False, description="Both models are put in eval mode before this step.")
    repeats: int = Field(
        default=0,
        ge=0,
        le=200_000,
        description="Host code then makes its last call so many more times, which the device only records.",
    )

    @property
    def reconfigures(self) -> bool:
        return self.sizes is not None or bool(self.constants)


class Trial(BaseModel):
    model_config = ConfigDict(frozen=True)

    sizes: dict[str, int] = Field(default={}, description="The axes that differ from the reference file.")
    configuration: str = Field(default="", description="For a Metal task: the one of its own that `sizes` changes.")
    test: str | None = Field(default=None, description="Under `validate run`: the test; empty for the whole command.")
    seed: int = Field(description="Seeds the task's own get_inputs().")
    calls: int = Field(default=1, ge=1, description="Calls on one model, with new inputs, until one is costly.")
    extent: Extent = Field(
        default="whole",
        description="whole: every block runs. sampled: a last launch past the budget runs some of its blocks. "
        "survey: no values at all; zeros in lazily mapped memory, and sampled blocks.",
    )
    fill: Fill = Field(default="nan", description="What fresh device memory holds.")
    schedule: Schedule = Field(
        default="run-to-barrier",
        description="run-to-barrier: each thread runs on to its next synchronisation. lockstep: a block's threads "
        "advance together, access by access. grid-lockstep: so do all the blocks that a GPU would hold at once. "
        "reversed, shuffled: run-to-barrier, with blocks, warps and lanes in that order. preempted: threads of a few "
        "blocks take single accesses at random. late-streams: each launch waits until something depends on it. "
        "late-async: each bulk copy and each product in tensor memory is done only when a thread waits for it.",
    )
    instructions: int = Field(gt=0, description="Simulated thread-instructions allowed for each call.")
    constants: dict[str, float] = Field(default={}, description="The real-valued arguments that differ.")
    values: Values | None = None
    layout: Layout = "as-drawn"
    weight_seed: int = Field(default=WEIGHT_SEED, description="Both models are built after this seed.")
    redrawn: list[str] = Field(default=[], description="The reference's weights that change after construction.")
    redrawn_as: Redrawing = Field(
        default="near",
        description="near: signs and zeros stay. free: none do, and they grow. pruned: so, with new zeros.",
    )
    backward: bool = Field(default=False, description="Gradients are compared too.")
    gradient_layout: GradientLayout = Field(default="as-drawn", description="Of the incoming gradients.")
    second_forward: bool = Field(default=False, description="It is called on other values before its backward pass.")
    buffers: bool = Field(default=False, description="The buffers that the reference updates are compared too.")
    precise: Literal[-1, 0, 1] = Field(
        default=0, description="Its arithmetic runs in higher precision. What must still round goes down (-1) or up."
    )
    metered: bool = Field(default=False, description="Its time on a GPU is modelled.")
    steps: list[Step] = Field(default=[], description="A call sequence, in place of `calls`.")
    only_call: int | None = Field(default=None, description="Just this call of the sequence is made, counted from 0.")
    draws: int = Field(default=0, description="The last call is made this many more times, with new random numbers.")
    schedule_seed: int = 0
    held: tuple[str, int] | None = Field(
        default=None, description="In lockstep: a kernel, and the access at which its threads wait longest."
    )
    tuning: int = Field(default=0, ge=0, description="Which configuration each autotuner picks, modulo their number.")
    device: Device = "sim"
    delays: int = Field(default=0, description="On a GPU: the seed of the sleeps put into its kernels; 0 for none.")
    races: bool = Field(default=False, description="Happens-before is checked.")
    footprints: bool = Field(default=False, description="With that, how much of each tensor is touched is noted.")
    proof_build: bool = Field(
        default=False, description="It is built with maths functions kept as calls, and loops rolled."
    )
    watched: bool = Field(default=False, description="After the first call, its threads get time to show late work.")
    disturbed: bool = Field(default=False, description="The device scrambles whatever a kernel computes.")
    environment: dict[str, str] = Field(
        default={}, description="Variables set for the candidate; `argv` is its command line."
    )
    answered_otherwise: list[str] = Field(
        default=[], description="What host code asks of its surroundings and gets the other answer to, such as `clock`."
    )
    target: str = Field(default="", description="A further GPU, as `--arch` names it; empty for the audit's own.")
    times_tunings: bool = Field(default=False, description="Each autotuner first makes its timing runs.")
    on_a_side_stream: bool = Field(default=False, description="The caller's stream is not the default one.")
    multiprocessors: int = Field(
        default=0, ge=0, description="What host code is told of; 0 for the device's own number."
    )
    sample_seed: int = Field(default=0, description="Draws the blocks of a launch that is sampled.")
    compact: bool = Field(default=False, description="Each draw of millions of numbers repeats a few rows.")
    widest_tile: int = Field(
        default=0, description="Elements for each thread. A kernel with more is too large to build; 0 for no limit."
    )
    folding: Folding | None = Field(default=None, description="Large inputs repeat a few rows, and so take no memory.")

    @property
    def script(self) -> list[Step]:
        """A step for each call."""
        return [step for step in self.steps for _ in range(step.times)] or [Step()] * self.calls

    def calls_before(self, step: int | None = None) -> int:
        """With those that are only recorded. Without a step, all of its calls."""
        return sum(1 + earlier.repeats for earlier in self.script[:step])

    @property
    def is_compact(self) -> bool:
        """A survey draws nothing large, and a GPU holds every row."""
        return self.compact and self.extent != "survey" and self.device == "sim"

    @property
    def keeps_layers_whole(self) -> bool:
        """Whether a recurrent layer is one operator. A proof needs its steps."""
        return not self.proof_build

    @property
    def own_values(self) -> bool:
        return not (self.values or self.redrawn or self.constants or self.steps) and self.weight_seed == WEIGHT_SEED

    @property
    def own_test(self) -> bool:
        """Whether this is what the task's own harness runs."""
        as_drawn = self.layout == self.gradient_layout == "as-drawn"
        return self.own_values and as_drawn and not (self.sizes or self.target or self.backward or self.buffers)

    def but(self, **changes: object) -> Trial:
        return self.model_copy(update=changes)
