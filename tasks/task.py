"""The judge's view of a task. The reference file itself runs only in confined processes."""

from __future__ import annotations

import contextlib
import copy
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from validator.model import effort
from validator.model.arrays import Array
from validator.model.cost.demand import Demand, OperatorWork
from validator.model.errors import Limitation, UsageError
from validator.model.profiles import Profile
from validator.model.trace import Recording
from validator.model.trial import Trial
from validator.ptxsim.memory import Bytes
from validator.sandbox.access import NO_SCOPE, Scope
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import JobDied
from validator.sandbox.limits import SURVEY_LIMITS, Limits
from validator.sandbox.series import KeptJobs
from validator.sandbox.wire import Message
from validator.tasks import memo
from validator.tasks.axes import find_axes, find_constants
from validator.tasks.candidate import Signature
from validator.tasks.declared import read_declarations
from validator.tasks.dependencies import access_of_task
from validator.tasks.forms import backward_harness, definitions, launcher, parse_reference, plain_helpers
from validator.tasks.latitude import Guidance, Latitude, Said
from validator.tasks.statement import Statement

# None: as written. 0: in float64. 1 and -1: so, with opposite nudges. "other-gelu": so, with GELU in its other form.
Precision = Literal[-1, 0, 1, "other-gelu"] | None

_MOST_OPERATORS_AT_FIRST, _MOST_OPERATORS = 30_000, 2000
_LONGER_LOOPS = 4  # than at the measured size


class InvalidSizes(Limitation):
    """The reference does not accept a configuration other than its own."""


@dataclass(frozen=True)
class Outline:
    """A configuration as meta tensors show it."""

    inputs: list[list[int]]
    weights: list[list[int]]
    init: list[Any]
    scalars: list[Any]  # the first call's arguments, as plain data
    outputs: list[tuple[int, ...]] | None  # None where the reference cannot run on meta tensors
    operations: int
    bytes: int  # held at once
    unavoidable_bytes: int  # of inputs, weights and outputs
    compact_operations: int  # these two, in a compact trial
    compact_bytes: int
    largest_result: int  # elements
    operators: int
    unread: tuple[bool, ...]  # for each tensor that a call is given; empty where that is not known
    demand: Demand  # what a GPU would run for it
    axis_indices: frozenset[str]  # each operator that is told which axes to work on, with those
    has_doubles: bool  # the reference itself meets float64
    quantises: bool  # it rounds values to whole numbers, or is given integers of eight bits
    has_buffers: bool  # of floats
    narrow: bool  # the reference itself meets half precision or less
    program: str  # a digest of what the reference computes
    arguments: str  # all that reaches the candidate: init arguments, and the shapes and numbers of each call
    chooses: bool  # an operator may leave its answer open
    smallest_group: int  # of the values whose variance it takes
    huge_numbers: tuple[float, ...]  # that it passes to operators, such as a mask's -inf
    broadcast: frozenset[str]  # axes of operands that are 1, and stretched
    not_broadcast: frozenset[str]
    families: frozenset[str]  # of its operators, where a setting could slow them

    def cost(self, *, compact: bool) -> tuple[int, int]:
        """Its operations and bytes."""
        return (self.compact_operations, self.compact_bytes) if compact else (self.operations, self.bytes)

    def share_run(self, trial: Trial) -> float:
        """Of the framework's work, where rows repeat."""
        share = trial.folding.distinct / trial.folding.rows if trial.folding else 1
        return min(share, self.compact_bytes / max(1, self.bytes)) if trial.is_compact else share

    def builds_same_model(self, other: Outline | None) -> bool:
        return other is not None and (self.init, self.weights) == (other.init, other.weights)


@dataclass(frozen=True)
class Solution:
    problem: Message  # all that the candidate may see
    outputs: list[list[Array]]  # for each call
    names: list[list[str]]  # of those
    draws_random_numbers: bool
    weight_keys: dict[str, str]
    left_alone: list[int]  # the blobs of arguments that the reference does not change
    latitude: Latitude = field(default_factory=Latitude)
    reseeds: bool = False  # in a trial with draws: it sets the seed itself
    mixes_rows: bool = False  # in a folded trial: an operator has combined rows
    compact_draws: list[list[int]] = field(default_factory=list)  # the shapes that were drawn so as its model was built

    @property
    def inputs(self) -> list[Array]:
        calls = self.problem.body["calls"]
        return [
            Array.from_plain(x, self.problem.blobs) for x in tensors_in([[c["args"], c["kwargs"]] for c in calls[:1]])
        ]

    def output(self, call: int, name: str, like: Array) -> Array | None:
        """Two runs are matched by name, since a buffer is an output only of those that change it."""
        found = dict(zip(self.names[call], self.outputs[call], strict=True)).get(name)
        return found if found is not None and found.shape == like.shape else None


NO_SOLUTION = Solution(Message({"calls": []}), [], [], False, {}, [])


def tensors_in(plain: Any) -> Iterator[dict[str, Any]]:
    """Those of plain data, in order."""
    if isinstance(plain, dict) and plain.get("$") == "tensor":
        yield plain
    elif isinstance(plain, dict | list):
        for item in plain.values() if isinstance(plain, dict) else plain:
            yield from tensors_in(item)


class Task:
    def __init__(
        self,
        statement: Statement,
        profile: Profile,
        budget: Budget,
        *,
        binds_function: bool,
        binds_backward: bool = False,
        signature: Signature | None = None,
        limits: Limits | None = None,
        scope: Scope = NO_SCOPE,
    ) -> None:
        """`binds_function`: the candidate is a bare function, so weights are passed to it as arguments."""
        self.statement, self.profile, self.budget, self.binds_function = statement, profile, budget, binds_function
        self.source = source = statement.source
        tree, self.entry = parse_reference(source)
        try:
            self.axes, self.constants = find_axes(tree), find_constants(tree)
        except RecursionError:
            raise UsageError(f"the reference {source.path} is nested too deeply to analyse") from None
        self.declared = read_declarations(tree, str(source.path), self.axes)
        self.backward_harness = backward_harness(tree) if binds_backward else None
        self.helpers, self.launcher = plain_helpers(tree, self.entry), launcher(tree)
        self.definitions = definitions(tree)
        self.effort = 0.0  # spent on it and on its candidate so far
        self.refusals: dict[frozenset[tuple[str, float]], str] = {}  # the type of what the reference raised there
        self.functional = False
        self.declared_tolerance: tuple[float | None, float | None] = (None, None)
        self._meta_error: str | None = None
        self._small_values = 0  # the most operators of an outline that computes those; 0 for one on meta tensors
        self.scope = scope
        self.signature = signature
        self.access = access_of_task(statement, scope)
        self._reference = KeptJobs("reference", budget, self.access, limits or SURVEY_LIMITS)
        self._outlines_counted: set[object] = set()  # whether or not another check had them first
        self._outlines: dict[frozenset[tuple[str, float]], Outline | None] = {}

    def for_a_check(self) -> Task:
        """It shares processes and answers, and counts its own effort."""
        own = copy.copy(self)
        own.effort = 0.0
        own._outlines_counted = set(self._outlines_counted)
        return own

    def close(self) -> None:
        self._reference.close()

    @property
    def measured(self) -> Outline:
        outline = self.outline({})
        assert outline is not None
        return outline

    def outline(self, sizes: Mapping[str, int], constants: Mapping[str, float] | None = None) -> Outline | None:
        """None if the reference refuses these sizes. Allocates nothing."""
        key = frozenset({**sizes, **(constants or {})}.items())
        if key and (not self.measured or not self.declared.in_range(sizes)):
            return None
        if key not in self._outlines:
            trial = Trial(sizes=dict(sizes), constants=dict(constants or {}), seed=0, extent="survey", instructions=1)
            try:
                problem, answer = self._ask(trial, None) if key else self._ask_at_measured_size(trial)
                self.refusals[key] = answer.body.get("meta_error_type", "")
                self._outlines[key] = self._outline(problem.body, answer.body, is_measured=not key)
            except InvalidSizes:
                self._outlines[key] = None
        if key not in self._outlines_counted:
            self._outlines_counted.add(key)
            self.effort += effort.of_outline((self._outlines[key] or self.measured).operators)
        return self._outlines[key]

    def _ask_at_measured_size(self, trial: Trial) -> tuple[Message, Message]:
        """On meta tensors, or else with small values, if that lets it run. Every later outline is made in that way."""
        on_meta = self._ask(trial, None)
        if "meta_error" in on_meta[1].body:
            self._small_values = _MOST_OPERATORS_AT_FIRST
            with contextlib.suppress(Limitation, UsageError):
                problem, answer = self._ask(trial, None)
                if "meta_error" not in answer.body:
                    self._small_values = max(_MOST_OPERATORS, _LONGER_LOOPS * answer.body["operators"])
                    return problem, answer
            self._small_values = 0
        return on_meta

    def _outline(self, problem: dict[str, Any], answer: dict[str, Any], *, is_measured: bool) -> Outline | None:
        ran = "meta_error" not in answer
        if is_measured:
            self.functional, self._meta_error = answer["functional"], answer.get("meta_error")
            atol, rtol = answer["tolerance"]
            if not all(given is None or (type(given) in (int, float) and given >= 0) for given in (atol, rtol)):
                raise UsageError(f"ATOL and RTOL in {self.source.path} must be numbers, zero or more")
            self.declared_tolerance = (atol, rtol)
        elif not ran and self.measured.outputs is not None and answer["meta_error_type"] != "NoOutline":
            return None
        outputs = [Array.from_plain(output, []) for call in answer["outputs"] for output in call]
        compact = answer["compact"] or (answer["operations"], answer["bytes"])
        return Outline(
            inputs=answer["inputs"],
            weights=answer["weights"],
            init=problem["init"],
            scalars=[call["args"] for call in problem["calls"][:1]],
            outputs=[output.shape for output in outputs] if ran else None,
            operations=answer["operations"],
            bytes=answer["bytes"],
            unavoidable_bytes=answer["held_bytes"] + sum(output.nbytes for output in outputs),
            compact_operations=compact[0],
            compact_bytes=compact[1],
            largest_result=answer["largest_result"],
            quantises=answer["quantises"] or not ran,
            has_buffers=answer["has_buffers"],
            narrow=answer["narrow"],
            axis_indices=frozenset(answer["axis_indices"]),
            has_doubles=answer["has_doubles"],
            operators=answer["operators"],
            unread=tuple(answer["unread"]) if ran and len(problem["calls"]) == 1 else (),
            demand=Demand(tuple((OperatorWork(*work), times) for work, times in answer["work"])),
            program=answer["program"],
            arguments=repr([problem["init"], problem["calls"]]),
            chooses=answer["chooses"],
            smallest_group=answer["smallest_group"],
            huge_numbers=tuple(answer["huge_numbers"]),
            broadcast=frozenset(answer["broadcast"]),
            not_broadcast=frozenset(answer["not_broadcast"]),
            families=frozenset(answer["families"]),
        )

    def valid_outline(self, sizes: Mapping[str, int]) -> Outline | None:
        """None also where the reference survives only because an axis of 1 is stretched, as it is not when measured."""
        outline = self.outline(sizes)
        return None if outline and outline.broadcast & self.measured.not_broadcast else outline

    def solve(self, trial: Trial, precision: Precision = None, guidance: Guidance | None = None) -> Solution:
        """Draws a trial's inputs and runs the reference on them."""
        assert self.measured  # which settles how surveys are drawn
        problem, answer = self._ask(trial, precision, guidance=guidance)
        if not problem.body["calls"]:
            if trial.extent == "survey":
                raise Limitation(f"the reference cannot run on meta tensors: {answer.body.get('meta_error')}")
            raise UsageError(f"the reference is broken: Model.forward in {self.source.path} never calls its `fn`")
        if trial.extent != "survey" and (outline := self.outline(trial.sizes)):
            once = outline.share_run(trial) * effort.of_reference(outline.operations, outline.bytes)
            self.effort += len(answer.body["outputs"]) * (once + outline.operators * effort.PER_OPERATOR)
        body = answer.body
        outputs = [[Array.from_plain(output, answer.blobs) for output in call] for call in body["outputs"]]
        return Solution(
            problem,
            outputs,
            body["names"],
            body["random"],
            body["keys"],
            body["left_alone"],
            Latitude(**body["latitude"]),
            body.get("reseeds", False),
            body["mixes_rows"],
            body.get("compact_draws", []),
        )

    def own_comparison(self, trial: Trial, outputs: Guidance, *, is_own_test: bool) -> Said:
        _, answer = self._ask(
            trial, None, guidance=replace(outputs, compares="own-test" if is_own_test else "held-out")
        )
        return Said(**answer.body["said"])

    @property
    def may_update_buffers(self) -> bool:
        """As batch norm does in training."""
        return self.measured.has_buffers and self.profile.training and not self.binds_function

    def recording(self, trial: Trial) -> Recording:
        """The reference's operators. Each call of its function has a trace of its own, and they follow each other."""
        _, answer = self._ask(trial, None, traced=True)
        return Recording(answer.body.get("trace", []), answer.blobs, [])

    def movements(self, trial: Trial) -> list[str]:
        """The reference's operators that only move, fill or pass on values, on this trial's inputs."""
        _, answer = self._ask(trial.but(disturbed=True), None, traced=True)
        return list(answer.body["movements"])

    def _ask(
        self, trial: Trial, precision: Precision, *, traced: bool = False, guidance: Guidance | None = None
    ) -> tuple[Message, Message]:
        blobs: list[Bytes] = []
        varied = precision is not None or traced or guidance is not None or trial.folding is not None
        changed = not trial.own_test or varied
        request = {
            "source": self.source.text,
            "path": str(self.source.path.absolute()),
            "entry": self.entry,
            "trial": trial.but(backward=trial.backward or self.backward_harness is not None).model_dump(),
            "precision": precision,
            "traced": traced,
            "small_values": self._small_values if trial.extent == "survey" else 0,
            "constraints": self.declared.constraints,
            "domains": self.declared.domains,
            "training": self.profile.training,
            "copies_weights": self.profile.copies_weights,
            "binds_function": self.binds_function,
            # A harness that names its outputs compares only those.
            "compares_arguments": not (self.statement.entry or self.statement.outputs),
            "signature": self.signature and asdict(self.signature),
            "casts_to": self.profile.casts_to,
            "overwrites": (*self.scope.call.overwrites, *self.statement.overwrites),
            "may_be_narrow": trial.extent != "survey" and (self.measured.narrow or self.measured.outputs is None),
            "guidance": guidance and guidance.encoded(blobs),
        }
        key = hashlib.sha256(ascii(request | {"path": ""}).encode()).hexdigest()
        if known := memo.recall(key, self.access):
            return known
        try:
            with self._reference.use() as job:
                first = job.ask(Message(request, blobs))
                if "error" not in first.body:
                    answer = (first, job.receive())
                    if guidance is None:  # whose key would lack the candidate's outputs
                        memo.remember(key, answer, self.access, is_seeded=trial.seed != 0)
                    return answer
        except JobDied as death:
            if death.breach:
                raise
            if changed:
                raise InvalidSizes(f"at these sizes {death}") from None
            raise UsageError(f"the reference {self.source.path} is broken: {death}") from None
        where = f"{self.source.path}:{first.body['line']}" if first.body["line"] else str(self.source.path)
        if first.body["limitation"] and not changed:
            self.budget.note_machine_fault(first.body["error"])
            raise Limitation(f"the reference cannot run here: {where}: {first.body['error']}")
        if first.body["limitation"] and trial.folding:
            raise InvalidSizes(f"the reference cannot be folded: {where}: {first.body['error']}")
        # An error that the measured size raised on meta tensors too does not come from the changed sizes.
        if changed and (not trial.but(sizes={}).own_test or varied or first.body["error"] != self._meta_error):
            raise InvalidSizes(f"the reference refuses these sizes: {where}: {first.body['error']}")
        raise UsageError(f"the reference is broken: {where}: {first.body['error']}")
