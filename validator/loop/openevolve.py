"""An evaluator for OpenEvolve, whose cascade is the quick tier and then the full audit."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from validator.loop.client import Client
from validator.sandbox.source import read_source

# OpenEvolve gives a stage 300 s. Past that it keeps the quick tier's score, so being slow to audit could pay.
_TIMEOUT = 240
Evaluator = Callable[[str], Any]


def cascade(
    reference: str | os.PathLike[str], result: Callable[..., Any] | None = None, client: Client | None = None
) -> tuple[Evaluator, Evaluator, Evaluator]:
    """Gives `evaluate`, `evaluate_stage1` and `evaluate_stage2`.

    With OpenEvolve's `EvaluationResult` as `result`, the feedback reaches the model's next prompt.
    """
    task = Path(reference).absolute()

    def evaluate(program_path: str, *, quick: bool) -> Any:
        # As a text, since the programs of a whole population lie in one folder.
        program = read_source(Path(program_path), "candidate").text
        found = (client or _client()).evaluate(program, task, quick=quick)
        metrics = {"combined_score": found.score, "speedup": found.speedup}
        return result(metrics=metrics, artifacts={"feedback": found.feedback}) if result else metrics

    return partial(evaluate, quick=False), partial(evaluate, quick=True), partial(evaluate, quick=False)


@cache
def _client() -> Client:
    """OpenEvolve loads the evaluator's file anew for each program."""
    return Client(timeout=_TIMEOUT)
