"""Gives the process of a test suite the simulated GPU, once it has imported torch."""

from __future__ import annotations

import functools
import importlib
import os
import random
import re
import sys
import time
import traceback
import types
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from validator.frontends.cuda.toolchain import toolchain
from validator.frontends.registry import front_end_for
from validator.guest import flex_attention, torch_cuda
from validator.guest.blame import OTHER_GPU_STACKS, is_our_gap
from validator.guest.extensions import Extensions
from validator.guest.imports import after_import, provide
from validator.guest.tensors import CudaTensors
from validator.model.briefing import Setup
from validator.suite import random_state
from validator.suite.ledger import CannotRun, ledger
from validator.suite.session import LiveSession

_NO_FILE_LIES_HERE = Path("/nonexistent/kernel-validator")  # where inline sources are taken to lie
_MADE_UP_MILLISECONDS = 1.0
_NEEDS_CUDA_LIBRARIES = re.compile(r"lib(cuda|c10_cuda|torch_cuda|cublas|cudnn|nv)\w*\.so")


class _TrueAnswers:
    """A test suite is told the truth about its surroundings, but for how long a GPU takes."""

    def variable(self, name: str) -> bool:
        return True  # so C++ looks for itself

    def file(self, path: str) -> int:
        return 0

    def clock(self) -> float:
        return time.time()

    def elapsed_milliseconds(self) -> float:
        ledger().test.reads_times = True
        return _MADE_UP_MILLISECONDS


@functools.cache
def install() -> Extensions:
    book, tools = ledger(), toolchain()
    setup = Setup(
        extensions=book.settings.extensions,
        tuning=book.settings.seed,
        gpu=book.settings.arch,
        runtime=str(tools.runtime),
        cuda_home=str(tools.nvcc.parents[1]),
    )
    session = LiveSession(setup, book)
    tensors = CudaTensors(session)
    tensors.install()
    torch_cuda.install(session, _TrueAnswers())
    random_state.install(session.machine.random)
    extensions = Extensions(session, tensors, _TrueAnswers(), Path.cwd(), _NO_FILE_LIES_HERE)
    after_import(flex_attention.MODULE, flex_attention.install)
    provide("cupy", _cupy)
    book.is_our_gap = _is_our_gap
    book.at_each_test.append(_seed)
    _seed()
    sys.excepthook = functools.partial(_at_an_uncaught_exception, sys.excepthook)
    tensors.intercept_this_thread()
    return extensions


def install_driver(language: str) -> None:
    extensions = install()
    importlib.import_module(front_end_for(language).driver).install(extensions.session, extensions)


def _cupy() -> types.ModuleType:
    install_driver("cupy")
    return sys.modules["cupy"]


def _seed() -> None:
    """By the test's name, so that a test draws the same numbers alone, in a suite and in any worker."""
    seed = zlib.crc32(os.fsencode(f"{ledger().settings.seed} {ledger().test.name}"))
    torch.default_generator.manual_seed(seed)
    torch.cuda.manual_seed(seed + 1)
    if not ledger().is_under_pytest or "pytest_randomly" not in sys.modules:
        random.seed(seed)
        np.random.seed(seed)


def _is_our_gap(error: BaseException) -> bool:
    if isinstance(error, ImportError | OSError) and _NEEDS_CUDA_LIBRARIES.search(str(error)):
        return True
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(name.partition(".")[0] in OTHER_GPU_STACKS for name in modules) or is_our_gap(error)


def _at_an_uncaught_exception(usual: Any, kind: type[BaseException], error: BaseException, trace: Any) -> None:
    book = ledger()
    book.is_under_pytest = False  # so the gap is one of the whole command
    gap = book.test.gap
    if gap is None and _is_our_gap(error):
        gap = CannotRun("unsupported", f"it uses something that only a real GPU has ({error!r:.200})")
    if gap is None:
        usual(kind, error, trace)
        return
    book.test.gap = None
    book.note_gap(gap)
    print(f"Not run on the simulated GPU: {gap.reason}", file=sys.stderr)
