"""Records the reference's operators as a trace, in the form that a candidate's takes."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

import torch

from validator.device import plain
from validator.device.machine import Machine
from validator.device.modes import DispatchMode
from validator.model import trace
from validator.model.trial import Trial
from validator.ptxsim.memory import Bytes
from validator.tasks.movements import Movements


def _named(value: object, name: str) -> list[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.nn.Module):
        return [
            (f"{name}.{key}".lstrip("."), weight) for key, weight in (*value.named_parameters(), *value.named_buffers())
        ]
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for key, item in items for found in _named(item, f"{name}[{key}]")]
    return [(name, value)] if isinstance(value, torch.Tensor) else []


class Recorder(DispatchMode):
    def __init__(self, trial: Trial, blobs: list[Bytes]) -> None:
        super().__init__()
        self.machine, self.blobs = Machine(trial, [], []), blobs
        self.events: list[trace.Event] = []
        self.movements = Movements(by_value=trial.disturbed)

    def begin(self, function: Any, args: Any, kwargs: dict[str, Any], weights: set[int], call: int) -> None:
        """`weights`: the storages of the model's parameters and buffers. `call` counts from 1."""
        prefix = f"call{call}." if call > 1 else ""
        given = {f"input{place}": value for place, value in enumerate(args)} | kwargs
        with contextlib.suppress(TypeError, ValueError):
            given = inspect.signature(getattr(function, "forward", function)).bind(*args, **kwargs).arguments
        tensors = [found for name, value in given.items() for found in _named(value, name)] + _named(function, "")
        for name, tensor in {id(tensor): (name, tensor) for name, tensor in tensors}.values():
            is_input = tensor.untyped_storage()._cdata not in weights
            self.events.append(trace.Declare(name=prefix + name, tensor=self._encoded(tensor), is_input=is_input))
        self.events.append(trace.Call())

    def finish(self, outputs: list[torch.Tensor]) -> list[dict[str, Any]]:
        self.movements.returned(outputs)
        self.events.append(trace.Return(outputs=[self._encoded(output) for output in outputs]))
        events: list[dict[str, Any]] = trace.TRACE.dump_python(self.events)
        return events

    def _encoded(self, tensor: torch.Tensor) -> dict[str, Any]:
        buffers = self.machine.buffers
        if (allocation := buffers.allocation_of(tensor)) is None:
            whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
            self.events.append(trace.Input(name="tensor", tensor=plain.encode_tensor(whole, self.blobs)))
            allocation = buffers.adopt(whole, "tensor", initialised=True)
        return plain.encode_handle(tensor, allocation.id)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view or torch.Tag.inplace_view in func.tags or func.namespace != "aten":
            return func(*args, **kwargs)
        encoded_args, encoded_kwargs = plain.encode([list(args), kwargs], self._encoded)
        event = trace.Operator(name=func.__name__, args=encoded_args, kwargs=encoded_kwargs, to_device=True, stream=0)
        self.events.append(event)
        self.movements.before([args, kwargs])
        result = self.machine.operate(func, args, kwargs, to_device=True)
        self.movements.after(func, result)
        event.results = self.machine.buffers.places(result) if self.machine.trial.device == "cuda" else []
        return result
