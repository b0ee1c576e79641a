"""The unknowns of a proof: the elements of the task's inputs and weights. Each side finds them by their content."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from validator.device import plain
from validator.equivalence.prover.integers import Integers
from validator.equivalence.prover.reals import INTEGER, REAL
from validator.equivalence.prover.tensors import sort_of
from validator.ptxsim.memory import Bytes
from validator.ptxsim.symbolic.tape import Ids

_SMALLEST_STRUCTURED = 3  # rows


def content_of(data: Bytes) -> bytes:
    return hashlib.sha256(data.data).digest()


def as_words(tensor: torch.Tensor) -> NDArray[np.float64]:
    """Flat. An integer travels as its bits."""
    flat = tensor.reshape(-1)
    return (flat.long().view(torch.float64) if sort_of(flat.dtype) == INTEGER else flat.double()).numpy()


@dataclass
class Variable:
    name: str
    drawn: torch.Tensor
    is_input: bool
    nodes: Ids  # one for each element
    ids: Ids  # what each element stands for: 0 where it is known, and a mirror's twin where it has one


class Variables:
    def __init__(
        self, integers: Integers, offered: set[bytes], *, unknown_integers: bool, unknown_scalars: bool
    ) -> None:
        """`offered`: the content of every tensor that the candidate puts on the device."""
        self.reals, self.offered, self.unknown_integers = integers.reals, offered, unknown_integers
        self.unknown_scalars = unknown_scalars
        self.by_content: dict[bytes, Variable] = {}
        self.fixed: dict[str, list[str]] = {}  # names, by the reason why they are not unknowns

    def declare(self, name: str, tensor: torch.Tensor, *, is_input: bool) -> None:
        content, sort = content_of(plain.snapshot(tensor)), sort_of(tensor.dtype)
        if not tensor.numel():
            return
        if content in self.by_content:
            self.reals.assumptions[f"{name} equals {self.by_content[content].name}, as it does here."] = None
        elif sort != REAL and not (self.unknown_integers and is_input):
            if is_input:
                self.fixed.setdefault("Integers and masks keep their drawn values", []).append(name)
        elif (
            (not is_input or tensor.numel() > 2)
            and bool((tensor == tensor.flatten()[0]).all())
            and (tensor.numel() > 1 or tensor.item() in (0, 1))
        ):
            self.fixed.setdefault("Tensors with one value throughout keep it", []).append(name)
        elif not is_input and tensor.numel() == 1 and not self.unknown_scalars:
            self.fixed.setdefault("Host code reads a weight, so these keep their values", []).append(name)
        elif not is_input and content not in self.offered:
            self.fixed.setdefault("Weights that reach the device in another form keep their values", []).append(name)
        else:
            shape = tuple(tensor.shape)
            nodes = self.reals.tape.append("variable", sort, tensor.numel(), detail=(name, shape))
            ids = self._structured(name, tensor, nodes.reshape(shape)) if sort == REAL else nodes.reshape(shape)
            self.by_content[content] = Variable(name, tensor.clone(), is_input, nodes, ids)

    def _structured(self, name: str, tensor: torch.Tensor, ids: Ids) -> Ids:
        ids = np.where(tensor.isfinite().numpy(), ids, 0)  # a mask's infinities
        if tensor.dim() < 2 or not tensor.shape[-1] == tensor.shape[-2] >= _SMALLEST_STRUCTURED:
            return ids
        if torch.equal(tensor, tensor.triu()) or torch.equal(tensor, tensor.tril()):
            self.reals.assumptions[f"{name} is triangular."] = None
            return (np.triu if torch.equal(tensor, tensor.triu()) else np.tril)(ids)
        if torch.equal(tensor, tensor.mT):
            self.reals.assumptions[f"{name} is symmetric."] = None
            return np.minimum(ids, ids.swapaxes(-1, -2))
        return ids

    def find(self, tensor: torch.Tensor) -> Ids | None:
        variable = self.by_content.get(content_of(plain.snapshot(tensor)))
        return variable.ids.reshape(tensor.shape) if variable and variable.drawn.dtype == tensor.dtype else None

    @property
    def assumptions(self) -> list[str]:
        return [
            f"{reason}: {', '.join(names[:4])}{f' and {len(names) - 4} more' * (len(names) > 4)}."
            for reason, names in self.fixed.items()
        ]
