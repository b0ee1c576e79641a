"""Puts each call's arguments on the device."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from validator.device import plain
from validator.guest.session import Session
from validator.model import trace


class Arguments:
    def __init__(self, session: Session, *, repeated: bool) -> None:
        """Only a trial of `repeated` calls keeps tensors alive from one to the next."""
        self.session, self.repeated = session, repeated
        self._last: dict[tuple[int, int], torch.Tensor] = {}  # by the call's place in a forward pass, and its own

    def new(self, encoded: plain.Plain, role: str) -> Any:
        names = (f"{role} {number}" for number in itertools.count())
        return plain.decode(encoded, lambda tensor: self.session.emit(trace.Input(name=next(names), tensor=tensor)))

    def of(self, call: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Weights stay where they are, as a model's do."""
        session, numbers = self.session, itertools.count()

        def placed(encoded: dict[str, Any]) -> torch.Tensor:
            key, is_weight = (call["place"], next(numbers)), encoded.get("weight", False)
            tensor = self._last.get(key)
            if tensor is not None and (is_weight or call["in_place"]) and list(tensor.shape) == encoded["shape"]:
                with session.device_work():
                    session.emit(trace.Overwrite(target=session.encode(tensor), tensor=encoded))
                if is_weight and call["redrawn"] is not None:
                    torch.autograd.graph.increment_version(tensor)
                return tensor
            new: torch.Tensor = session.emit(trace.Input(name=f"input {key[1]}", tensor=encoded))
            if self.repeated:
                self._last[key] = new
            return new

        args, kwargs = plain.decode([call["args"], call["kwargs"]], placed)
        return args, kwargs
