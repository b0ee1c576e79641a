"""Finds the candidate's own backward pass in the autograd graph, and runs it."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from validator.guest.blame import relay


def has_own_backward(outputs: list[Any]) -> bool:
    """Whether the graph holds an autograd function, wherever that is defined and however it is decorated."""
    pending = [output.grad_fn for output in outputs if isinstance(output, torch.Tensor)]
    seen = set()
    while pending:
        node = pending.pop()
        if isinstance(node, BackwardCFunction):
            return True
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return False


@relay
def gradients(outputs: list[Any], seeds: list[Any], sources: list[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """None for a gradient that it does not give."""
    roots = [(y, seed) for y, seed in zip(outputs, seeds, strict=False) if seed is not None and y.requires_grad]
    asked = tuple(source for source in sources if source is not None)
    found: Any = [None] * len(asked)
    if roots and asked:
        # Not torch.autograd.grad: inside that call, tensors would stop looking like CUDA tensors.
        engine: Any = torch.autograd.Variable._execution_engine
        found = engine.run_backward(*zip(*roots, strict=True), False, False, asked, True, accumulate_grad=False)
    by_source = dict(zip(map(id, asked), found, strict=True))
    return [by_source.get(id(source)) for source in sources]
