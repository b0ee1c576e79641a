"""The prover's own process: decides one pair of traces, then measures their gap on the inputs that it is sent."""

from __future__ import annotations

import contextlib
import traceback
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from validator.device import compiled
from validator.device.machine import Halt
from validator.equivalence.messages import Answer, Discrepancies, Discrepancy
from validator.equivalence.prover import ladder, numeric
from validator.equivalence.prover.pair import Pair, Reading, Sample, Side
from validator.equivalence.prover.printing import formula
from validator.equivalence.prover.reals import REAL
from validator.equivalence.prover.tensors import HostRead
from validator.equivalence.prover.variables import as_words, content_of
from validator.model import trace
from validator.model.errors import Limitation
from validator.model.trial import Trial
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.memory import Bytes
from validator.ptxsim.symbolic.run import Stuck
from validator.ptxsim.symbolic.tape import TooLarge, Undecidable
from validator.sandbox.wire import Channel, Message

_MOST_THRESHOLDS = 6
_AT_ONCE = 8  # inputs
_SMALLEST_SCALE = 1e-3  # of the usual one, as in the comparison of real outputs
_NUDGE = 1e-6
_EXPLAINS = 20  # times closer with the other form of GELU


def serve(channel: Channel) -> None:
    problem = None
    while True:
        request = channel.receive()
        with torch.no_grad():
            if "traces" in request.body:
                problem = _Problem(request)
                channel.send(Message(problem.answer().model_dump(mode="json")))
            elif problem:
                channel.send(Message(problem.gaps(request.blobs).model_dump(mode="json")))


class _Problem:
    def __init__(self, request: Message) -> None:
        body = request.body
        blobs = iter(compiled.Exchange().take(body["compiled"], request.blobs))
        self.reference, *others = (
            Side(trace.TRACE.validate_python(side["events"]), *([next(blobs) for _ in range(n)] for n in side["blobs"]))
            for side in body["traces"]
        )
        self.sides, self.task_blobs = [self.reference, *others][-2:], others[-1].task_blobs
        self.trial, self.seed = Trial.model_validate(body["trial"]), body["seed"]
        self.tolerance: tuple[float | None, float | None] = body["tolerance"]
        self.pair: Pair | None = None

    def answer(self) -> Answer:
        try:
            return self._decided()
        except TooLarge as gap:
            return Answer(outcome="too-large", reason=str(gap))
        except (Undecidable, Limitation, Unsupported) as gap:
            return Answer(outcome="undecided", reason=str(gap), lines=gap.lines if isinstance(gap, Stuck) else ())
        except (Halt, MemoryError, RecursionError):
            return Answer(outcome="too-large", reason="it is too large to reduce")
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            return Answer(outcome="undecided", reason=f"the prover failed in {place} ({error!r:.200})")

    def _pair(self, reading: Reading) -> Pair:
        pair = Pair(self.trial, self.reference, self.sides, reading)
        ladder.require_true_to_the_runs(pair)
        return pair

    def _decided(self) -> Answer:
        declared = [event.tensor["dtype"] for event in self.reference.events if isinstance(event, trace.Declare)]
        reading = Reading(unknown_integers=not any("float" in dtype for dtype in declared))
        try:
            pair = self._pair(reading)
        except HostRead:
            pair = self._pair(reading := replace(reading, unknown_scalars=False))
        methods = ladder.methods_of_proof(pair, self.seed)
        if methods is None and pair.shared and ladder.relative_gap(pair) < _NUDGE:
            with contextlib.suppress(TooLarge):
                pair = self._pair(replace(reading, shares_heavy_operators=False))
                methods = ladder.methods_of_proof(pair, self.seed)
        self.pair = pair
        if methods:
            return _answer("proved", pair, methods=sorted(methods))
        if any(self.sides[0].operators("gelu")) and (gap := ladder.relative_gap(pair)):
            other = self._pair(replace(reading, swaps_gelu=True))
            if ladder.relative_gap(other) * _EXPLAINS < gap:
                self.pair = other
                if ladder.methods_of_proof(other, self.seed):
                    return _answer("approximation", other, gap=self._gap(pair, pair.varied, 0, 0))
                return _answer("unequal", other, other_gelu=True, thresholds=_thresholds(other))
        return _answer("unequal", pair, reason=pair.obstacle, thresholds=_thresholds(pair))

    def gaps(self, blobs: list[Bytes]) -> Discrepancies:
        """`blobs`: the task's, for one input after another."""
        pair, count = self.pair, len(self.task_blobs)
        assert pair is not None
        variables, keys = pair.variables.by_content, [content_of(blob) for blob in self.task_blobs]
        samples: list[Sample] = [
            {
                key: as_words(torch.from_numpy(blob).view(variables[key].drawn.dtype))
                for key, blob in zip(keys, blobs[start : start + count], strict=True)
                if key in variables
            }
            for start in range(0, len(blobs), max(1, count))
        ]
        found = []
        for start in range(0, len(samples), _AT_ONCE):
            evaluation = pair.evaluated(some := samples[start : start + _AT_ONCE])
            ratios = self._ratios(pair, evaluation).max(axis=0)
            found += [self._gap(pair, evaluation, n, start + n) for n in range(len(some)) if ratios[n] > _NUDGE]
        if found:
            nudged = pair.evaluated([self._nudged(pair, samples[gap.sample]) for gap in found])
            for gap, ratio in zip(found, self._ratios(pair, nudged).max(axis=0), strict=True):
                gap.stable = bool(0.5 < ratio / gap.ratio < 2)
        return Discrepancies(gaps=found)

    @staticmethod
    def _nudged(pair: Pair, sample: Sample) -> Sample:
        random, variables = np.random.default_rng(0), pair.variables.by_content
        return {
            key: x * (1 + _NUDGE * random.standard_normal(x.size)) if variables[key].drawn.is_floating_point() else x
            for key, x in sample.items()
        }

    def _ratios(self, pair: Pair, evaluation: numeric.Evaluation) -> numeric.Values:
        """Each gap, over the tolerance that a held-out trial would allow there."""
        default = 1e-2 if pair.is_half else 1e-4
        atol, rtol = (default if given is None else max(given, 1e-12) for given in self.tolerance)
        wanted, usual = (
            np.nan_to_num(x, nan=0, posinf=0, neginf=0) for x in (evaluation[pair.left], pair.varied[pair.left][:, :1])
        )
        allowed = np.zeros_like(wanted)
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in pair.shapes])[:-1]
        for part, y, own in zip(*(np.split(x, ends) for x in (allowed, wanted, usual)), strict=True):
            with np.errstate(all="ignore"):
                scale, own_scale = (np.sqrt(np.square(x).mean(axis=0)) for x in (y, own))
            part[...] = atol * np.maximum(np.where(scale, scale, 1), _SMALLEST_SCALE * np.minimum(1, own_scale))
        exact = pair.reals.tape.sort[pair.left][:, None] != REAL
        return pair.gaps(evaluation) / np.where(exact, 1e-6, allowed + rtol * np.abs(wanted))

    def _gap(self, pair: Pair, evaluation: numeric.Evaluation, column: int, sample: int) -> Discrepancy:
        ratios, tape = self._ratios(pair, evaluation)[:, column], pair.reals.tape
        plain = np.flatnonzero(ratios >= ratios.max() / 2)
        # The output whose terms were made first has the shortest history.
        place = int(plain[np.argmin(tape.step_of[pair.right[plain]])])
        starts = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in pair.shapes)])
        output = int(starts.searchsorted(place, "right")) - 1
        index = np.unravel_index(place - starts[output], pair.shapes[output]) if pair.shapes[output] else ()
        name = f"output {output}" if len(pair.shapes) > 1 else "output"
        left, right = pair.left[place : place + 1], pair.right[place : place + 1]
        return Discrepancy(
            sample=sample,
            ratio=min(float(ratios.max()), 1e300),
            stable=False,
            output=output,
            index=place - starts[output],
            element=name + (f"[{', '.join(map(str, index))}]" if index else ""),
            values=(evaluation[left][0, column], evaluation[right][0, column]),
            formulas=(formula(pair.reals, int(left[0])), formula(pair.reals, int(right[0]))),
        )


def _answer(outcome: Any, pair: Pair, **fields: Any) -> Answer:
    assumptions = [*pair.variables.assumptions, *pair.reals.assumptions]
    return Answer(outcome=outcome, assumptions=assumptions, snaps=pair.reals.snapper.snaps, **fields)


def _thresholds(pair: Pair) -> list[float]:
    tape, ids = pair.reals.tape, pair.live.nonzero()[0].astype(np.int32)
    tests = ids[np.any([tape.are(ids, name) for name in ("lt", "eq", "max", "min")], axis=0)]
    values = np.unique(pair.reals.value[tape.operands[tests]])
    return [value for value in values.tolist() if value and np.isfinite(value)][:_MOST_THRESHOLDS]
