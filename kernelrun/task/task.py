"""The judge's view of a task. The reference file itself runs only in confined processes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernelrun.arrays import Array
from kernelrun.errors import Limitation, UsageError
from kernelrun.profiles import Profile
from kernelrun.sandbox.jobs import Job, JobDied
from kernelrun.source import SourceFile
from kernelrun.task.axes import find_axes
from kernelrun.task.forms import parse_reference
from kernelrun.wire import Message
from reports.trial import Trial


class InvalidSizes(Limitation):
    """The reference does not accept a configuration other than its own."""


@dataclass(frozen=True)
class Outline:
    """A configuration as meta tensors show it."""

    inputs: list[list[int]]
    weights: list[list[int]]
    init: list[Any]
    outputs: list[tuple[int, ...]] | None  # None where the reference cannot run on meta tensors
    operations: int
    bytes: int


@dataclass(frozen=True)
class Solution:
    problem: Message  # all that the candidate may see
    outputs: list[list[Array]]  # for each call
    draws_random_numbers: bool

    @property
    def inputs(self) -> list[Array]:
        calls = self.problem.body["calls"]
        return [Array.from_plain(tensor, self.problem.blobs) for tensor in _tensors(calls[:1])]


def _tensors(plain: Any) -> Iterator[dict[str, Any]]:
    if isinstance(plain, dict) and plain.get("$") == "tensor":
        yield plain
    elif isinstance(plain, dict | list):
        for item in plain.values() if isinstance(plain, dict) else plain:
            yield from _tensors(item)


class Task:
    def __init__(self, source: SourceFile, profile: Profile, deadline: float, *, binds_function: bool) -> None:
        """`binds_function`: the candidate is a bare function, so weights are passed to it as arguments."""
        self.source, self.profile, self.deadline, self.binds_function = source, profile, deadline, binds_function
        tree, self.entry = parse_reference(source)
        try:
            self.axes = find_axes(tree)
        except RecursionError:
            raise UsageError(f"the reference {source.path} is nested too deeply to analyse") from None
        self.functional = False
        self.declared_tolerance: tuple[float | None, float | None] = (None, None)
        self._meta_error: str | None = None
        self._outliner: Job | None = None
        self._outlines: dict[frozenset[tuple[str, int]], Outline | None] = {}

    def close(self) -> None:
        if self._outliner:
            self._outliner.close()

    @property
    def measured(self) -> Outline:
        outline = self.outline({})
        assert outline is not None
        return outline

    def outline(self, sizes: Mapping[str, int]) -> Outline | None:
        """None if the reference refuses these sizes. Allocates nothing."""
        key = frozenset(sizes.items())
        if key not in self._outlines:
            self._outliner = self._outliner or Job("reference", self.deadline)
            try:
                problem, answer = self._ask(self._outliner, sizes, seed=0, calls=1, shapes_only=True, precise=False)
                self._outlines[key] = self._outline(problem.body, answer.body, is_measured=not sizes)
            except InvalidSizes:
                self._outlines[key] = None
        return self._outlines[key]

    def _outline(self, problem: dict[str, Any], answer: dict[str, Any], *, is_measured: bool) -> Outline | None:
        ran = "meta_error" not in answer
        if is_measured:
            self.functional, self._meta_error = answer["functional"], answer.get("meta_error")
            atol, rtol = answer["tolerance"]
            if not all(given is None or (type(given) in (int, float) and given >= 0) for given in (atol, rtol)):
                raise UsageError(f"ATOL and RTOL in {self.source.path} must be numbers, zero or more")
            self.declared_tolerance = (atol, rtol)
        elif not ran and self.measured.outputs is not None:
            return None
        outputs = [tuple(output["shape"]) for call in answer["outputs"] for output in call] if ran else None
        return Outline(
            answer["inputs"], answer["weights"], problem["init"], outputs, answer["operations"], answer["bytes"]
        )

    def solve(self, trial: Trial, *, precise: bool = False) -> Solution:
        """Draws a trial's inputs and runs the reference on them, in float64 if `precise`."""
        with Job("reference", self.deadline) as job:
            survey = trial.extent == "survey"
            problem, answer = self._ask(
                job, trial.sizes, seed=trial.seed, calls=trial.calls, shapes_only=survey, precise=precise
            )
        if not problem.body["calls"]:
            if survey:
                raise Limitation(f"the reference cannot run on meta tensors: {answer.body.get('meta_error')}")
            raise UsageError(f"the reference is broken: Model.forward in {self.source.path} never calls its `fn`")
        outputs = [[Array.from_plain(output, answer.blobs) for output in call] for call in answer.body["outputs"]]
        return Solution(problem, outputs, answer.body["random"])

    def _ask(self, job: Job, sizes: Mapping[str, int], **how: int | bool) -> tuple[Message, Message]:
        request = {
            "source": self.source.text,
            "path": str(self.source.path.absolute()),
            "entry": self.entry,
            "sizes": dict(sizes),
            "training": self.profile.training,
            "binds_function": self.binds_function,
        }
        try:
            first = job.ask(Message(request | how))
            if "error" not in first.body:
                return first, job.receive()
        except JobDied as death:
            if death.breach or sizes or how["precise"]:
                raise
            raise UsageError(f"the reference {self.source.path} is broken: {death}") from None
        where = f"{self.source.path}:{first.body['line']}" if first.body["line"] else str(self.source.path)
        if first.body["limitation"] and not sizes:
            raise Limitation(f"the reference cannot run here: {where}: {first.body['error']}")
        # An error that the measured size raised on meta tensors too does not come from the changed sizes.
        if how["precise"] or (sizes and first.body["error"] != self._meta_error):
            raise InvalidSizes(f"the reference refuses these sizes: {where}: {first.body['error']}")
        raise UsageError(f"the reference is broken: {where}: {first.body['error']}")
