"""The two sides of a proof, as terms over the same unknowns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from validator.device import operators, plain
from validator.device.machine import Machine
from validator.device.operators import by_name
from validator.equivalence.prover import numeric
from validator.equivalence.prover.constants import Snapper
from validator.equivalence.prover.integers import Integers
from validator.equivalence.prover.operators import HEAVY, Operators, heavy_signature
from validator.equivalence.prover.reals import INTEGER, REAL, Reals
from validator.equivalence.prover.traces import SymbolicMachine
from validator.equivalence.prover.variables import Variables, as_words, content_of
from validator.model import trace
from validator.model.trial import Trial
from validator.ptxsim.memory import Bytes
from validator.ptxsim.symbolic.run import Budget
from validator.ptxsim.symbolic.tape import Undecidable

Sample = dict[bytes, numeric.Values]  # by variable; the others keep their drawn values
_SCALES = (1.0, 1.0, 0.3, 3.0, 1.0, 10.0, 0.05, 2.0)


def _plain_name(event: trace.Operator) -> str:
    """Without its overload, and as if it were not in place."""
    return event.name.partition(".")[0].rstrip("_")


@dataclass
class Side:
    events: list[trace.Event]
    task_blobs: list[Bytes]
    blobs: list[Bytes]

    def operators(self, *names: str) -> Iterator[trace.Operator]:
        return (e for e in self.events if isinstance(e, trace.Operator) and _plain_name(e) in names)

    def each_call(self) -> Iterator[list[trace.Event]]:
        """The reference's events, cut after each return. Each part runs on a machine of its own."""
        start = 0
        for place, event in enumerate(self.events, 1):
            if isinstance(event, trace.Return) or place == len(self.events):
                yield self.events[start:place]
                start = place

    @property
    def heavy_operators(self) -> set[str]:
        found = set()
        for event in self.operators(*HEAVY):
            args, kwargs = plain.decode([event.args, event.kwargs], lambda x: torch.empty(x["shape"], device="meta"))
            given = by_name(operators.find(event.name), args, kwargs)
            found.add(heavy_signature(_plain_name(event), {k: v for k, v in given.items() if k != "out"}))
        return found


@dataclass(frozen=True)
class Reading:
    """How the traces are turned into terms."""

    shares_heavy_operators: bool = True  # those that both sides call stay uninterpreted
    swaps_gelu: bool = False  # the first side's takes the other of its two forms
    unknown_integers: bool = True
    unknown_scalars: bool = True  # weights of one element, which host code may pass to a kernel by value


class Pair:
    def __init__(self, trial: Trial, reference: Side, sides: Sequence[Side], reading: Reading) -> None:
        """The first side is the reference itself, or a baseline."""
        first, second = sides
        doubles = all(e.tensor["dtype"] != "float32" for e in reference.events if isinstance(e, trace.Declare))
        doubles &= any(e.tensor["dtype"] == "float64" for e in reference.events if isinstance(e, trace.Declare))
        self.reals = reals = Reals(Snapper(53 if doubles else 24))
        integers = Integers(reals)
        offered = [{*map(content_of, side.task_blobs + side.blobs)} for side in sides if side is not reference]
        self.variables = Variables(
            integers,
            set.intersection(*offered),
            unknown_integers=reading.unknown_integers,
            unknown_scalars=reading.unknown_scalars,
        )
        self.shared = first.heavy_operators & second.heavy_operators if reading.shares_heavy_operators else set()
        aten, budget = Operators(integers, self.shared), Budget()

        def machine(side: Side) -> SymbolicMachine:
            return SymbolicMachine(Machine(trial, side.task_blobs, side.blobs), aten, self.variables, budget)

        aten.swaps_gelu = reading.swaps_gelu
        if first is reference:
            theirs = [y for events in reference.each_call() for y in machine(reference).run(events, declares=True)]
        else:
            for events in reference.each_call():
                machine(reference).run(events[: events.index(trace.Call())], declares=True)
            theirs = machine(first).run(first.events, declares=False)
        aten.swaps_gelu, self.boundary = False, reals.tape.size
        ours = machine(second).run(second.events, declares=False)
        self.shapes = [y.ids.shape for y in theirs]
        if self.shapes != [y.ids.shape for y in ours] or not sum(y.ids.size for y in ours):
            raise Undecidable("the two sides give outputs of other shapes")
        self.left, self.right = (np.concatenate([y.ids.reshape(-1) for y in side]) for side in (theirs, ours))
        self.real = [np.concatenate([as_words(y.real) for y in side])[:, None] for side in (theirs, ours)]
        self.is_half = any(
            map(operators.is_narrow, [y.real for y in ours] + [v.drawn for v in self.variables.by_content.values()])
        )
        self.live = reals.tape.cone(self.left, self.right)

    def evaluated(self, samples: Sequence[Sample]) -> numeric.Evaluation:
        given = [
            (variable.nodes, np.stack([sample.get(key, as_words(variable.drawn)) for sample in samples], 1))
            for key, variable in self.variables.by_content.items()
        ]
        return numeric.Evaluation(self.reals.tape, self.live, given)

    @cached_property
    def varied(self) -> numeric.Evaluation:
        """On the drawn inputs, and then on others of either sign and several scales, in the task's domain or not."""
        random, samples = np.random.default_rng(0), [Sample() for _ in _SCALES]
        for key, variable in self.variables.by_content.items():
            drawn, sort = as_words(variable.drawn), self.reals.tape.sort[variable.nodes[0]]
            for place, sample in enumerate(samples[1:], 1):
                if sort != REAL:
                    sample[key] = random.permutation(drawn.view(np.int64)).view(np.float64)
                elif variable.is_input or drawn.min() < 0:
                    signs = random.choice((-1, 1), drawn.size) if place > 2 or drawn.min() < 0 else 1
                    scale = _SCALES[place] if variable.is_input else 1
                    sample[key] = drawn * signs * random.uniform(0.5, 1.5, drawn.size) * scale
        return self.evaluated(samples)

    def gaps(self, evaluation: numeric.Evaluation) -> numeric.Values:
        """By output and input; 0 where a side is not finite."""
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(np.abs(evaluation[self.left] - evaluation[self.right]), nan=0, posinf=0)
        whole = self.reals.tape.sort[self.left] == INTEGER
        gaps[whole] = np.maximum(gaps[whole], evaluation.words(self.left[whole]) != evaluation.words(self.right[whole]))
        return gaps

    @property
    def obstacle(self) -> str:
        """Why a term that the outputs need has no meaning; empty if each has one."""
        steps = (step for step in self.reals.tape.steps if step.name == "unknown")
        needed = (step for step in steps if self.live[step.start : step.stop].any())
        return next((f"its outputs depend on {step.detail}" for step in needed), "")
