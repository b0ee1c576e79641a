"""Learns a project's CUDA extensions and requirements by running its `setup.py`, confined. Nothing is built."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils import cpp_extension

from validator.frontends.cuda.toolchain import find_nvcc
from validator.model.package import Extension
from validator.sandbox.source import parse_python
from validator.sandbox.usercode import describe_error, run_module

# What only a real build uses. They are often absent, since pip installs them for the build alone.
_BUILD_TOOLS = ("wheel", "wheel.bdist_wheel", "ninja", "setuptools_scm", "psutil")


class _Done(BaseException):
    pass


def survey(script: str) -> dict[str, Any]:
    found: list[Extension] = []

    def declare(name: str, sources: list[Any], *args: object, **options: Any) -> Any:
        given = options.get("extra_compile_args") or []
        flags = given if isinstance(given, dict) else {"cxx": given, "nvcc": given}
        macros = [f"-D{key}" + f"={value}" * (value is not None) for key, value in options.get("define_macros") or ()]
        extension = Extension(
            name=name,
            sources=list(map(str, sources)),
            include=list(map(str, options.get("include_dirs") or ())),
            flags=[*flags.get("nvcc", ()), *macros],
            cxx_flags=[*flags.get("cxx", ()), *macros],
        )
        found.append(extension)
        return mock.MagicMock()

    for name in _BUILD_TOOLS:
        if isinstance(sys.modules.get(name.partition(".")[0]), mock.Mock) or not _is_installed(name):
            sys.modules[name] = mock.MagicMock(bdist_wheel=object)
    cuda_home = str(find_nvcc().parents[1])
    os.environ["CUDA_HOME"] = cuda_home
    vars(cpp_extension).update(CUDAExtension=declare, CUDA_HOME=cuda_home)
    vars(torch.version).update(cuda="13.0")
    vars(torch.cuda).update(is_available=lambda: True, device_count=lambda: 1, get_device_capability=lambda *_: (8, 0))
    vars(importlib.import_module("setuptools"))["setup"] = setup = mock.Mock(side_effect=_Done)
    os.chdir(folder := Path(script).parent)
    sys.path.insert(0, str(folder))
    sys.argv = ["setup.py", "build_ext"]
    try:
        run_module(parse_python(Path(script).read_text(encoding="utf-8-sig"), script), script, "__main__", {})
    except _Done:
        pass
    except BaseException as error:
        if not found:  # else it has failed at something later, such as its README
            return {"error": describe_error(error, script)[0]}
    given = setup.call_args.kwargs if setup.call_args else {}
    return {
        "extensions": [extension.model_dump() for extension in found],
        "requires": list(map(str, given.get("install_requires") or ())),
        "extras": {name: list(map(str, lines)) for name, lines in dict(given.get("extras_require") or {}).items()},
    }


def _is_installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:
        return False
