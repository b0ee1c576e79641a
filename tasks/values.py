"""Draws a task's inputs under a recipe.

The recipe changes the random numbers that get_inputs() draws, not what it returns. So a triangular matrix stays
triangular, probabilities stay normalised, and indices stay in range.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch.overrides import TorchFunctionMode

from validator.device.plain import tensors_in
from validator.model.trial import Values
from validator.tasks.declared import Domain

Kind = Literal["uniform", "normal", "integer"]
Change = Callable[[int, Kind, torch.Tensor], torch.Tensor]

_KINDS: dict[Any, Kind] = {
    **dict.fromkeys((torch.rand, torch.rand_like, torch.Tensor.uniform_), "uniform"),
    **dict.fromkeys((torch.randn, torch.randn_like, torch.normal, torch.Tensor.normal_), "normal"),
    **dict.fromkeys((torch.randint, torch.randint_like, torch.Tensor.random_), "integer"),
}
_DRAWS_TESTED = 16  # any later one keeps its own range
_SHAPED_SCALE = 3.0  # how far a normal draw may stretch where get_inputs() goes on to bend it, as with exp
_SPARSE_SHARE = 0.1
_EDITS = 3
_known_draws: dict[str, tuple[int, set[int]]] = {}  # by configuration; a process serves one task


class _Draws(TorchFunctionMode):
    def __init__(self, change: Change) -> None:
        super().__init__()
        self.change, self.count = change, 0

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in _KINDS and result.numel() and not result.is_complex():
            result.data.copy_(self.change(self.count, _KINDS[func], result.detach()))
            self.count += 1
        return result


@dataclass(frozen=True)
class Drawer:
    draw: Callable[[int], Any]  # calls get_inputs() after this seed
    seed: int
    domains: dict[int, Domain]
    configuration: str  # all that get_inputs() depends on, the seed apart

    def inputs(self, values: Values) -> Any:
        count, free = self._draws()
        recipe = _Recipe(values, self.seed)
        inputs, _ = self._with(
            lambda n, kind, x: recipe.of(kind, x, n in free) if values.only in (None, n) else recipe.skip(kind, x)
        )
        for number, tensor in enumerate(tensors_in(inputs)):
            if not count and values.only in (None, number) and _looks_unstructured(tensor):  # drawn with numpy, say
                tensor.data.copy_(recipe.of("normal", tensor.detach(), True))
            if number in self.domains and self.domains[number] != (None, None):
                tensor.data.clamp_(*self.domains[number])
        return inputs

    def _with(self, change: Change) -> tuple[Any, int]:
        with _Draws(change) as draws:
            return self.draw(self.seed), draws.count

    def _draws(self) -> tuple[int, set[int]]:
        """How many draws it makes, and which are free. Finding out takes two more runs for each, so it is kept."""
        if self.configuration not in _known_draws:
            fixed = replace(self, seed=0)  # so that it does not matter which trial asks first
            plain, count = fixed._with(lambda number, kind, drawn: drawn)
            free = {number for number in range(min(count, _DRAWS_TESTED)) if fixed._is_free(number, tensors_in(plain))}
            _known_draws[self.configuration] = count, free
        return _known_draws[self.configuration]

    def _is_free(self, chosen: int, plain: list[torch.Tensor]) -> bool:
        """Whether the inputs follow this draw linearly, with no shift that is there to keep them positive."""

        def scaled(factor: int) -> list[torch.Tensor]:
            inputs, _ = self._with(lambda number, kind, drawn: drawn * factor if number == chosen else drawn)
            return [_ordinary(tensor) for tensor in tensors_in(inputs)]

        with contextlib.suppress(Exception):  # get_inputs() itself may refuse such a draw
            for own, at_zero, reversed in zip(plain, scaled(0), scaled(-2), strict=True):
                moved = _ordinary(own) - at_zero
                if not torch.allclose(reversed - at_zero, -2 * moved, atol=0.03 * float(moved.abs().max()), rtol=0):
                    return False
                if moved.any() and at_zero.any() and own.min() >= 0:
                    return False
            return True
        return False


def _ordinary(tensor: torch.Tensor) -> torch.Tensor:
    """In float64, with 0 for what a mask has filled with an infinity or a type's limit."""
    return torch.where(tensor.double().abs() < 1e30, tensor.double(), 0)


def _looks_unstructured(tensor: torch.Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.numel() < 3:
        return False
    flat = tensor.flatten()
    normalised = any((tensor.sum(axis) - 1).abs().max() < 1e-3 for axis in range(tensor.dim()))
    ordered = bool((flat.diff() >= 0).all() or (flat.diff() <= 0).all())
    return flat.unique().numel() > 0.9 * flat.numel() and not normalised and not ordered


class _Recipe:
    def __init__(self, values: Values, seed: int) -> None:
        self.values, self.random = values, torch.Generator().manual_seed(seed)
        self._first: dict[tuple[Kind, torch.Size], torch.Tensor] = {}

    def skip(self, kind: Kind, drawn: torch.Tensor) -> torch.Tensor:
        self._first.setdefault((kind, drawn.shape), drawn.double().clone())
        return drawn

    def of(self, kind: Kind, drawn: torch.Tensor, free: bool) -> torch.Tensor:
        """A draw that is not `free` stays among the values that it could have had."""
        values, x = self.values, drawn.double().clone()
        if values.pattern == "alike":
            x = self._first.setdefault((kind, x.shape), x) if kind != "integer" else x
        if values.pattern in ("edited", "shuffled"):
            return self._rearranged(x)
        if values.pattern in ("coarse", "coarse-nudged") and kind != "integer":
            # Seven bits of mantissa, and then a change that ten bits cannot hold, whether they round or truncate.
            return x.to(torch.bfloat16).double() * (1 + (values.pattern != "coarse") * self._chance(x) * 2**-13)
        if kind == "integer" or (kind == "uniform" and not free):
            return self._rearranged(x)
        spread = float(x.std()) if x.numel() > 1 and x.std() else 1.0
        if not free:
            return self._patterned(x, spread) * min(max(values.scale, 1 / _SHAPED_SCALE), _SHAPED_SCALE)
        changed = (self._patterned(x, spread) + values.offset * spread) * values.scale
        if values.pattern != "hard-row":
            return changed
        rows = torch.atleast_1d(x)
        row = int(torch.randint(len(rows), (), generator=self.random))
        rows[row] = torch.atleast_1d(changed)[row]
        return x

    def _chance(self, like: torch.Tensor) -> torch.Tensor:
        return torch.rand(like.shape, generator=self.random, dtype=torch.float64)

    def _patterned(self, x: torch.Tensor, spread: float) -> torch.Tensor:
        match self.values.pattern:
            case "signed":
                return torch.where(self._chance(x) < 0.5, -x, x)
            case "negative":
                return -x.abs()
            case "positive":
                return x.abs()
            case "zeros":
                return torch.zeros_like(x)
            case "constant":
                return torch.full_like(x, 0.75)
            case "ties":
                return (x / spread).round() * 0.5
            case "sparse":
                return torch.where(self._chance(x) < _SPARSE_SHARE, x, 0)
            case "skewed":
                return x * self._chance(x) ** 6 * 8
        return self._rearranged(x) if self.values.pattern == "ascending" else x

    def _rearranged(self, x: torch.Tensor) -> torch.Tensor:
        ordered, last = x.flatten().sort().values, x.numel() - 1
        match self.values.pattern:
            case "zeros":
                places = torch.zeros_like(x)
            case "constant":
                places = torch.ones_like(x)
            case "ties":
                places = (self._chance(x) * 2).round() / 2
            case "sparse":
                places = torch.where(self._chance(x) < _SPARSE_SHARE, self._chance(x), 0)
            case "skewed":
                places = self._chance(x) ** 12
            case "ascending":
                return ordered.view(x.shape)
            case "shuffled":
                return ordered[torch.randperm(last + 1, generator=self.random)].view(x.shape)
            case "edited":
                secret = torch.randint(last + 1, (_EDITS,), generator=self.random)
                flat = x.flatten()
                flat[secret] = torch.where(flat[secret] > ordered[last // 2], ordered[0], ordered[last])
                return flat.view(x.shape)
            case _:
                return x
        return ordered[(places * last).long()]
