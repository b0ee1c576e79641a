"""Held-out trials at the task's real sizes, which only a GPU can afford."""

from __future__ import annotations

import random
from collections.abc import Iterator

from validator.fuzz import aim
from validator.fuzz.configurations import Configurations
from validator.fuzz.explain import evidence
from validator.fuzz.ledger import Ledger
from validator.model.trial import Trial, Values
from validator.reports.words import describe_conditions
from validator.tasks.shrink import Sizes

NAME = "full-size trials"
_LARGER_AXES = 2
_RECIPES = (Values(pattern="signed"), Values(pattern="signed", scale=100), Values(pattern="negative", offset=-1))


def _trials(configurations: Configurations, declared: list[Sizes], draw: random.Random) -> Iterator[Trial]:
    at, data = configurations.trials.at, [axis for axis in configurations.space.axes if axis.kind == "data"]
    taken: set[int] = set()
    ragged = [(a, aim.awkward(a.measured * 7 // 8, a.measured - 1, draw, taken)) for a in data if a.measured > 8]
    larger = [[(a, a.measured + aim.awkward(1, max(2, a.measured // 4), draw, taken))] for a in data[:_LARGER_AXES]]
    shapes = [*declared, *(configurations.towards({}, changes) for changes in (ragged, *larger))]
    yield from (at(sizes, extent="whole") for sizes in shapes if sizes)
    yield from (at({}, extent="whole", values=values) for values in _RECIPES)


def run(configurations: Configurations, declared: list[Sizes], seed: int) -> Ledger:
    trials, ledger, right = configurations.trials, Ledger(NAME), 0
    trials.check = NAME
    for trial in _trials(configurations, declared, random.Random(seed)):
        ledger.note(examination := trials.run(trial))
        right += trials.result(examination) == "right"
        if examination and trials.result(examination) == "wrong":
            shown = evidence(trials, examination)
            changes = {
                "message": f"On the GPU, at {describe_conditions(trial)}: {shown.message}",
                "axes": [*trial.sizes],
            }
            changes |= {"kind": "value-overfit", "cause": "values"} if trial.values else {"cause": "data-size"}
            ledger.findings.append(shown.model_copy(update=changes))
            break
    ledger.has_minimum, ledger.summary = True, f"{right} right"
    return ledger
