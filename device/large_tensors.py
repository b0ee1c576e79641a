"""The dispatch mode under which a reference runs in a folded or a compact trial."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from validator.device import operators
from validator.device.compact_operators import CompactOperators, is_compact_draw
from validator.device.folded_operators import FoldedOperators
from validator.device.modes import DispatchMode, unintercepted
from validator.model.folding import Folding
from validator.ptxsim.paging import pager


class LargeTensors(DispatchMode):
    """Is entered before any other mode, so that their operators pass through it too."""

    def __init__(self, *, is_compact: bool) -> None:
        super().__init__()
        pager().begin_trial()
        self.mixed_rows = False
        self._is_compact = is_compact
        self._folding: Folding | None = None
        self._drawn: list[list[int]] | None = None

    @contextmanager
    def folding(self, folding: Folding | None) -> Iterator[None]:
        self._folding = folding
        try:
            yield
        finally:
            self._folding = None

    @contextmanager
    def drawing_compactly(self) -> Iterator[list[list[int]]]:
        """Gives the shapes that are drawn so."""
        self._drawn = []
        try:
            yield self._drawn
        finally:
            self._drawn = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            with self:  # another mode's own operators come whole
                return func.decompose(*args, **kwargs)
        with unintercepted():
            draws = self._is_compact and self._drawn is not None
            compact = CompactOperators(operators.as_it_is, draws=draws) if self._is_compact else None
            run = compact.run if compact else operators.as_it_is
            if self._folding is None:
                is_drawn = draws and is_compact_draw(func, args, kwargs)
                result = run(func, args, kwargs)
                if is_drawn and self._drawn is not None:
                    self._drawn.append(list(result.shape))
                return result
            folded = FoldedOperators(self._folding, run, compact, folds_draws=True)
            result = folded.run(func, args, kwargs)
        self.mixed_rows |= folded.mixed_rows
        return result
