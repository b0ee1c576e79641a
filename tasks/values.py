"""Draws a task's inputs under a recipe.

The recipe changes the random numbers that get_inputs() draws, not what it returns. So a triangular matrix stays
triangular, probabilities stay normalised, and indices stay in range.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from validator.device import compact, folds
from validator.device.plain import tensors_in
from validator.model.trial import Values
from validator.tasks.declared import Domain
from validator.tasks.recipes import Draw, Kind, Recipe

Change = Callable[[int, Draw], torch.Tensor]

_KINDS: dict[Any, Kind] = {
    **dict.fromkeys((torch.rand, torch.rand_like, torch.Tensor.uniform_), "uniform"),
    **dict.fromkeys((torch.randn, torch.randn_like, torch.normal, torch.Tensor.normal_), "normal"),
    **dict.fromkeys((torch.randint, torch.randint_like, torch.Tensor.random_), "integer"),
}
_SAMPLED = 1 << 18  # elements
_DRAWS_TESTED = 16  # any later one keeps its own range
_known_draws: dict[str, tuple[int, set[int]]] = {}  # by configuration; a process serves one task


class _Draws(TorchFunctionMode):
    def __init__(self, change: Change) -> None:
        super().__init__()
        self.change, self.count = change, 0

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in _KINDS and result.numel() and not result.is_complex():
            ends = _ends(args, kwargs or {}) if func is torch.randint else None
            with folds.aside():
                rows = _held(result)
                rows.data.copy_(self.change(self.count, Draw(_KINDS[func], rows.detach(), ends, _rows_of(result))))
            folds.changed(result)
            compact.changed(result)
            self.count += 1
        return result


def _held(tensor: torch.Tensor) -> torch.Tensor:
    return compact.held(folds.held(tensor))


def _rows_of(drawn: torch.Tensor) -> int:
    fold = folds.fold_of(drawn)
    return fold.folding.distinct if fold else 0


def _ends(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, int] | None:
    """The lowest and the highest number that a call of `randint` could give."""
    bounds = [0, *(x for x in args[:2] if isinstance(x, int)), *(kwargs[x] for x in ("low", "high") if x in kwargs)]
    return (int(bounds[-2]), int(bounds[-1]) - 1) if len(bounds) > 1 else None


@dataclass(frozen=True)
class Drawer:
    draw: Callable[[int], Any]  # calls get_inputs() after this seed
    seed: int
    domains: dict[int, Domain]
    configuration: str  # all that get_inputs() depends on, the seed apart

    def inputs(self, values: Values) -> Any:
        count, free = self._draws()
        if values.pattern == "rescaled":
            return self._rescaled(values, has_bent_draws=len(free) < count)
        recipe = Recipe(values, self.seed)

        def changed(number: int, drawn: Draw) -> torch.Tensor:
            result = recipe.of(drawn, free=number in free) if values.only in (None, number) else recipe.skip(drawn)
            if number == values.shuffles:  # by a generator of its own, so that the later draws stay as they are
                order = torch.randperm(result.numel(), generator=torch.Generator().manual_seed(self.seed))
                return result.flatten()[order].view(result.shape)
            return result

        inputs, _ = self._with(changed)
        for number, tensor in enumerate(tensors_in(inputs)):
            if not count and values.only in (None, number) and _looks_unstructured(tensor):  # drawn with numpy, say
                tensor.data.copy_(recipe.of(Draw("normal", tensor.detach()), free=True))
            if number in self.domains and self.domains[number] != (None, None):
                tensor.data.clamp_(*self.domains[number])
        return inputs

    def _rescaled(self, values: Values, *, has_bent_draws: bool) -> Any:
        """Scales a whole input that a shift keeps positive. One that lies under 1 may have to, and only shrinks."""
        inputs = self.draw(self.seed)
        for number, tensor in enumerate(tensors_in(inputs)) if has_bent_draws else ():
            is_chosen = values.only in (None, number) and number not in self.domains
            if (
                is_chosen
                and _looks_unstructured(tensor)
                and tensor.min() > 0
                and (values.scale < 1 or tensor.max() > 1)
            ):
                tensor.data.mul_(values.scale)
        return inputs

    def _with(self, change: Change) -> tuple[Any, int]:
        with _Draws(change) as draws:
            return self.draw(self.seed), draws.count

    def _draws(self) -> tuple[int, set[int]]:
        """How many draws it makes, and which are free. Finding out takes two more runs for each, so it is kept."""
        if self.configuration not in _known_draws:
            fixed = replace(self, seed=0)  # so that it does not matter which trial asks first
            plain, count = fixed._with(lambda number, drawn: drawn.values)
            plain = [*map(_sample, tensors_in(plain))]
            free = {number for number in range(min(count, _DRAWS_TESTED)) if fixed._is_free(number, plain)}
            _known_draws[self.configuration] = count, free
        return _known_draws[self.configuration]

    def _is_free(self, chosen: int, plain: list[torch.Tensor]) -> bool:
        """Whether the inputs follow this draw linearly, with no shift that is there to keep them positive."""

        def scaled(factor: int) -> list[torch.Tensor]:
            inputs, _ = self._with(lambda number, drawn: drawn.values * factor if number == chosen else drawn.values)
            return [*map(_sample, tensors_in(inputs))]

        with contextlib.suppress(Exception):  # get_inputs() itself may refuse such a draw
            for own, at_zero, reversed in zip(plain, scaled(0), scaled(-2), strict=True):
                if not _is_linear(own, at_zero, reversed):
                    return False
            return True
        return False


def _is_linear(own: torch.Tensor, at_zero: torch.Tensor, reversed: torch.Tensor) -> bool:
    moved = own - at_zero
    follows = torch.allclose(reversed - at_zero, -2 * moved, atol=0.03 * float(moved.abs().max()), rtol=0)
    return follows and not (moved.any() and at_zero.any() and own.min() >= 0)


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    """Elements from all over it, in float64, with 0 for what a mask has filled with an infinity or a type's limit."""
    with folds.aside():
        flat = _held(tensor).flatten()
        some = flat[:: flat.numel() // _SAMPLED | 1].double()
        return torch.where(some.abs() < 1e30, some, 0)


def _looks_unstructured(tensor: torch.Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.numel() < 3:
        return False
    tensor = compact.held(tensor)
    flat = tensor.flatten()
    normalised = any((tensor.sum(axis) - 1).abs().max() < 1e-3 for axis in range(tensor.dim()))
    ordered = bool((flat.diff() >= 0).all() or (flat.diff() <= 0).all())
    return flat.unique().numel() > 0.9 * flat.numel() and not normalised and not ordered
