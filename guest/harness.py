"""Calls the candidate as the task's own harness would, one call at a time, as the judge asks."""

from __future__ import annotations

import threading
from typing import Any

import torch

from validator.device import plain
from validator.device.weights import weights_of
from validator.guest import returning
from validator.guest.blame import relay
from validator.guest.extensions import Extensions
from validator.guest.gradients import defines_backward, gradients
from validator.guest.loader import Loader, seed
from validator.guest.session import Session
from validator.model import trace

Command = dict[str, Any]


class Harness:
    def __init__(self, session: Session, extensions: Extensions) -> None:
        self.session = session
        self.extensions = extensions
        self._weights: dict[str, list[torch.Tensor]] = {}  # by the key of their initial values
        self._last_arguments: dict[str, torch.Tensor] = {}  # by their slot
        self._calls = 0

    @relay
    def run(self, given: dict[str, plain.Plain]) -> None:
        """`given`: the init arguments, the weights to load and the bait, all on the device."""
        session = self.session
        usual_threads = returning.threads()
        # Bait, under the names that harnesses give the reference's answer.
        output = expected = ref_output = reference_output = session.decode(given["bait"])  # noqa: F841
        loader = Loader(session, self.extensions, session.decode(given["init"]), session.decode(given["state"]))
        seed(session.briefing.weight_seed)
        candidate = loader.load()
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
        if backward:
            sources = self._sources(backward["sources"], plain.tensors_in([args, kwargs]))
            with torch.enable_grad():
                result = candidate(*args, **kwargs)
            result = [result, gradients(session, result, output_gradients, sources)]
        else:
            with torch.no_grad():
                result = candidate(*args, **kwargs)
        self.extensions.raise_if_launch_failed()
        if self._calls == 1:
            session.account.defines_backward = defines_backward()
        return {"says": "returned", "outputs": returning.take_outputs(session, result), "stream": session.thread.stream}

    def _sources(self, wanted: list[int | str], arguments: list[torch.Tensor]) -> list[torch.Tensor | None]:
        """The tensors whose gradients are asked for: arguments by their place, and weights by their key."""
        unique = {key: found[0] for key, found in self._weights.items() if len(found) == 1 and found[0].requires_grad}
        return [arguments[x].requires_grad_() if isinstance(x, int) else unique.get(x) for x in wanted]
