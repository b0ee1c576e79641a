"""Puts NaN in the elements that lengths, a mask or indices exclude, as an unwritten cache may hold it."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device import plain

_FACTORS = (1, -1, 30, -30, 0.03)  # an element that a ReLU or a threshold drops at one of these counts at another
_ROUNDS = 5
_GARBAGE = (torch.nan, 1e3, -1e3, 0.0)


def with_nan_in_padding(model: Any, inputs: list[Any]) -> None:
    """Changes `inputs`. Gradients suggest the elements, and runs with garbage in them decide."""
    tensors = plain.tensors_in(inputs)
    data = [tensor for tensor in tensors if tensor.is_floating_point() and not _is_a_mask(tensor)]
    if len(data) == len(tensors):
        return
    usual = _result(model, inputs, {})
    for tensor in data:
        if tensor.element_size() < 2:
            continue
        with torch.no_grad():
            unused = _without_gradient(model, inputs, tensor)
            if not unused.any() or unused.all():
                continue
            spoiled = ({id(tensor): tensor.masked_fill(unused, garbage)} for garbage in _GARBAGE)
            if all(all(map(torch.equal, usual, _result(model, inputs, changed))) for changed in spoiled):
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
