"""Hands each operator with an open answer to its rule, as the reference runs."""

from __future__ import annotations

from typing import Any

import torch

from validator.device.modes import DispatchMode, unintercepted
from validator.device.operators import by_name
from validator.device.plain import tensors_in
from validator.tasks import latitude
from validator.tasks.choices.decompositions import decompose
from validator.tasks.choices.guide import Guide
from validator.tasks.choices.scatter import scatter
from validator.tasks.choices.selection import select
from validator.tasks.jitter import is_exact
from validator.tasks.variances import with_cancelling_groups_as_nan

_FLOAT32_ROUNDING = 1e-5  # relative, of a value that a long sum has made


class Choices(DispatchMode):
    def __init__(self, guide: Guide, narrowest: torch.dtype) -> None:
        """`narrowest`: of the task's inputs, which a run in float64 no longer shows."""
        super().__init__()
        self.guide = guide
        self._rounding = max(_FLOAT32_ROUNDING, torch.finfo(narrowest).eps)
        self._computed: set[int] = set()  # the storages whose values carry a rounding error

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = latitude.plain_name(func.overloadpacket.__name__)
        if self.guide.turn == latitude.CANCELLING and name in latitude.VARIANCES:
            with unintercepted():
                args = (with_cancelling_groups_as_nan(name, by_name(func, args, kwargs)), *args[1:])
        rounded = any(_storage(tensor) in self._computed for tensor in tensors_in([args, kwargs]))
        result = func(*args, **kwargs)
        if name in latitude.OPEN and not any(formal.is_out for formal in func._schema.arguments):
            # Gradients flow through the indices that an operator returns, so they follow the choice too.
            with unintercepted(), torch.no_grad():
                result = self._chosen(name, by_name(func, args, kwargs), result, rounded)
        for tensor in tensors_in(result):
            if tensor.is_floating_point() and (rounded or not is_exact(func)):
                self._computed.add(_storage(tensor))
                self._rounding = max(self._rounding, torch.finfo(tensor.dtype).eps)
            elif not func.is_view:
                self._computed.discard(_storage(tensor))
        return result

    def _chosen(self, name: str, given: dict[str, Any], result: Any, rounded: bool) -> Any:
        if name in latitude.SELECTIONS:
            return select(name, given, result, self._rounding if rounded else 0, self.guide)
        if name in latitude.SCATTERS:
            return scatter(name, given, result, self.guide)
        return decompose(name, result, self.guide)


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
