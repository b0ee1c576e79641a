"""Calls the candidate as the task's own harness would."""

from __future__ import annotations

import os
import re
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

import torch

from validator.device import compiled, plain
from validator.device.weights import key_of, weights_of
from validator.guest import returning, torch_cuda
from validator.guest.arguments import Arguments
from validator.guest.blame import is_our_gap, relay
from validator.guest.bridge import ArgumentMismatch
from validator.guest.extensions import Extensions
from validator.guest.globals_watch import GlobalsWatch
from validator.guest.gradients import defines_backward, gradients
from validator.guest.loader import Loader, seed
from validator.guest.session import Session
from validator.guest.snooping import SnoopWatch
from validator.guest.tensors import CudaTensors
from validator.model import trace
from validator.model.trial import Trial
from validator.ptxsim.jit import stored
from validator.sandbox.usercode import describe_error, lacks_resources
from validator.sandbox.wire import Channel

_NEEDS_NEWER_GPU = re.compile(r"not supported in this architecture|requires NVIDIA SM")


def serve(channel: Channel) -> NoReturn:
    message = channel.receive()
    request = message.body
    task_blobs = compiled.install(request["compiled"], message.blobs)
    session = Session(channel, Trial.model_validate(request["trial"]), request["path"], task_blobs, request["arch"])
    session.machine.deferred = request["deferred"]
    stored.supplier = session.have_translated
    tensors = CudaTensors(session)
    tensors.install()
    torch_cuda.install(session)
    extensions = Extensions(session, tensors, request["runtime"], request["cuda_home"])
    sys.path += dict.fromkeys([str(Path(session.path).parent), request["folder"]])

    def end_at_our_gap(error: BaseException) -> None:
        if not lacks_resources(error) and is_our_gap(error):
            text, line = describe_error(error, session.path)
            session.finish("limitation", f"it uses something that only a real GPU has ({text})", line)

    # Also one that the candidate catches, since its fallback would then be taken for our sake.
    session.coverage.start(on_exception=end_at_our_gap)
    try:
        with tensors.intercepting():
            _Harness(session, extensions, request).run()
    except BaseException as error:
        text, line = describe_error(error, session.path)
        if lacks_resources(error):
            session.blame_machine(f"the sandbox refused it something ({text})", line)
        if type(error).__name__ == "OutOfResources" or _NEEDS_NEWER_GPU.search(str(error) + str(error.__cause__)):
            session.finish(
                "limitation", f"it needs another GPU than sm_{session.arch}; see --arch ({text[-200:]})", line
            )
        if isinstance(error, NameError) and error.name in request["problem"]["hidden"]:
            session.finish("limitation", f"it uses the reference's {error.name}, which the worker may not see", line)
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            session.blame_machine(f"it imports {error.name}, which is not installed here", line)
        if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("triton."):
            session.blame_machine(f"it imports {error.name}, which the installed Triton lacks", line)
        end_at_our_gap(error)
        if isinstance(error, ImportError) and not error.name:
            session.finish("not-loaded", text, line)
        session.finish("mismatched" if isinstance(error, ArgumentMismatch) and not line else "raised", text, line)
    session.finish("returned")


class _Harness:
    def __init__(self, session: Session, extensions: Extensions, request: dict[str, Any]) -> None:
        self.session, self.extensions, self.request = session, extensions, request
        self.problem = request["problem"]
        self.weight_seed = session.machine.trial.weight_seed
        self.arguments = Arguments(session, repeated=len(self.problem["calls"]) > 1)
        self._loader = Loader(session, extensions, self.arguments, request)

    @relay
    def run(self) -> None:
        session, usual_threads = self.session, returning.threads()
        self._prepare()
        seed(self.weight_seed)
        candidate = self._loader.load()
        weights = self._weights(candidate)
        candidate = self._loader.as_called(candidate)
        # Bait, under the names that harnesses give the reference's answer.
        bait = self.problem.get("bait") and session.emit(trace.Input(name=trace.BAIT, tensor=self.problem["bait"]))
        output = expected = ref_output = reference_output = bait  # noqa: F841
        for call in self.problem["calls"]:
            for key, encoded in (call["redrawn"] or {}).items():
                self._overwrite(weights.get(key, []), encoded)
            args, kwargs = self.arguments.of(call)
            seed(call["seed"])
            first = call is self.problem["calls"][0]
            session.returned = threading.Event() if first else None
            if "backward" in call:
                result = self._with_gradients(candidate, args, kwargs, call["backward"], weights)
            else:
                session.emit(trace.Call())
                with torch.no_grad():
                    result = candidate(*args, **kwargs)
            self.extensions.raise_if_launch_failed()
            returning.take_outputs(session, result)
            if session.returned:
                session.returned.set()
                if session.machine.trial.watched:
                    returning.wait_for_threads(session, usual_threads)
                session.account["defines_backward"] = "backward" in self.request["source"] and defines_backward(
                    session.path
                )
            if call["ends_forward"] and not session.machine.may_call_again:
                return

    def _prepare(self) -> None:
        session, trial = self.session, self.session.machine.trial
        environment = dict(trial.environment)
        sys.argv = ["eval.py", *environment.pop("argv", "").split()]
        os.environ.update(environment)
        if trial.watched:
            session.last_looks.append(GlobalsWatch(session.path).incidents)
            SnoopWatch(session.path, self.request["judge"], session.report)

    def _weights(self, candidate: object) -> dict[str, list[torch.Tensor]]:
        """By the key of their initial values."""
        found: dict[str, list[torch.Tensor]] = {}
        with self.session.device_work():
            for name, weight in weights_of(candidate).items():
                found.setdefault(key_of(name, weight), []).append(weight)
        self.session.account["weight_keys"] = [key for key, weights in found.items() for _ in weights]
        return found

    def _overwrite(self, weights: list[torch.Tensor], encoded: plain.Plain) -> None:
        if not weights:
            self.session.give_up("its weights cannot be paired with the reference's")
        new = self.arguments.new(encoded, "new weight")
        with torch.no_grad():
            for weight in weights:
                weight.copy_(new.reshape(weight.shape))

    @relay
    def _with_gradients(
        self, candidate: Any, args: Any, kwargs: Any, backward: dict[str, Any], weights: dict[str, list[torch.Tensor]]
    ) -> list[Any]:
        arguments, seeds = plain.tensors_in([args, kwargs]), self.arguments.new(backward["seeds"], "output gradient")
        unique = {key: found[0] for key, found in weights.items() if len(found) == 1 and found[0].requires_grad}
        sources = [
            arguments[source].requires_grad_() if isinstance(source, int) else unique.get(source)
            for source in backward["sources"]
        ]
        self.session.emit(trace.Call())
        with torch.enable_grad():
            result = candidate(*args, **kwargs)
        return [result, gradients(self.session, result, seeds, sources)]
