"""Shrinks a failing choice with Hypothesis."""

from __future__ import annotations

import random
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from validator.ptxsim.cache import cache_folder

_SPREAD = 64  # so many numbers mean a ladder's last rung that the known failure is drawn almost at once
_one_at_a_time = threading.Lock()  # Hypothesis keeps its state in globals


def simplest(ladders: Sequence[Sequence[Any]], fails: Callable[[list[Any]], bool], attempts: int) -> list[Any]:
    """Each ladder runs from its simplest rung to the one known to fail. `fails` is asked at most `attempts` times."""
    # It is slow to import, and seldom needed.
    from hypothesis import HealthCheck, Phase, settings
    from hypothesis import strategies as st

    known, smallest = tuple(len(ladder) - 1 for ladder in ladders), (0,) * len(ladders)
    answers: dict[tuple[int, ...], bool] = {known: True}
    shrinking = False

    def rungs(places: tuple[int, ...]) -> list[Any]:
        return [ladder[place] for ladder, place in zip(ladders, places, strict=True)]

    def condition(numbers: tuple[int, ...]) -> bool:
        """Hypothesis shrinks only what it has drawn itself, so nothing is run until it has drawn the known failure."""
        nonlocal shrinking
        places = tuple(map(min, numbers, known))
        shrinking |= places == known
        if places not in answers and (shrinking or places == smallest) and len(answers) <= attempts:
            answers[places] = fails(rungs(places))
        return answers.get(places, False)

    strategy = st.tuples(*(st.integers(0, (last + 1) * _SPREAD if last else 0) for last in known))
    options = settings(
        database=None,
        deadline=None,
        max_examples=2000,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
    )
    with _one_at_a_time:
        _find(strategy, condition, options)
    return rungs(min((places for places, failed in answers.items() if failed), key=sum))


def _find(strategy: Any, condition: Callable[[Any], bool], options: Any) -> None:
    from hypothesis import configuration, errors, find

    home: Any = configuration.storage_directory(intent_to_write=False)
    configuration.set_hypothesis_home_dir(cache_folder("hypothesis"))  # not the user's working folder
    try:
        with warnings.catch_warnings(action="ignore"):
            find(strategy, condition, settings=options, random=random.Random(0))
    except (errors.NoSuchExample, errors.Flaky):
        pass  # the answers so far still hold
    finally:
        configuration.set_hypothesis_home_dir(getattr(home, "path", home))
