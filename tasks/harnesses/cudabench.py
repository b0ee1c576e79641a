"""Runs a CUDABench task: `gen.py` writes the inputs and the answers as files, and `compare.py` judges the outputs."""

from __future__ import annotations

import contextlib
import io
import tempfile
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from validator.device import plain
from validator.tasks import foreign
from validator.tasks.harnesses.base import Base, Comparison

_ANSWERS_KEPT = 4
# By the digest of their inputs. One script makes both, so there is no answer for any other inputs.
_answers: OrderedDict[int, list[torch.Tensor]] = OrderedDict()


def _digest(tensors: Sequence[torch.Tensor]) -> int:
    return zlib.crc32(b"".join(plain.snapshot(tensor).tobytes() for tensor in tensors))


def _shape(size: Any) -> tuple[int, ...]:
    return () if size is None else tuple(size) if isinstance(size, tuple | list) else (size,)


def _uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return low + (high - low) * torch.rand(_shape(size), dtype=torch.float64).numpy()[()]


def _normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + scale * torch.randn(_shape(size), dtype=torch.float64).numpy()[()]


# A trial changes torch's random numbers, so NumPy's are drawn by torch too, and its seed is left alone.
_THROUGH_TORCH = {
    "seed": lambda seed=None: None,
    "rand": lambda *size: _uniform(size=size),
    "randn": lambda *size: _normal(size=size),
    "uniform": _uniform,
    "normal": _normal,
}


class Harness(Base):
    def __init__(
        self,
        sizes: dict[str, int],
        path: str,
        generator: str,
        comparison: str,
        inputs: dict[str, str],
        answers: dict[str, str],
        outputs: list[str],
    ) -> None:
        """`inputs` and `answers`: the type of each file. `outputs`: the candidate's file for each answer."""
        self._generator = generator
        self._comparison = comparison
        self._inputs = inputs
        self._answers = answers
        self._outputs = outputs

    def inputs(self) -> list[Any]:
        with _in_a_new_folder(), foreign.unseeded(), mock.patch.multiple(np.random, **_THROUGH_TORCH):  # type: ignore[call-overload]
            _run(self._generator, "<gen.py>")
            inputs, answers = ([_read(*file) for file in files.items()] for files in (self._inputs, self._answers))
        _answers[_digest(inputs)] = answers
        _answers.move_to_end(_digest(inputs))
        if len(_answers) > _ANSWERS_KEPT:
            _answers.popitem(last=False)
        return inputs

    def answer(self, *arguments: Any) -> Any:
        if any(tensor.is_meta for tensor in arguments):
            return [torch.empty_like(answer, device="meta") for answer in next(reversed(_answers.values()))]
        if (known := _answers.get(_digest(arguments))) is None:
            raise ValueError("gen.py gives an answer only for the inputs that it draws itself")
        return [answer.clone() for answer in known]

    def compare(self, arguments: Sequence[Any], wanted: Any, got: Any, *, is_own_test: bool) -> Comparison:
        with _in_a_new_folder():
            files = [*self._inputs, *self._answers, *self._outputs]
            for name, tensor in zip(files, [*arguments, *wanted, *got], strict=True):
                plain.snapshot(tensor).tofile(name)
            printed = _run(self._comparison, "<compare.py>").strip()
        return Comparison(printed.endswith("T"), f"compare.py prints {printed[-200:]!r}")


@contextlib.contextmanager
def _in_a_new_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("data").mkdir()
        yield


def _run(source: str, name: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        exec(compile(source, name, "exec"), {"__name__": "__main__"})
    return printed.getvalue()


def _read(file: str, dtype: str) -> torch.Tensor:
    return torch.from_numpy(np.fromfile(file, dtype))
