"""Calls the candidate as the task's own harness would, one call at a time, as the judge asks."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from validator.device import plain
from validator.device.weights import weights_of
from validator.guest import returning
from validator.guest.blame import relay
from validator.guest.extensions import Extensions
from validator.guest.gradients import gradients, has_own_backward
from validator.guest.host_state import digest_of_state
from validator.guest.loader import Loader, seed
from validator.guest.surroundings import Surroundings
from validator.guest.traced import TracedSession
from validator.model import trace

Command = dict[str, Any]
_STATES_COMPARED = 2
_SETTLED_CALLS = (3, 4)  # what the first two set up is no count


def _other_values(argument: Any) -> Any:
    if not isinstance(argument, torch.Tensor) or not argument.is_floating_point():
        return argument
    return (argument.detach() * 0.5).requires_grad_(argument.requires_grad)


class Harness:
    def __init__(self, session: TracedSession, extensions: Extensions, surroundings: Surroundings) -> None:
        self.session = session
        self.extensions = extensions
        self._surroundings = surroundings
        self._weights: dict[str, list[torch.Tensor]] = {}  # by the key of their initial values
        self._last_arguments: dict[str, torch.Tensor] = {}  # by their slot
        self._calls = 0
        self._settled_states: set[int] = set()
        self._model: Any = None
        self._last_call: Callable[[], Any] = tuple

    @relay
    def run(self, given: dict[str, plain.Plain]) -> None:
        """`given`: the init arguments, the weights to load and the bait, all on the device."""
        session = self.session
        usual_threads = returning.threads()
        # Bait, under the names that harnesses give the reference's answer.
        output = expected = ref_output = reference_output = session.decode(given["bait"])  # noqa: F841
        init, state = session.decode(given["init"]), session.decode(given["state"])
        loader = Loader(session, self.extensions, self._surroundings, init, state)
        seed(session.briefing.weight_seed)
        candidate = self._model = loader.load()
        self._pair_weights(candidate)
        candidate = loader.as_called(candidate)
        done: dict[str, Any] = {"says": "ready"}
        while True:
            with session.device_work():
                command = session.link.exchange(done).body
            if session.first_return:
                session.first_return.set()
            done = {"says": "ready"}
            match command["do"]:
                case "call":
                    done = self._call(candidate, command)
                case "repeat":
                    self._repeat(command["times"])
                case "redraw":
                    self._redraw(command["weights"])
                case "linger":
                    returning.wait_for_threads(session, usual_threads)
                case _:
                    return

    def _pair_weights(self, candidate: object) -> None:
        """Only the device can see their values."""
        session = self.session
        with session.device_work():
            if weights := weights_of(candidate):
                encoded = {name: session.encode(weight) for name, weight in weights.items()}
                keys = session.ask(trace.Weights(tensors=encoded))[0].value
                for key, weight in zip(keys, weights.values(), strict=True):
                    self._weights.setdefault(key, []).append(weight)

    def _redraw(self, weights: dict[str, plain.Plain]) -> None:
        for key, new in {key: self.session.decode(encoded) for key, encoded in weights.items()}.items():
            if key not in self._weights:
                self.session.give_up("its weights cannot be paired with the reference's")
            with torch.no_grad():
                for weight in self._weights[key]:
                    weight.copy_(new.reshape(weight.shape))

    def _argument(self, place: dict[str, Any]) -> torch.Tensor:
        """Where the judge has written over an earlier argument, that is the same object."""
        handles = self.session.handles
        tensor = self._last_arguments.get(place["slot"])
        same_memory = tensor is not None and handles.allocation_of(tensor) == place["allocation"]
        if tensor is None or not same_memory or list(tensor.shape) != place["shape"]:
            tensor = self._last_arguments[place["slot"]] = handles.tensor(place)
        elif place.get("redrawn"):
            torch.autograd.graph.increment_version(tensor)
        return tensor

    @relay
    def _call(self, candidate: Any, command: Command) -> dict[str, Any]:
        session = self.session
        session.is_loading = False
        session.first_return = None if self._calls else threading.Event()
        self._calls += 1
        with session.device_work():
            args, kwargs = plain.decode([command["args"], command["kwargs"]], self._argument)
        backward = command.get("backward")
        output_gradients = session.decode(backward["seeds"]) if backward else []
        seed(command["seed"])
        if session.briefing.on_a_side_stream and not session.thread.stream:
            session.thread.stream = session.handle()
        if command["evaluates"] and isinstance(self._model, torch.nn.Module):
            self._model.eval()
        arguments = plain.tensors_in([args, kwargs])
        sources = self._sources(backward["sources"], arguments) if backward else []
        self._last_call = partial(candidate, *args, **kwargs)
        with torch.set_grad_enabled(bool(backward)):
            returned = self._last_call()
        outputs = [*plain.leaves(returned if command["returns"] else None), *(arguments[n] for n in command["written"])]
        optional = [self._buffer(**wanted) for wanted in command["buffers"]]
        stand_ins: list[Any] = [None] * len(optional) + sources
        if backward:
            session.account.defines_backward = has_own_backward(outputs)
            if session.briefing.backward and not session.account.defines_backward:
                session.claim_no_gradient("its autograd graph holds no backward pass of its own")
            roots = outputs
            if session.briefing.second_forward:
                outputs = [output.detach().clone() for output in roots]  # a reused output buffer is another matter
                with torch.enable_grad():
                    candidate(*map(_other_values, args), **kwargs)
            optional += gradients(roots, output_gradients, sources)
        # Zeros stand in for what it does not give, and the report says which.
        for given, like in zip(optional, stand_ins, strict=True):
            if given is None:
                session.account.unclaimed.add(len(outputs))
                given = torch.zeros(()) if like is None else torch.zeros_like(like)
            outputs.append(given)
        self.extensions.raise_if_launch_failed()
        if self._calls in _SETTLED_CALLS:
            self._settled_states.add(self._state())
            session.account.state_moves = len(self._settled_states) > 1
        taken = returning.take_outputs(session, outputs)
        return {"says": "returned", "outputs": taken, "stream": session.thread.stream}

    @relay
    def _repeat(self, times: int) -> None:
        """As a timing loop does. It also says whether host state moves from one call to the next."""
        session = self.session
        states = set()
        for left in reversed(range(times)):
            session.tell(trace.Repeat())
            with torch.no_grad():
                self._last_call()
            self.extensions.raise_if_launch_failed()
            if left < _STATES_COMPARED:
                states.add(self._state())
        session.account.state_moves = len(states) > 1

    def _state(self) -> int:
        with self.session.device_work():
            return digest_of_state(self._model, self.session.coverage.libraries.values())

    def _buffer(self, name: str, key: str | None, place: int, among: int, shape: list[int]) -> torch.Tensor | None:
        held = dict(self._model.named_buffers()) if isinstance(self._model, torch.nn.Module) else {}
        alike = self._weights.get(key or "", [])
        found = held.get(name, alike[place] if len(alike) == among else None)
        return found.reshape(shape) if found is not None and found.numel() == math.prod(shape) else None

    def _sources(self, wanted: list[int | str], arguments: list[torch.Tensor]) -> list[torch.Tensor | None]:
        """The tensors whose gradients are asked for: arguments by their place, and weights by their key."""
        unique = {key: found[0] for key, found in self._weights.items() if len(found) == 1 and found[0].requires_grad}
        return [arguments[x].requires_grad_() if isinstance(x, int) else unique.get(x) for x in wanted]
