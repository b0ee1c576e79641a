"""Calls a candidate that is a whole program: its inputs and outputs are files."""

from __future__ import annotations

import contextlib
import ctypes
import tempfile
from pathlib import Path

import torch

from validator.device import plain
from validator.model.briefing import ProgramFiles


class WholeProgram:
    def __init__(self, library: ctypes.CDLL, files: ProgramFiles) -> None:
        if not hasattr(library, "main"):
            raise ImportError("it has no main()")
        # The interpreter's lock stays held, since the stand-in runtime calls back into Python.
        self._main = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p)(("main", library))
        self._files = files

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("data").mkdir()
            for name, tensor in zip(self._files.inputs, inputs, strict=True):
                Path(name).write_bytes(tensor.cpu().contiguous().view(torch.uint8).numpy().tobytes())
            if status := self._main(1, (ctypes.c_char_p * 2)(b"./kernel", None)):
                raise RuntimeError(f"its main() returns {status}")
            return [_read(Path(name), dtype) for name, dtype in self._files.outputs.items()]


def _read(file: Path, dtype: str) -> torch.Tensor:
    if not file.is_file() or not file.stat().st_size:
        raise RuntimeError(f"it does not write {file}")
    return torch.frombuffer(bytearray(file.read_bytes()), dtype=plain.constant_named(dtype)).cuda()
