"""Operators that write values to indexed places. Where several go to one place, any of them may stay."""

from __future__ import annotations

from typing import Any

import torch

from validator.tasks.choices.guide import Guide, first_of_equals, runs

_CLOSE = 1e-2  # relative; it only picks the value, and the outputs are compared afterwards


def _writes(name: str, given: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The place and the value of each write, both flat. None where duplicates are summed, or cannot differ."""
    target = given["self"]
    if given.get("accumulate") or given.get("reduce") or "value" in given:
        return None
    places = torch.arange(target.numel()).view(target.shape)
    if name == "scatter":
        places = places.gather(given["dim"], given["index"])
        values = given["src"][tuple(slice(side) for side in given["index"].shape)]
    elif name == "index_copy":
        places, values = places.index_select(given["dim"], given["index"]), given["source"]
    elif name == "put":
        places, values = places.take(given["index"]), given["source"]
    else:
        places, values = torch.ops.aten.index(places, given["indices"]), given["values"]
    if values.numel() != places.numel():
        values = values.reshape(values.shape[max(0, values.dim() - places.dim()) :]).expand(places.shape)
    return places.reshape(-1), values.reshape(-1).to(target.dtype)


def scatter(name: str, given: dict[str, Any], result: torch.Tensor, guide: Guide) -> torch.Tensor:
    writes = _writes(name, given)
    if writes is None or not writes[0].numel():
        return result
    places, order = writes[0].sort(stable=True)
    values = writes[1][order]
    flat = result.reshape(-1).clone()
    if (values == flat[places]).all():
        return result
    guide.overwrites = True
    is_first = first_of_equals(places)
    for wanted, got in guide.outputs:
        if wanted.numel() == flat.numel() and _is_an_answer(wanted.reshape(-1), flat, places, values):
            # Of the values for each place, the one that is nearest to the candidate's.
            nearest = (values.double() - got.reshape(-1)[places].double()).abs().nan_to_num(torch.inf).argsort()
            nearest = nearest[places[nearest].argsort(stable=True)]
            flat[places[is_first]] = values[nearest][is_first]
            return result.copy_(flat.view(result.shape))
    guide.saw_tie(int(runs(is_first)[2].max()))
    if guide.turn:
        flat[places[is_first]] = values[guide.reordered(is_first)][is_first]
    return result.copy_(flat.view(result.shape))


def _is_an_answer(output: torch.Tensor, result: torch.Tensor, places: torch.Tensor, values: torch.Tensor) -> bool:
    """Whether an output of the task is this operator's result."""
    close = torch.isclose(output.double(), result.double(), _CLOSE, 0, equal_nan=True)
    close[places[torch.isclose(output[places].double(), values.double(), _CLOSE, 0)]] = True
    return bool(close.all())
