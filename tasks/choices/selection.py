"""Operators that select by value and say where from: `topk`, `sort`, `kthvalue`, `median`, `mode` and `argmax`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from validator.tasks.choices.guide import Guide, first_of_equals, runs
from validator.tasks.latitude import NUDGES

_FIRST_WINS = ("max", "min", "argmax", "argmin")  # as PyTorch documents, and so does a stable sort


@dataclass
class _Selection:
    """With the axis that it selects along moved to the end."""

    source: torch.Tensor
    indices: torch.Tensor  # the operator's own answer
    slack: torch.Tensor  # how far rounding may have moved each selected value
    ties_are_open: bool
    any_order: bool

    @property
    def values(self) -> torch.Tensor:
        return self.source.gather(-1, self.indices)

    def valid_rows(self, indices: torch.Tensor) -> torch.Tensor:
        """`indices` may be only the first few of each row, as in `argsort(x)[:, :k]`."""
        length, count = self.source.shape[-1], indices.shape[-1]
        in_range = ((indices >= 0) & (indices < length)).all(-1)
        distinct = first_of_equals(indices.sort(-1).values).all(-1)
        got = self.source.gather(-1, indices.clamp(0, length - 1))
        wanted, slack = self.values[..., :count], self.slack[..., :count]
        if self.any_order:
            got, (wanted, order) = got.sort(-1).values, wanted.sort(-1)
            slack = slack.gather(-1, order)
        equal = (got == wanted) | (got.isnan() & wanted.isnan())
        near = (got.double() - wanted.double()).abs() < slack
        if not self.ties_are_open:
            return in_range & distinct & ((indices == self.indices[..., :count]) | (near & ~equal)).all(-1)
        return in_range & distinct & (equal | near).all(-1)

    def following(self, indices: torch.Tensor) -> torch.Tensor:
        """The whole answer: these in each row where they are valid, and then the rest in the operator's order."""
        count, total = indices.shape[-1], self.indices.shape[-1]
        chosen = torch.where(self.valid_rows(indices)[..., None], indices, self.indices[..., :count])
        taken = torch.zeros(self.source.shape, dtype=torch.uint8).scatter_(-1, chosen, 1).gather(-1, self.indices)
        rest = self.indices.gather(-1, taken.argsort(dim=-1, stable=True))
        return torch.cat([chosen, rest[..., : total - count]], -1)


def select(name: str, given: dict[str, Any], result: Any, rounding: float, guide: Guide) -> Any:
    """`rounding`: the relative error that the operator's argument may carry; 0 if it is an input."""
    source = given["self"]
    own = result if isinstance(result, torch.Tensor) else result[1]
    has_indices = own is not result or name.startswith("arg")  # `max` and `median` also have forms without
    if not has_indices or not own.numel() or not source.dim():
        return result
    axis = given.get("dim")
    if axis is None:
        source, axis = source.reshape(-1), 0
    shape = list(source.shape)
    shape[axis] = -1

    def as_rows(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.reshape(shape).movedim(axis, -1)

    selection = _selection(name, given, source.movedim(axis, -1), as_rows(own), rounding)
    rows = selection.indices[..., 0].numel()
    outputs = [
        (as_rows(wanted), as_rows(got))
        for wanted, got in guide.outputs
        if 0 < wanted.numel() <= own.numel() and wanted.numel() % rows == 0
    ]
    indices = _as_shown(selection, outputs)
    if indices is None:
        indices = _unseen(name, given, selection, guide)
        indices = _in_order_shown(selection, indices, outputs) if selection.any_order else indices
    chosen = indices.movedim(-1, axis).reshape(own.shape).contiguous()
    if own is result:
        return chosen
    return selection.source.gather(-1, indices).movedim(-1, axis).reshape(own.shape).contiguous(), chosen


def _selection(
    name: str, given: dict[str, Any], source: torch.Tensor, indices: torch.Tensor, rounding: float
) -> _Selection:
    finite = source.double().nan_to_num(0, 0, 0)
    finite = torch.where(finite.abs() < 1e30, finite, 0)  # a mask's fill says nothing of the values' scale
    slack = rounding * (finite.gather(-1, indices).abs() + finite.square().mean(-1, keepdim=True).sqrt())
    documented = name in _FIRST_WINS or bool(given.get("stable"))
    # Values that were computed in half precision are often equal only through their rounding.
    return _Selection(source, indices, slack, not documented or rounding > 1e-4, given.get("sorted") is False)


def _as_shown(selection: _Selection, outputs: list[tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor | None:
    """The candidate's choice, if an output of the task holds the indices."""
    for wanted, got in outputs:
        is_integer = not wanted.is_floating_point() and not wanted.is_complex() and wanted.dtype != torch.bool
        if is_integer and selection.valid_rows(wanted.long()).all():
            return selection.following(got.long())
    return None


def _in_order_shown(
    selection: _Selection, indices: torch.Tensor, outputs: list[tuple[torch.Tensor, torch.Tensor]]
) -> torch.Tensor:
    """For `sorted=False`: in the candidate's order, if an output of the task holds the values."""
    values, order = selection.source.gather(-1, indices).double().sort(-1)
    for wanted, got in outputs:
        if wanted.shape == values.shape and torch.allclose(wanted.double().sort(-1).values, values, 1e-2, 0, True):
            return indices.gather(-1, order).gather(-1, got.double().argsort(dim=-1, stable=True).argsort(-1))
    return indices


def _unseen(name: str, given: dict[str, Any], selection: _Selection, guide: Guide) -> torch.Tensor:
    """No output shows the choice, so it is made as the guide's turn says."""
    if name == "mode" or not selection.ties_are_open:
        return selection.indices
    length, count = selection.source.shape[-1], selection.indices.shape[-1]
    descending = bool(given.get("largest") or given.get("descending") or name in ("max", "argmax"))
    start = {"kthvalue": given.get("k", 1) - 1, "median": (length - 1) // 2}.get(name, 0)
    window = slice(start, start + count)
    ordered, order = selection.source.sort(dim=-1, descending=descending, stable=True)
    is_first = first_of_equals(ordered)
    guide.saw_tie(int(runs(is_first)[2][..., window].max()))
    if selection.any_order:
        guide.saw_tie(min(count, 2))
    slack = selection.slack.amax(-1, keepdim=True)
    gaps = ordered.double().diff(dim=-1).abs()[..., max(start - 1, 0) : start + count]
    if ((gaps > 0) & (gaps < slack)).any():
        guide.turns |= {("nudge", number) for number in range(NUDGES)}
    if guide.turn is None:
        return selection.indices
    order = order.gather(-1, guide.reordered(is_first))
    if guide.turn[0] == "nudge":
        nudged = ordered.double() + slack * _nudge(length, guide.turn[1])
        order = order.gather(-1, nudged.argsort(dim=-1, descending=descending, stable=True))
    return order[..., window].roll(guide.turn[1] if selection.any_order else 0, -1)


def _nudge(length: int, number: int) -> torch.Tensor:
    """Down and up in turn, singly and then in pairs, from each start. So each value can pass two neighbours."""
    stretch = 1 if number < 2 else 2
    return (torch.arange(length) + number) // stretch % 2 - 0.5
