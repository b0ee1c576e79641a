"""Reads every setting that a candidate would share with a reference in its process."""

from __future__ import annotations

import gc
import re
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from validator.guest.tensors import OUR_MODES

Reader = Callable[[], object]

_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_GETTING = {"get", "is", "are"}
_FILLERS = {"set", "use", "enabled", *_GETTING}
# These are never called, since some warn, raise or crash.
_NOT_READ = re.compile(
    "|".join(
        (
            r"cpu|mkldnn|onednn|nnpack|qengine|thread",  # the CPU's back ends
            r"mps|mtia|xpu|xla|ipu|rocm|miopen|overrideable|dtensor",  # other devices
            r"jit|tracer|graph_executor|fusion_group|value_trace",  # TorchScript
            r"warn|print|logg",  # messages
            r"grad_enabled|fill_uninitialized",  # they cost nothing by themselves
            r"autocast|allow_tf32|precision_getter|float32_matmul|dispatch_mode",  # read below, with their arguments
            r"tensor_metadata|dispatch_key|Stream|Device|current_device",  # no settings
        )
    )
)
_PYTHON_DISPATCHER = torch._C.DispatchKey.PythonDispatcher
_backends: Any = torch.backends
_core: Any = torch._C


def _subject(name: str) -> frozenset[str]:
    """The same for a setter and its getter, such as `_set_sdp_use_flash` and `_get_flash_sdp_enabled`."""
    return frozenset(word.lower() for word in _WORD.findall(name)) - _FILLERS


def _answers(getter: Any) -> bool:
    try:
        return bool(getter() == getter())
    except (TypeError, RuntimeError):  # it needs arguments, or a device
        return False


def _getters() -> list[str]:
    """Those of torch's core that have a setter."""
    words = {name: _WORD.findall(name) for name in vars(_core) if not _NOT_READ.search(name)}
    settable = {_subject(name) for name in words if "set" in words[name]}
    paired = (name for name in words if _GETTING.intersection(words[name]) and _subject(name) in settable)
    return [name for name in paired if "set" not in words[name] and _answers(getattr(_core, name))]


def _flags() -> dict[str, Reader]:
    """Those that the back ends keep in Python."""
    found: dict[str, Reader] = {}
    for path, module in list(sys.modules.items()):
        if path.startswith("torch.backends.") and not _NOT_READ.search(path):
            for name, value in vars(getattr(module, "m", module)).items():  # some stand in front of their module
                if isinstance(value, bool) and not name.isupper():
                    found[f"{path}.{name}"] = partial(getattr, module, name)
    return found


def _hooks() -> dict[str, Reader]:
    tables = {name: value for name, value in vars(torch.nn.modules.module).items() if name.endswith("_hooks")}
    return {
        f"the {name.removeprefix('_global_').replace('_', ' ')} of every module": partial(len, table)
        for name, table in tables.items()
        if isinstance(table, dict)
    }


def _foreign(modes: list[Any]) -> int:
    """Ours come and go as a trial ends. The default device is a mode too, and a harmless one."""
    return sum(not isinstance(mode, (DeviceContext, *OUR_MODES)) for mode in modes)


# What has no pair of plain functions in torch's core.
_OTHERS: dict[str, Reader] = {
    "TF32 in matmul": lambda: _backends.cuda.matmul.fp32_precision,
    "TF32 in cuDNN": lambda: (_backends.cudnn.conv.fp32_precision, _backends.cudnn.rnn.fp32_precision),
    "autocast": lambda: torch.is_autocast_enabled("cuda"),
    "the stack of function modes": lambda: _foreign(_get_current_function_mode_stack()),
    "the stack of dispatch modes": lambda: _foreign(_get_current_dispatch_mode_stack()),
    "the Python dispatcher": lambda: _core._dispatch_tls_is_dispatch_key_included(_PYTHON_DISPATCHER),
    "the kernels of operators": lambda: frozenset(torch.library._impls),
    "the hooks on saved tensors": lambda: _core._autograd._top_saved_tensors_default_hooks(True) is not None,
    "torch's profiler": _core._autograd._profiler_enabled,
    "the cuFFT plan cache": lambda: _backends.cuda.cufft_plan_cache.max_size,
    "Python's profiler": sys.getprofile,
    "Python's tracing of allocations": tracemalloc.is_tracing,
    "the garbage collector's threshold": lambda: gc.get_threshold()[0],
}
# Found once, in the process from which every guest is forked.
_GETTERS = _getters()
_IN_PYTHON = _flags() | _hooks() | _OTHERS
# Only a CUDA build has these, so they are stand-ins.
_OF_CUDA = ("get_sync_debug_mode", "get_per_process_memory_fraction")
_OF_CUBLAS = ("_cuda_getCublasWorkspaceSize", "_cuda_getCublasLtWorkspaceSize")


def readers() -> dict[str, Reader]:
    """They are bound now: after our stand-ins are in place, and before the candidate can replace one."""
    core = {f"torch._C.{name}()": getattr(_core, name) for name in dict.fromkeys((*_GETTERS, *_OF_CUBLAS))}
    return core | {f"torch.cuda.{name}()": getattr(torch.cuda, name) for name in _OF_CUDA} | _IN_PYTHON
