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
from validator.guest import flex_attention, tvm_ffi
from validator.guest.absent import Absent, is_guarded
from validator.guest.bare import CFunction, Kernels
from validator.guest.blame import OTHER_GPU_STACKS, relay
from validator.guest.extensions import Extensions, binds_a_module
from validator.guest.ownership import CANDIDATE_MODULE, is_own_module
from validator.guest.surroundings import Surroundings
from validator.guest.traced import TracedSession
from validator.guest.whole_program import WholeProgram
from validator.model.compact import distinct_rows_for
from validator.model.incidents import Incident
from validator.sandbox.build_request import read_file
from validator.sandbox.source import parse_python
from validator.sandbox.usercode import run_module
from validator.tasks import foreign
from validator.tasks.forms import AUTOGRAD, LAUNCH

_OF_EVERY_HARNESS = ("torch", "numpy", "triton", "cupy", "einops")
_real_import, _real_mkdir = builtins.__import__, os.mkdir


def seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # torch.manual_seed() formats a stack for each absent back end
    torch.cuda.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def _make_room_for(state: dict[str, torch.Tensor], model: torch.nn.Module) -> None:
    """Each large weight that is about to be loaded becomes compact zeros, so that loading keeps it compact."""
    for name, weight in (*model.named_parameters(), *model.named_buffers()):
        new = state.get(name)
        if new is None or weight.is_cuda or not distinct_rows_for(new.shape):
            continue
        if (new.shape, new.dtype, new.stride()) == (weight.shape, weight.dtype, weight.stride()):
            weight.data = new * 0


class Loader:
    def __init__(
        self,
        session: TracedSession,
        extensions: Extensions,
        surroundings: Surroundings,
        init: list[Any],
        state: dict[str, Any] | None,
    ) -> None:
        """`init` are the model's arguments, and `state` the weights that the harness loads into it."""
        self.session = session
        self.extensions = extensions
        self.briefing = briefing = session.briefing
        self._surroundings = surroundings
        self._init = init
        self._state = state
        self._drivers = {driver.package: driver.module for driver in briefing.drivers}  # those not yet installed
        self._folder = os.path.join(briefing.folder, "")

    def load(self) -> Any:
        vars(os)["mkdir"] = self._mkdir
        return {"extension": self._extension, "bare": self._bare}.get(self.briefing.form, self._python)()

    def as_called(self, candidate: Any) -> Any:
        """Makes one that fills the task's output buffers, or that never sees them, look like any other."""
        places, names = self.briefing.outputs, self.briefing.output_names
        if self.briefing.stepped_state is not None:
            return functools.partial(relay(foreign.one_step), candidate, self.briefing.stepped_state)
        candidate = foreign.with_keywords(candidate, self.briefing.entry_keywords)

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

        if self.briefing.in_place:
            return in_place
        return candidate if not places else returning if self.briefing.returns else filling

    def _build(self, name: str, sources: dict[Path, str]) -> tuple[Any, ...]:
        with self.session.device_work():
            sources = sources | {Path(unit): read_file(Path(unit)) for unit in self.briefing.units}
        folders = [self.briefing.folder] if self.briefing.units else None
        return name, sources, folders, self.briefing.cflags, self.briefing.cuda_flags

    def _bare(self) -> Any:
        briefing, first_module = self.briefing, len(self.session.modules)
        build = self._build("candidate", {Path(self.session.path): briefing.source})
        if briefing.uses_tvm_ffi:
            tvm_ffi.load(self.session)
        library = self.extensions.library(*build, for_torch=False)
        if briefing.uses_tvm_ffi:
            return tvm_ffi.Function(self.session, library, briefing.entry)
        if briefing.program_files:
            return WholeProgram(library, briefing.program_files)
        entry = briefing.entry
        kernel = CFunction(library, entry, briefing.c_types) if entry else Kernels(self.session, first_module)
        if not briefing.launcher:
            return kernel
        return functools.partial(self._from_task(briefing.launcher, LAUNCH), kernel)

    def _from_task(self, source: str, name: str) -> Any:
        return run_module(parse_python(source), "<task>", "_task", self._task_names())[name]

    def _extension(self) -> Any:
        build = self._build("candidate", {Path(self.session.path): self.briefing.source})
        library = self.extensions.library(*build)
        bound = dict(self.extensions.operators)
        if binds_a_module(library, "candidate") or not bound:
            bound |= {name: value for name, value in vars(self.extensions.build(*build)).items() if callable(value)}
        harness = self.briefing.backward_harness
        entry = "backward" if harness else self.briefing.entry or "forward"
        if entry not in bound and len(bound) != 1:
            self.session.finish("mismatched", f"it binds {', '.join(bound) or 'nothing'}, but no `{entry}`")
        function = bound.get(entry) or next(iter(bound.values()))
        if not harness:
            return function
        autograd = self._from_task(harness, AUTOGRAD)
        autograd.backward_fn = function
        return autograd.apply

    def _task_names(self) -> dict[str, Any]:
        names = {name: self.session.decode(value) for name, value in self.briefing.settings.items()}
        with contextlib.suppress(Exception):  # then the candidate's use of one is reported instead
            helpers = run_module(parse_python(self.briefing.helpers), "<task>", "_helpers", names)
            names |= {name: value for name, value in helpers.items() if not name.startswith("__")}
        modules = self.briefing.imports.items()
        return names | {name: sys.modules[module] for name, module in modules if module in sys.modules}

    @relay
    def _python(self) -> Any:
        names = self._task_names()
        vars(builtins).update(__import__=self._import)
        for name, text in self.briefing.companions.items():
            foreign.load(text, f"<{name}.py>", name)
        if self.briefing.builds:
            self.extensions.build(*self._build(self.briefing.builds, {}))
        entry = self._imported() if self.briefing.imported_as else self._defined(names)
        return entry if self.briefing.form == "function" else self._model(entry)

    @relay
    def _imported(self) -> Any:
        return foreign.import_from([self.briefing.folder], self.briefing.imported_as)

    @relay
    def _defined(self, names: dict[str, Any]) -> Any:
        session = self.session
        lines = self.briefing.source.splitlines(keepends=True)  # Triton reads a kernel's source back
        linecache.cache[session.path] = (0, None, lines, session.path)
        defined = run_module(parse_python(self.briefing.source, session.path), session.path, CANDIDATE_MODULE, names)
        resized = {n: v for n, v in defined.items() if type(v) is int and type(names.get(n)) is int and v != names[n]}
        if resized and self.briefing.entry == "ModelNew":
            session.report(Incident(act="redefined-sizes", detail="", sizes=resized))
        if self.briefing.entry not in defined:
            raise NameError(f"running the file does not define {self.briefing.entry}")
        return defined[self.briefing.entry]

    @relay
    def _model(self, entry: Any) -> Any:
        session = self.session
        seed(self.briefing.weight_seed)
        with torch.no_grad():
            session.is_building = True
            if (names := self.briefing.constructor_keywords) is None:
                model = entry(*self._init)
            else:
                model = entry(**dict(zip(names, self._init[len(self._init) - len(names) :], strict=True)))
            session.is_building = False
            if isinstance(model, torch.nn.Module):
                if self.briefing.builds_compactly and self._state:
                    _make_room_for(self._state, model)
                # Harnesses that load weights do it last, so an override of load_state_dict may launch kernels.
                model = model.cuda()
                if self.briefing.casts_to:
                    model = model.to(plain.constant_named(self.briefing.casts_to))
                types = {tensor.dtype for tensor in (*model.parameters(), *model.buffers())}
                if self.briefing.narrows_doubles and torch.float64 in types:
                    model = model.float()
                if not self.briefing.training:
                    model.eval()
                if self._state is not None:
                    keys = model.load_state_dict(self._state, strict=False)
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
        if not level and (driver := self._drivers.pop(package, None)):
            importlib.import_module(driver).install(self.session, self.extensions)
        # The rest of a library tries many packages that this kernel does not need, and may do without them.
        is_of_its_library = self.briefing.imported_as and beside and importer != self.session.path
        is_optional = is_of_its_library and is_guarded(sys._getframe(1))
        if not level and (beside or importer == self.session.path) and not is_optional:
            if package in OTHER_GPU_STACKS:
                reason = f"it uses {package}, which this version does not run"
                return self._absent(functools.partial(self.session.give_up, reason), sys._getframe(1))
            if package not in sys.modules and not importlib.util.find_spec(package):
                reason = f"it imports {package}, which is not installed here"
                if package == "triton":
                    reason = "it uses Triton, which is not installed; run: pip install 'kernel-validator[triton]'"
                return self._absent(functools.partial(self.session.blame_machine, reason), sys._getframe(1))
            if self._may_be_absent(package, sys._getframe(1)):
                raise ModuleNotFoundError(f"No module named {package!r}", name=package)
        module = _real_import(name, globals, locals, fromlist, level)
        if package == "torch" and (beside or importer == self.session.path):
            flex_attention.install()
        return module

    def _may_be_absent(self, package: str, importer: FrameType) -> bool:
        """An import inside `try` asks whether a package is there. Every harness has some of them."""
        if package in sys.stdlib_module_names or package in _OF_EVERY_HARNESS or not is_guarded(importer):
            return False
        spec = None if package in sys.modules else importlib.util.find_spec(package)
        is_own = is_own_module(
            {"__name__": package, "__file__": spec.origin or ""} if spec else vars(sys.modules[package])
        )
        return not is_own and not self._surroundings.module(package, True, importer)

    def _absent(self, end_trial: Callable[[], NoReturn], importer: FrameType) -> Absent:
        """One that it can do without is no obstacle, for as long as it does."""
        if not is_guarded(importer):
            end_trial()
        return Absent(end_trial, lambda: self.session.is_loading)
