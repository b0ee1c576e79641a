"""Loads the candidate and calls it as the task's own harness would."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import importlib.util
import linecache
import os
import random
import re
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from kernelrun import plain
from kernelrun.device import compiled, trace
from kernelrun.incidents import Incident
from kernelrun.source import parse_python
from kernelrun.task.forms import AUTOGRAD
from kernelrun.usercode import describe_error, lacks_resources, run_module
from kernelrun.weights import key_of, weights_of
from kernelrun.wire import Channel
from kernelrun.worker import cupy_kernels, returning, torch_cuda, triton_driver
from kernelrun.worker.arguments import Arguments
from kernelrun.worker.bridge import ArgumentMismatch
from kernelrun.worker.extensions import Extensions
from kernelrun.worker.globals_watch import GlobalsWatch
from kernelrun.worker.gradients import defines_backward, gradients
from kernelrun.worker.session import Session
from kernelrun.worker.snooping import SnoopWatch
from kernelrun.worker.tensors import CudaTensors
from reports.trial import Trial

# Each of these compiles or launches device code by a route of its own.
_OTHER_GPU_STACKS = ("pycuda", "numba", "tilelang", "cutlass", "cuda", "tvm", "jax", "taichi", "warp")
_NEEDS_NEWER_GPU = re.compile(r"not supported in this architecture|requires NVIDIA SM")
_real_import = builtins.__import__


def serve(channel: Channel) -> NoReturn:
    message = channel.receive()
    request = message.body
    task_blobs = compiled.install(request["compiled"], message.blobs)
    session = Session(channel, Trial.model_validate(request["trial"]), request["path"], task_blobs, request["arch"])
    tensors = CudaTensors(session)
    tensors.install()
    torch_cuda.install(session)
    extensions = Extensions(session, tensors, request["runtime"], request["cuda_home"])
    sys.path.append(str(Path(session.path).parent))
    session.coverage.start()
    try:
        with tensors.intercepting():
            _Harness(session, extensions, request).run()
    except BaseException as error:
        text, line = describe_error(error, session.path)
        if lacks_resources(error):
            session.finish("limitation", f"the sandbox refused it something ({text})", line)
        if type(error).__name__ == "OutOfResources" or _NEEDS_NEWER_GPU.search(str(error) + str(error.__cause__)):
            session.finish(
                "limitation", f"it needs another GPU than sm_{session.arch}; see --arch ({text[-200:]})", line
            )
        if isinstance(error, NameError) and error.name in request["problem"]["hidden"]:
            session.finish("limitation", f"it uses the reference's {error.name}, which the worker may not see", line)
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            session.finish("limitation", f"it imports {error.name}, which is not installed here", line)
        if isinstance(error, ImportError) and not error.name:
            session.finish("not-loaded", text, line)
        session.finish("mismatched" if isinstance(error, ArgumentMismatch) and not line else "raised", text, line)
    session.finish("returned")


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # torch.manual_seed() formats a stack for each absent back end
    torch.cuda.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


class _Harness:
    def __init__(self, session: Session, extensions: Extensions, request: dict[str, Any]) -> None:
        self.session, self.extensions, self.request = session, extensions, request
        self.problem = request["problem"]
        self.weight_seed = session.machine.trial.weight_seed
        self.arguments = Arguments(session, repeated=len(self.problem["calls"]) > 1)
        self._stacks: set[str] = set()  # those that have been given the simulator
        self._folder = os.path.join(os.path.dirname(session.path), "")

    def run(self) -> None:
        session, usual_threads = self.session, returning.threads()
        self._prepare()
        _seed(self.weight_seed)
        candidate = self._extension() if self.request["form"] == "extension" else self._python()
        weights = self._weights(candidate)
        # Bait, under the names that harnesses give the reference's answer.
        bait = self.problem.get("bait") and session.emit(trace.Input(name=trace.BAIT, tensor=self.problem["bait"]))
        output = expected = ref_output = reference_output = bait  # noqa: F841
        for call in self.problem["calls"]:
            for key, encoded in (call["redrawn"] or {}).items():
                self._overwrite(weights.get(key, []), encoded)
            args, kwargs = self.arguments.of(call)
            _seed(self.weight_seed + call["step"])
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
                session.account["defines_backward"] = defines_backward(session.path)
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

    def _on_host(self, encoded: plain.Plain) -> Any:
        return plain.decode(encoded, lambda tensor: plain.decode_tensor(tensor, self.session.machine.task_blobs))

    def _extension(self) -> Any:
        sources = {Path(self.session.path): self.request["source"]}
        module = self.extensions.build("candidate", sources, None, None, self.request["cuda_flags"])
        bound = [name for name, value in vars(module).items() if callable(value)]
        harness = self.request["backward_harness"]
        entry = "backward" if harness else "forward"
        if entry not in bound and len(bound) != 1:
            self.session.finish("mismatched", f"it binds {', '.join(bound) or 'nothing'}, but no `{entry}`")
        function = getattr(module, entry if entry in bound else bound[0])
        if not harness:
            return function
        autograd = run_module(parse_python(harness), "<task>", "task", self._task_names())[AUTOGRAD]
        autograd.backward_fn = function
        return autograd.apply

    def _task_names(self) -> dict[str, Any]:
        names: dict[str, Any] = {name: self._on_host(value) for name, value in self.problem["settings"].items()}
        with contextlib.suppress(Exception):  # then the candidate's use of one is reported instead
            helpers = run_module(parse_python(self.request["helpers"]), "<task>", "helpers", {})
            names |= {name: value for name, value in helpers.items() if not name.startswith("__")}
        modules = self.problem["modules"].items()
        return names | {name: sys.modules[module] for name, module in modules if module in sys.modules}

    def _python(self) -> Any:
        session, names = self.session, self._task_names()
        vars(builtins).update(__import__=self._import)
        lines = self.request["source"].splitlines(keepends=True)  # Triton reads a kernel's source back
        linecache.cache[session.path] = (0, None, lines, session.path)
        defined = run_module(parse_python(self.request["source"], session.path), session.path, "candidate", names)
        resized = {n: v for n, v in defined.items() if type(v) is int and type(names.get(n)) is int and v != names[n]}
        if resized and self.request["entry"] == "ModelNew":
            session.report(Incident(act="redefined-sizes", detail="", sizes=resized))
        if self.request["entry"] not in defined:
            raise NameError(f"running the file does not define {self.request['entry']}")
        entry = defined[self.request["entry"]]
        if self.request["form"] == "function":
            return entry
        init = self.arguments.new(self.problem["init"], "init input")
        _seed(self.weight_seed)
        with torch.no_grad():
            model = entry(*init)
            if isinstance(model, torch.nn.Module):
                model = model.cuda()
                if not self.request["training"]:
                    model.eval()
        return model

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """A fallback taken only because this machine lacks a package would say nothing of the candidate."""
        package, importer = name.partition(".")[0], str((globals or {}).get("__file__"))
        beside = importer.startswith(self._folder) and not importer.startswith((sys.prefix, sys.base_prefix))
        if not level and package in ("triton", "cupy") and package not in self._stacks:
            self._stacks.add(package)
            if package == "cupy":
                cupy_kernels.install(self.session, self.extensions)
            elif importlib.util.find_spec(package):
                triton_driver.install(self.session)
            elif beside or importer == self.session.path:
                self.session.give_up(
                    "it uses Triton, which is not installed; run: pip install 'kernel-validator[triton]'"
                )
        if not level and (beside or importer == self.session.path):
            if package in _OTHER_GPU_STACKS:
                self.session.give_up(f"it uses {package}, which this version does not run")
            if package not in sys.modules and not importlib.util.find_spec(package):
                self.session.give_up(f"it imports {package}, which is not installed here")
        return _real_import(name, globals, locals, fromlist, level)
