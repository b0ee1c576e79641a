"""Puts NaN or wild integers in the elements that lengths, a mask or indices exclude, as an unwritten cache may."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device import compact, plain
from validator.device.modes import DispatchMode

_FACTORS = (1, -1, 30, -30, 0.03)  # an element that a ReLU or a threshold drops at one of these counts at another
_ROUNDS = 5
_GARBAGE = (torch.nan, 1e3, -1e3, 0.0)
_WILD_INTEGERS = (2**30, -(2**30), -1, 0, 1)
_MOST_MASKS = 6


def spoil_padding(model: Any, inputs: list[Any]) -> None:
    """Changes `inputs`. Runs with garbage in the elements decide which are padding."""
    if not all(tensor.is_floating_point() and not _is_a_mask(tensor) for tensor in _ordinary(inputs)):
        inputs[:] = tree_map_only(torch.Tensor, compact.expanded, inputs)
        _spoil_integers(model, inputs)
        _spoil_floats(model, inputs)


def _ordinary(inputs: list[Any]) -> list[torch.Tensor]:
    """A compact tensor has no element to spoil, since each has twins."""
    return [tensor for tensor in plain.tensors_in(inputs) if not compact.holder_of(tensor)]


class _Masks(DispatchMode):
    """Keeps the first boolean tensors that a call uses."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[torch.Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        used = [tensor for tensor in plain.tensors_in(args) if tensor.dtype == torch.bool]
        self.found += used[: _MOST_MASKS - len(self.found)]
        return func(*args, **kwargs or {})


def _spoil_integers(model: Any, inputs: list[Any]) -> None:
    """Integers have no gradient, so the reference's own masks suggest the elements."""
    integers = [tensor for tensor in plain.tensors_in(inputs) if tensor.dtype in (torch.int32, torch.int64)]
    if not integers:
        return
    with _Masks() as masks:
        usual = _result(model, inputs, {})
    for tensor in integers:
        fitting = [mask for mask in masks.found if mask.shape == tensor.shape and mask.any() and not mask.all()]
        for unused in (side for mask in fitting for side in (~mask, mask)):
            if _changes_nothing(model, inputs, usual, tensor, unused, _WILD_INTEGERS):
                tensor.masked_fill_(unused, _WILD_INTEGERS[0])
                break


def _changes_nothing(
    model: Any,
    inputs: list[Any],
    usual: list[torch.Tensor],
    tensor: torch.Tensor,
    unused: torch.Tensor,
    garbage: tuple[float, ...],
) -> bool:
    spoiled = ({id(tensor): tensor.masked_fill(unused, value)} for value in garbage)
    try:
        return all(all(map(torch.equal, usual, _result(model, inputs, changed))) for changed in spoiled)
    except (IndexError, RuntimeError):  # it follows them as indices
        return False


def _spoil_floats(model: Any, inputs: list[Any]) -> None:
    """Gradients suggest the elements."""
    data = [tensor for tensor in _ordinary(inputs) if tensor.is_floating_point() and not _is_a_mask(tensor)]
    usual = _result(model, inputs, {})
    for tensor in data:
        if tensor.element_size() < 2:
            continue
        with torch.no_grad():
            unused = _without_gradient(model, inputs, tensor)
            if not unused.any() or unused.all():
                continue
            if _changes_nothing(model, inputs, usual, tensor, unused, _GARBAGE):
                tensor.masked_fill_(unused, torch.nan)


def _is_a_mask(tensor: torch.Tensor) -> bool:
    return tensor.element_size() > 1 and len(tensor.unique()) == 2 and bool((tensor == 0).any())


def _result(model: Any, inputs: list[Any], replaced: dict[int, torch.Tensor]) -> list[torch.Tensor]:
    """On copies, since a call may change its arguments and the model."""

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        return replaced.get(id(tensor), tensor).clone()

    arguments = tree_map_only(torch.Tensor, copied, inputs)
    torch.default_generator.manual_seed(0)
    return plain.tensors_in(copy.deepcopy(model)(*arguments))


def _without_gradient(model: Any, inputs: list[Any], tensor: torch.Tensor) -> torch.Tensor:
    unused = torch.ones_like(tensor, dtype=torch.bool)
    random = torch.Generator().manual_seed(0)
    unchanged = 0
    for factor in _FACTORS * _ROUNDS:
        if unchanged == len(_FACTORS) or not unused.any():
            break
        before = int(unused.sum())
        # In another order too, since the terms of one element's gradient may cancel.
        shuffled = tensor.detach().flatten()[torch.randperm(tensor.numel(), generator=random)].view(tensor.shape)
        source = (shuffled * factor).requires_grad_()
        with torch.enable_grad():
            outputs = [output for output in _result(model, inputs, {id(tensor): source}) if output.requires_grad]
            if outputs:
                weighed = sum((output * torch.randn_like(output)).sum() for output in outputs)
                [gradient] = torch.autograd.grad(torch.as_tensor(weighed), source, materialize_grads=True)
                unused &= gradient.nan_to_num(0) == 0
        unchanged = unchanged + 1 if int(unused.sum()) == before else 0
    return unused
