"""Builds or imports the candidate, in whichever form it has."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import linecache
import os
import random
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np
import torch

from validator.device import plain
from validator.frontends.cupy import driver as cupy_kernels
from validator.frontends.triton import driver as triton_driver
from validator.guest.absent import Absent, is_guarded
from validator.guest.arguments import Arguments
from validator.guest.bare import CFunction, Kernels
from validator.guest.blame import relay
from validator.guest.extensions import Extensions
from validator.guest.session import Session
from validator.model.incidents import Incident
from validator.sandbox.build_request import read_file
from validator.sandbox.source import parse_python
from validator.sandbox.usercode import run_module
from validator.tasks import foreign
from validator.tasks.forms import AUTOGRAD, LAUNCH

# Each of these compiles or launches device code by a route of its own.
_OTHER_GPU_STACKS = ("pycuda", "numba", "tilelang", "cutlass", "cuda", "tvm", "jax", "taichi", "warp")
_real_import, _real_mkdir = builtins.__import__, os.mkdir


def seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # torch.manual_seed() formats a stack for each absent back end
    torch.cuda.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


class Loader:
    def __init__(self, session: Session, extensions: Extensions, arguments: Arguments, request: dict[str, Any]) -> None:
        self.session, self.extensions, self.arguments, self.request = session, extensions, arguments, request
        self.problem = request["problem"]
        self._stacks: set[str] = set()  # those that have been given the simulator
        self._folder = os.path.join(request["folder"], "")

    def load(self) -> Any:
        vars(os)["mkdir"] = self._mkdir
        return {"extension": self._extension, "bare": self._bare}.get(self.request["form"], self._python)()

    def as_called(self, candidate: Any) -> Any:
        """Makes one that fills the task's output buffers, or that never sees them, look like any other."""
        places, names = self.request["outputs"], self.request["output_names"]

        @relay
        def filling(*arguments: Any) -> list[Any]:
            candidate(*arguments)
            return [arguments[place] for place in places]

        @relay
        def returning(*arguments: Any) -> Any:
            result = candidate(*(value for place, value in enumerate(arguments) if place not in places))
            return (
                [result[name] for name in names]
                if names and isinstance(result, dict) and result.keys() >= {*names}
                else result
            )

        @relay
        def in_place(*arguments: Any, **named: Any) -> Any:
            candidate(*arguments, **named)
            return [*arguments, *named.values()][0]

        if self.request["in_place"]:
            return in_place
        return candidate if not places else returning if self.request["returns"] else filling

    def _build(self, name: str, sources: dict[Path, str]) -> tuple[Any, ...]:
        with self.session.device_work():
            sources = sources | {Path(unit): read_file(Path(unit)) for unit in self.request["units"]}
        folders = [self.request["folder"]] if self.request["units"] else None
        return name, sources, folders, self.request["cflags"], self.request["cuda_flags"]

    def _bare(self) -> Any:
        request, first_module = self.request, len(self.session.machine.programs)
        build = self._build("candidate", {Path(self.session.path): request["source"]})
        library = self.extensions.library(*build, for_torch=False)
        entry = request["entry"]
        kernel = CFunction(library, entry, request["c_types"]) if entry else Kernels(self.session, first_module)
        if not request["launcher"]:
            return kernel
        return functools.partial(self._from_task(request["launcher"], LAUNCH), kernel)

    def _from_task(self, source: str, name: str) -> Any:
        return run_module(parse_python(source), "<task>", "task", self._task_names())[name]

    def _on_host(self, encoded: plain.Plain) -> Any:
        return plain.decode(encoded, lambda tensor: plain.decode_tensor(tensor, self.session.machine.task_blobs))

    def _extension(self) -> Any:
        module = self.extensions.build(*self._build("candidate", {Path(self.session.path): self.request["source"]}))
        bound = [name for name, value in vars(module).items() if callable(value)]
        harness = self.request["backward_harness"]
        entry = "backward" if harness else self.request["entry"] or "forward"
        if entry not in bound and len(bound) != 1:
            self.session.finish("mismatched", f"it binds {', '.join(bound) or 'nothing'}, but no `{entry}`")
        function = getattr(module, entry if entry in bound else bound[0])
        if not harness:
            return function
        autograd = self._from_task(harness, AUTOGRAD)
        autograd.backward_fn = function
        return autograd.apply

    def _task_names(self) -> dict[str, Any]:
        names: dict[str, Any] = {name: self._on_host(value) for name, value in self.problem["settings"].items()}
        with contextlib.suppress(Exception):  # then the candidate's use of one is reported instead
            helpers = run_module(parse_python(self.request["helpers"]), "<task>", "helpers", {})
            names |= {name: value for name, value in helpers.items() if not name.startswith("__")}
        modules = self.problem["modules"].items()
        return names | {name: sys.modules[module] for name, module in modules if module in sys.modules}

    @relay
    def _python(self) -> Any:
        session, names = self.session, self._task_names()
        vars(builtins).update(__import__=self._import)
        for name, text in self.request["companions"].items():
            foreign.load(text, f"<{name}.py>", name)
        if self.request["builds"]:
            self.extensions.build(*self._build(self.request["builds"], {}))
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
        seed(session.machine.trial.weight_seed)
        with torch.no_grad():
            model = entry(*init)
            if isinstance(model, torch.nn.Module):
                # Harnesses that load weights do it last, so an override of load_state_dict may launch kernels.
                model = model.cuda()
                if self.request["casts_to"]:
                    model = model.to(plain.constant_named(self.request["casts_to"]))
                types = {tensor.dtype for tensor in (*model.parameters(), *model.buffers())}
                if self.request["narrows_doubles"] and torch.float64 in types:
                    model = model.float()
                if not self.request["training"]:
                    model.eval()
                if "state" in self.problem:
                    state = {name: value.cuda() for name, value in self._on_host(self.problem["state"]).items()}
                    keys = model.load_state_dict(state, strict=False)
                    if odd := sorted([*keys.missing_keys, *keys.unexpected_keys]):
                        session.give_up(
                            f"only one of it and the reference has the weight {odd[0]}; "
                            "give the version of the task that it was written for"
                        )
        return model

    @relay
    def _mkdir(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """Many make a build folder beside their file, where nothing may be written. Builds here need none."""
        try:
            _real_mkdir(path, *args, **kwargs)
        except OSError:
            if os.path.exists(path) or not os.path.abspath(os.fsdecode(path)).startswith(self._folder):
                raise

    @relay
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
                self.session.blame_machine(
                    "it uses Triton, which is not installed; run: pip install 'kernel-validator[triton]'"
                )
        if not level and (beside or importer == self.session.path):
            if package in _OTHER_GPU_STACKS:
                reason = f"it uses {package}, which this version does not run"
                return self._absent(functools.partial(self.session.give_up, reason), sys._getframe(1))
            if package not in sys.modules and not importlib.util.find_spec(package):
                reason = f"it imports {package}, which is not installed here"
                return self._absent(functools.partial(self.session.blame_machine, reason), sys._getframe(1))
        return _real_import(name, globals, locals, fromlist, level)

    def _absent(self, end_trial: Callable[[], NoReturn], importer: FrameType) -> Absent:
        """One that it can do without is no obstacle, for as long as it does."""
        if not is_guarded(importer):
            end_trial()
        return Absent(end_trial, lambda: len(self.session.machine.record.framework) == 1)
