"""Gives a Metal task other random numbers. Each stays among the values that its draw could have had."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from validator.model.trial import Pattern, Trial

# Some draws stay as they are, so a task that rejects values and draws again still comes to an end.
_SHARE_CHANGED = {"ties": 0.9, "sparse": 0.9, "edges": 0.75}
_TIED_VALUES = 3


@contextmanager
def changed_for(trial: Trial) -> Iterator[mock.Mock]:
    """Gives the stand-in for `default_rng`, which counts its calls."""

    def default_rng(seed: Any = 0) -> np.random.Generator:
        if trial.values is None:
            return np.random.Generator(np.random.PCG64(seed))
        entropy = [trial.seed, *np.random.SeedSequence(seed).generate_state(2)]
        return _Generator(np.random.PCG64(entropy), trial.values.pattern)

    with mock.patch("numpy.random.default_rng", side_effect=default_rng) as stand_in:
        yield stand_in


class _Generator(np.random.Generator):
    def __init__(self, bits: np.random.BitGenerator, pattern: Pattern) -> None:
        super().__init__(bits)
        self._pattern = pattern

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        drawn = super().integers(low, high, size, dtype, endpoint)
        if np.ndim(low) or np.ndim(high):
            return drawn
        if high is None:
            low, high = 0, low
        return self._changed(drawn, _round_powers_of_two(int(low), int(high) - (not endpoint)))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        drawn = super().uniform(low, high, size)
        if np.ndim(low) or np.ndim(high):
            return drawn
        return self._changed(drawn, [low, np.nextafter(high, low), (low + high) / 2])

    def standard_normal(self, *arguments: Any, **options: Any) -> Any:
        return self._changed(super().standard_normal(*arguments, **options), [0, -4, 4])

    def _changed(self, drawn: Any, edges: list[Any]) -> Any:
        if self._pattern not in _SHARE_CHANGED or not np.ndim(drawn) or not drawn.size:
            return drawn
        pools = {"ties": drawn.ravel()[:_TIED_VALUES], "sparse": [min(edges, key=abs)], "edges": edges}
        pool = np.array(pools[self._pattern], drawn.dtype)
        chosen = pool[super().integers(len(pool), size=drawn.shape)]
        return np.where(self.random(drawn.shape) < _SHARE_CHANGED[self._pattern], chosen, drawn)


def _round_powers_of_two(least: int, most: int) -> list[int]:
    """Where carries and borrows happen that random words almost never bring about."""
    bits = (most - least).bit_length()
    distances = [0, 1, 2, *((1 << bit) + step for bit in (bits // 2, max(bits - 1, 0)) for step in (-1, 0, 1))]
    edges = {*(least + distance for distance in distances), *(most - distance for distance in distances)}
    return sorted(edge for edge in edges if least <= edge <= most)
