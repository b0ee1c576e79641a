"""Runs the candidate's backward pass."""

from __future__ import annotations

from typing import Any

import torch

from validator.device import plain
from validator.guest.blame import relay
from validator.guest.ownership import is_own_module
from validator.guest.session import Session


def defines_backward() -> bool:
    pending = list(torch.autograd.Function.__subclasses__())
    for function in pending:
        pending += function.__subclasses__()
    backwards = (getattr(function.backward, "__wrapped__", function.backward) for function in pending)
    return any(is_own_module(backward.__globals__) for backward in backwards if hasattr(backward, "__globals__"))


@relay
def gradients(session: Session, result: object, seeds: list[Any], sources: list[torch.Tensor | None]) -> list[Any]:
    """Zeros stand in for a gradient that it does not give, and the report says which."""
    outputs = list(plain.leaves(result))
    roots = [(y, seed) for y, seed in zip(outputs, seeds, strict=False) if seed is not None and y.requires_grad]
    asked = tuple(source for source in sources if source is not None)
    found: Any = [None] * len(asked)
    if roots and asked:
        # Not torch.autograd.grad: inside that call, tensors would stop looking like CUDA tensors.
        engine: Any = torch.autograd.Variable._execution_engine
        found = engine.run_backward(*zip(*roots, strict=True), False, False, asked, True, accumulate_grad=False)
    by_source = dict(zip(map(id, asked), found, strict=True))
    given = [by_source.get(id(source)) for source in sources]
    session.account.absent_gradients = {place for place, x in enumerate(given) if x is None}
    stand_ins = (torch.zeros(()) if source is None else torch.zeros_like(source) for source in sources)
    return [zeros if gradient is None else gradient for gradient, zeros in zip(given, stand_ins, strict=True)]
