"""`load`, `load_inline`, and the extensions that a project declares."""

from __future__ import annotations

import ctypes
import inspect
import os
import re
import sys
import types
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from validator.guest import real_extensions
from validator.guest.blame import relay
from validator.guest.bridge import Bridge
from validator.guest.imports import provide
from validator.guest.session import Session
from validator.guest.surroundings import Answers
from validator.guest.tensors import CudaTensors
from validator.model.package import Extension
from validator.sandbox.build_request import SCRATCH, gather, read_file
from validator.sandbox.syscalls import memory_file

_LOADERS = ("load", "load_inline")
_MISSING_SYMBOL = re.compile(r"undefined symbol: (\S+)")


def _listed(value: str | Sequence[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def _checked_like(real: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """Accepts exactly the calls that torch's own function does."""
    return relay(lambda *args, **kwargs: ours(**inspect.signature(real).bind(*args, **kwargs).arguments))


def binds_a_module(library: ctypes.CDLL, name: str) -> bool:
    has_real_headers = hasattr(library, "kv_real_headers")
    return hasattr(library, f"PyInit_{name}" if has_real_headers else "kv_module_init")


class Extensions:
    def __init__(
        self, session: Session, tensors: CudaTensors, surroundings: Answers, folder: Path, scratch: Path
    ) -> None:
        """Relative paths may start from `folder`. Sources in `scratch` are no files of the user's."""
        self.session = session
        self.folder = folder
        session.coverage.runtime = self._runtime = ctypes.CDLL(session.briefing.runtime)
        self.bridge = Bridge(session, tensors, surroundings, self._runtime)
        self.surroundings = surroundings
        self._custom = tensors.custom
        self.operators = tensors.custom.defined_in_cpp
        self.scratch = scratch
        replaced = {name: _checked_like(getattr(cpp_extension, name), getattr(self, name)) for name in _LOADERS}
        vars(cpp_extension).update(replaced, CUDA_HOME=session.briefing.cuda_home)
        for extension in session.briefing.extensions:
            provide(extension.name, partial(self._declared, extension))
        self._real_load_library = torch.ops.load_library
        vars(torch.ops)["load_library"] = self._load_library

    def _declared(self, extension: Extension) -> types.ModuleType:
        """One that only registers operators has no functions of its own."""
        with self.session.device_work():
            texts = {Path(source): read_file(Path(source)) for source in extension.sources}
        name = extension.name.rpartition(".")[2]
        library = self.library(name, texts, extension.include, extension.cxx_flags, extension.flags)
        module = types.ModuleType(extension.name)
        if binds_a_module(library, name):
            self._initialise(library, name, module)
        return module

    def _initialise(self, library: ctypes.CDLL, name: str, module: types.ModuleType) -> None:
        if hasattr(library, "kv_module_init"):
            self.bridge.initialise(library, module)
        else:
            real_extensions.initialise(library._name, name, module)

    @relay
    def _load_library(self, path: str) -> None:
        """A file that was built from a declared extension is built again, from its sources."""
        for extension in self.session.briefing.extensions:
            if Path(path).name.partition(".")[0].removeprefix("lib") == extension.name.rpartition(".")[2]:
                self._declared(extension)
                return
        self._real_load_library(path)

    def raise_if_launch_failed(self) -> None:
        """A launch error that nobody collects is raised by the harness's next torch operator."""
        if self._runtime.kv_launch_failed():
            self.session.account.uncollected_error = True
            raise RuntimeError("CUDA error: a launch failed")

    def load_inline(
        self,
        name: str,
        cpp_sources: str | list[str],
        cuda_sources: str | list[str] | None = None,
        functions: str | list[str] | dict[str, str] | None = None,
        extra_cflags: list[str] | None = None,
        extra_cuda_cflags: list[str] | None = None,
        extra_include_paths: list[str] | None = None,
        no_implicit_headers: bool = False,
        is_python_module: bool = True,
        **ignored: object,
    ) -> Any:
        cpp, cuda = _listed(cpp_sources), _listed(cuda_sources)
        if not no_implicit_headers:
            cpp.insert(0, "#include <torch/extension.h>")
            cuda[:0] = (
                ["#include <torch/types.h>\n#include <cuda.h>\n#include <cuda_runtime.h>"] if cuda_sources else []
            )
        if functions is not None:
            bound = [functions] if isinstance(functions, str) else list(functions)
            definitions = [f'm.def("{function}", torch::wrap_pybind_function({function}));' for function in bound]
            cpp += ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {", *definitions, "}"]
        sources = {self.scratch / "inline" / "main.cpp": "\n".join(cpp)}
        if cuda_sources:
            sources[self.scratch / "inline" / "cuda.cu"] = "\n".join(cuda)
        return self.build(name, sources, extra_include_paths, extra_cflags, extra_cuda_cflags, is_python_module)

    def load(
        self,
        name: str,
        sources: str | list[str],
        extra_cflags: list[str] | None = None,
        extra_cuda_cflags: list[str] | None = None,
        extra_include_paths: list[str] | None = None,
        is_python_module: bool = True,
        **ignored: object,
    ) -> Any:
        paths = [self._resolved(source) for source in _listed(sources)]
        for path in paths:
            if not path.is_file():
                self.session.blame_machine(f"it loads {path.name}, which is not beside it")
        with self.session.device_work():
            texts = {path: read_file(path) for path in paths}
        return self.build(name, texts, extra_include_paths, extra_cflags, extra_cuda_cflags, is_python_module)

    def _resolved(self, path: str) -> Path:
        """A relative path is a file that the candidate wrote itself, or one that lies beside it."""
        return Path(os.path.abspath(path if os.path.exists(path) else self.folder / path))

    def build(
        self,
        name: str,
        sources: dict[Path, str],
        include_paths: list[str] | None,
        cflags: list[str] | None,
        cuda_flags: list[str] | None,
        is_python_module: bool = True,
    ) -> Any:
        library = self.library(name, sources, include_paths, cflags, cuda_flags)
        module = sys.modules[name] = types.ModuleType(name)
        if is_python_module:
            if not binds_a_module(library, name):
                raise ImportError(f"dynamic module does not define module export function (PyInit_{name})")
            self._initialise(library, name, module)
        return module

    def library(
        self,
        name: str,
        sources: dict[Path, str],
        include_paths: list[str] | None,
        cflags: list[str] | None,
        cuda_flags: list[str] | None,
        *,
        for_torch: bool = True,
    ) -> ctypes.CDLL:
        session, cflags, cuda_flags = self.session, _listed(cflags), _listed(cuda_flags)
        named = [*_listed(include_paths), *(flag[2:].strip() for flag in cflags + cuda_flags if flag.startswith("-I"))]
        # The build supplies torch's and CUDA's headers itself.
        folders = [
            self._resolved(path) for path in named if not re.search(r"/(torch|cuda[^/]*|cu13)/include", str(path))
        ]
        with session.device_work():
            request, origins = gather(name, sources, folders, cflags, cuda_flags)
        request.for_torch = for_torch
        origins = {name: origin.replace(str(self.scratch), SCRATCH, 1) for name, origin in origins.items()}
        result, built = session.build(request, origins)
        if result.status != "built":
            raise RuntimeError(f"Error building extension '{name}': {result.message}")
        libraries = session.coverage.libraries
        if result.library not in libraries:
            image = memory_file("extension")  # the cache holds other candidates' builds, so it is out of sight
            with open(image, "wb", closefd=False) as file:
                file.write(built[0].data)
            session.build_flags = " ".join(cuda_flags)
            session.has_per_thread_streams |= "per-thread" in session.build_flags
            with self._custom.registering_natively():
                libraries[result.library] = self._open(f"/proc/self/fd/{image}")
            self.bridge.register_operators()
        return libraries[result.library]

    def _open(self, path: str) -> ctypes.CDLL:
        try:
            # Deep binding picks the stand-in runtime even where a CUDA build of torch has loaded the real one.
            library = ctypes.CDLL(path, os.RTLD_LOCAL | os.RTLD_DEEPBIND)
        except OSError as error:
            symbol = _MISSING_SYMBOL.search(str(error))
            if not symbol:
                self.session.blame_machine(f"its library does not load here ({error})")
            raise ImportError(f"a function is declared but never defined: {symbol[1]}") from None
        return library
