"""All that a call of the reference changes: what it returns, the arguments and buffers that it writes, gradients."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from validator.device import plain
from validator.device.weights import weights_of
from validator.model.trial import Trial
from validator.tasks.layouts import gradient_laid_out
from validator.tasks.parcel import Parcel

Named = dict[str, torch.Tensor]
_SMALL_BYTES = 1 << 20
_OTHER_STREAM = 0x5BD1E995


class Watched:
    """Notices a write to a tensor. Batch norm writes its statistics without moving their version."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self._version = tensor._version
        is_small = tensor.nbytes <= _SMALL_BYTES and not tensor.is_meta
        self._bytes = plain.snapshot(tensor) if is_small else None

    def was_written(self) -> bool:
        if self.tensor._version != self._version:
            return True
        return self._bytes is not None and not np.array_equal(plain.snapshot(self.tensor), self._bytes)


class Result:
    """Is made before the call. It adds to `call` what the guest needs to take the same parts from the candidate."""

    def __init__(self, trial: Trial, parcel: Parcel, call: dict[str, Any], function: Any, passed: Any) -> None:
        self.trial = trial
        self.parcel = parcel
        self.call = call
        self.function = function
        self.arguments = plain.tensors_in(passed)
        self._arguments: dict[int, Watched] = {}
        self._buffers: dict[str, Watched] = {}

    def watch_arguments(self) -> None:
        """A model's weights are left out, since only a later output can show that one is wrong."""
        for place, argument in enumerate(self.arguments):
            if argument.untyped_storage()._cdata not in self.parcel.weights:
                self._arguments[place] = Watched(argument)

    def watch_buffers(self) -> None:
        self._buffers = {name: Watched(buffer) for name, buffer in self._float_buffers().items()}

    def _float_buffers(self) -> Named:
        named = self.function.named_buffers() if isinstance(self.function, torch.nn.Module) else ()
        return {name: buffer for name, buffer in named if buffer.is_floating_point()}

    def outputs(self, returned: object) -> Named:
        """What every candidate must match."""
        leaves = [torch.as_tensor(leaf) for leaf in plain.leaves(returned)]
        found = {f"output {index}" if len(leaves) > 1 else "the output": leaf for index, leaf in enumerate(leaves)}
        written = [place for place, watched in self._arguments.items() if watched.was_written()]
        found |= {f"argument {place}, which the reference writes,": self.arguments[place] for place in written}
        if not found:
            raise ValueError("it returns nothing and writes none of its arguments, so there is nothing to compare")
        self.call |= {"returns": bool(leaves), "written": written, "required": len(found)}
        return found

    def buffers(self, keys: dict[str, str]) -> Named:
        """Those that it has updated. The guest finds each by its name, or else by its place among equal weights."""
        updated = {
            name: buffer
            for name, buffer in self._float_buffers().items()
            if (before := self._buffers.get(name)) and (buffer is not before.tensor or before.was_written())
        }
        self.call["buffers"] = []
        for name, buffer in updated.items():
            alike = [other for other in keys if keys[other] == keys.get(name)] or [name]
            wanted = {"name": name, "key": keys.get(name), "place": alike.index(name), "among": len(alike)}
            self.call["buffers"].append(wanted | {"shape": list(buffer.shape)})
        return {f"the buffer {name}": buffer for name, buffer in updated.items()}

    def gradients(self, outputs: list[torch.Tensor], keys: dict[str, str]) -> Named:
        """The guest takes arguments by their place, and weights by their key, if no other has it."""
        sources: dict[str, tuple[int | str, torch.Tensor]] = {
            f"argument {place}": (place, x) for place, x in enumerate(self.arguments) if x.requires_grad
        }
        for name, weight in weights_of(self.function).items():
            if weight.requires_grad and [*keys.values()].count(keys.get(name, "")) == 1:
                sources[name] = keys[name], weight
        # Not the inputs' own seed, or the first incoming gradient would equal the first input.
        random = torch.Generator().manual_seed(self.trial.seed ^ _OTHER_STREAM)
        seeds = [self._incoming(output, random) if output.requires_grad else None for output in outputs]
        self.call["backward"] = {"seeds": self.parcel.encode(seeds), "sources": [key for key, _ in sources.values()]}
        gradients = torch.autograd.grad(
            [output for output in outputs if output.requires_grad],
            [tensor for _, tensor in sources.values()],
            [seed for seed in seeds if seed is not None],
            materialize_grads=True,
        )
        return {f"the gradient of {name}": gradient for name, gradient in zip(sources, gradients, strict=True)}

    def _incoming(self, output: torch.Tensor, random: torch.Generator) -> torch.Tensor:
        gradient = torch.randn(output.shape, generator=random, dtype=torch.float32).to(output.dtype)
        if self.trial.gradient_layout != "as-drawn":
            gradient = gradient_laid_out(gradient, self.trial.gradient_layout)
            self.parcel.exact_layouts.append(gradient)
        return gradient
