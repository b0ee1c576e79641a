"""Answers what a reference and its imports ask about the GPU, in a process that has none and runs no kernel."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch

from validator.model.errors import Limitation
from validator.ptxsim.gpus import DEFAULT_GPU

_NAME = f"NVIDIA {DEFAULT_GPU.name}"
_MAJOR, _MINOR = divmod(DEFAULT_GPU.arch, 10)


def _returning(value: object) -> Any:
    return lambda *args, **kwargs: value


def _refuse_a_launch(*args: object, **kwargs: object) -> NoReturn:
    raise Limitation("the reference launches a kernel itself; name one in plain PyTorch")


def for_torch() -> None:
    memory = DEFAULT_GPU.memory_gigabytes << 30
    properties = SimpleNamespace(
        name=_NAME, major=_MAJOR, minor=_MINOR, total_memory=memory, multi_processor_count=DEFAULT_GPU.multiprocessors
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": _NAME,
        "get_device_capability": (_MAJOR, _MINOR),
        "get_device_properties": properties,
        "mem_get_info": (memory, memory),
        "device": contextlib.nullcontext(),
        **dict.fromkeys(("synchronize", "empty_cache", "set_device", "manual_seed", "manual_seed_all")),
    }
    vars(torch.cuda).update({name: _returning(value) for name, value in answers.items()})


@functools.cache
def _for_triton() -> None:
    with contextlib.suppress(ModuleNotFoundError):
        target = importlib.import_module("triton.backends.compiler").GPUTarget("cuda", DEFAULT_GPU.arch, 32)
        limits = {"multiprocessor_count": DEFAULT_GPU.multiprocessors, "max_shared_mem": DEFAULT_GPU.shared_bytes}
        driver = SimpleNamespace(
            get_current_target=_returning(target),
            get_current_device=_returning(0),
            get_active_torch_device=_returning(torch.device("cuda", 0)),
            get_current_stream=_refuse_a_launch,
            get_benchmarker=_returning(_refuse_a_launch),
            utils=SimpleNamespace(get_device_properties=_returning(limits)),
        )
        importlib.import_module("triton.runtime").driver.set_active(driver)


def for_a_library(extensions: Iterable[str]) -> None:
    """Each of the project's extensions becomes an empty stand-in."""
    for_torch()
    _for_triton()
    for extension in extensions:
        sys.modules.setdefault(extension, mock.MagicMock(name=extension))
