"""Has the device run an ATen operator, and makes handles of its results."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Hashable
from typing import Any

import torch

from validator.device import operators, plain, products
from validator.guest.blame import CPU_BUILD
from validator.guest.graphs import IN_TF32
from validator.guest.handles import Handles
from validator.guest.link import Link
from validator.model import trace
from validator.model.answers import Answer
from validator.model.errors import Limitation
from validator.ptxsim.memory import Bytes

Place = dict[str, Any]


class RemoteOperators:
    def __init__(self, link: Link, handles: Handles, encode: Callable[[torch.Tensor], Place]) -> None:
        self._link = link
        self._handles = handles
        self._encode = encode
        # What a call with the same layouts gave before, so that a loop need not wait for the device each time.
        self._new_results: dict[Hashable, Place] = {}
        self._in_place: set[Hashable] = set()

    def run(self, func: Any, args: Any, kwargs: dict[str, Any], stream: int, *, to_device: bool) -> Any:
        in_tf32 = IN_TF32 in kwargs
        kwargs = {name: value for name, value in kwargs.items() if name != IN_TF32}
        encoded_args, encoded_kwargs = plain.encode([list(args), kwargs], self._encode)
        event = trace.Operator(
            in_tf32=in_tf32,
            allows_tf32=products.allows_tf32(),
            name=func.__name__,
            args=encoded_args,
            kwargs=encoded_kwargs,
            to_device=to_device,
            stream=stream,
            default_dtype=plain.name_of(torch.get_default_dtype()),
        )
        key = (func, operators.signature([args, kwargs]), to_device, event.default_dtype)
        if key in self._new_results:
            place = self._new_results[key] | {"allocation": self._link.next_allocation}
            self._link.next_allocation += 1
            event.results = [place]
            self._link.tell(event)
            return self._handles.tensor(place)
        if key in self._in_place and self._handles.allocation_of(args[0]) is not None:
            event.results = [encoded_args[0] | {"bytes": args[0].untyped_storage().nbytes()}]
            self._link.tell(event)
            return args[0]
        first_new = self._link.next_allocation
        answer, blobs = self._link.ask(event)
        if answer.error:
            _raise_as_torch_did(answer)
        result = self._result(answer, operators.mutated(func, args, kwargs), blobs)
        if isinstance(result, torch.Tensor) and not answer.reveals_values:
            if answer.value["allocation"] == first_new:
                self._new_results[key] = answer.value
            elif args and result is args[0] and plain.encode_handle(result, 0)["shape"] == encoded_args[0]["shape"]:
                self._in_place.add(key)
        return result

    def _result(self, answer: Answer, mutated: list[torch.Tensor], blobs: list[Bytes]) -> Any:
        """An operator returns the very arguments that it changes."""

        def tensor(encoded: Place) -> torch.Tensor:
            allocation = encoded.get("allocation")
            places = (n for n, given in enumerate(mutated) if self._handles.allocation_of(given) == allocation)
            given = None if (place := next(places, None)) is None else mutated.pop(place)
            if allocation is None:
                values = plain.decode_tensor(encoded, blobs)
                if given is None:
                    return values
                return given.resize_(values.shape).copy_(values) if "blob" in encoded else given
            if given is None:
                return self._handles.tensor(encoded)
            storage = self._handles.storage(encoded)
            if plain.encode_handle(given, allocation) | {"bytes": given.untyped_storage().nbytes()} != encoded:
                given.set_(storage, encoded["offset"], encoded["shape"], encoded["stride"])  # it was resized
            return given

        return plain.decode(answer.value, tensor)


def _raise_as_torch_did(answer: Answer) -> None:
    if CPU_BUILD.search(answer.refusal):
        raise Limitation(f"it uses something that only a real GPU has ({answer.error}: {answer.refusal:.600})")
    known = {"_LinAlgError": vars(torch._C)["_LinAlgError"], **vars(builtins)}
    raise known.get(answer.error, RuntimeError)(answer.refusal)
