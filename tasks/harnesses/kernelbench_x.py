"""Runs a KernelBench-X task: a function, and a test that calls it on many inputs. The candidate gets the same calls."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device import plain
from validator.tasks import foreign
from validator.tasks.harnesses.base import Base, Comparison

_WRITTEN_OUT = 256  # elements; a larger input is drawn at random
_TINY = 1e-12


class Harness(Base):
    def __init__(
        self,
        sizes: dict[str, int],
        path: str,
        text: str,
        test_text: str,
        helpers: dict[str, str],
        entry: str,
        thresholds: dict[str, float],
    ) -> None:
        for name, source in helpers.items():
            foreign.load(source, f"<{name}.py>", name)
        self._defined = vars(foreign.load(text, path))
        self._function = self._defined[entry]
        self._sizes = sizes
        self._path = path
        self._test_text = test_text
        self._entry = entry
        self._thresholds = thresholds

    def inputs(self) -> list[Any]:
        """The arguments and keywords of each call that returns, but for repeats with other random numbers."""
        calls: dict[object, Any] = {}

        def recording(*args: Any, **kwargs: Any) -> Any:
            given = tree_map_only(torch.Tensor, _copy, [list(args), kwargs])
            result = self._function(*args, **kwargs)
            is_drawn = any(tensor.numel() > _WRITTEN_OUT for tensor in plain.tensors_in(given))
            kinds = tree_map_only(torch.Tensor, lambda x: (x.dtype, x.shape, x.stride()), given)
            calls[repr(kinds) if is_drawn else len(calls)] = given  # the last has the test's outliers
            return result

        names = {key: value for key, value in self._defined.items() if not key.startswith("__")}
        with foreign.unseeded(), contextlib.redirect_stdout(io.StringIO()), torch.enable_grad():
            foreign.load(
                self._test_text, self._path, "task_test", **names | {self._entry: recording}, _sizes=self._sizes
            )
        return list(calls.values())

    def names(self) -> dict[str, Any]:
        function = self._function

        class Model(torch.nn.Module):
            def forward(self, *calls: Any, fn: Callable[..., Any] = function) -> list[Any]:
                return [fn(*args, **kwargs) for args, kwargs in calls]

        return {"Model": Model}

    def compare(self, arguments: Sequence[Any], wanted: Any, got: Any, *, is_own_test: bool) -> Comparison:
        """Its criteria for quantisation. The RMSE is absolute, so it holds only on the task's own inputs."""
        limits = self._thresholds
        for pair in zip(plain.tensors_in(wanted), plain.tensors_in(got), strict=True):
            expected, actual = (tensor.flatten().double() for tensor in pair)
            norms = float(expected.norm()), float(actual.norm())
            cosine = float(expected @ actual) / (norms[0] * norms[1]) if min(norms) > _TINY else max(norms) <= _TINY
            l1 = float((actual - expected).abs().sum() / expected.abs().sum().clamp_min(_TINY))
            rmse = float((actual - expected).square().mean().sqrt())
            is_near = cosine >= limits["cosine_sim"] and l1 <= limits["l1_relative"]
            if not (is_near and (rmse <= limits["rmse"] or not is_own_test)):
                return Comparison(False, f"cosine {cosine:.4g}, relative L1 {l1:.4g} and RMSE {rmse:.4g}, for {limits}")
        return Comparison(True)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """Of its storage too, so that a view keeps its strides."""
    return tensor.detach().clone() if tensor.is_contiguous() else foreign.copy_of_view(tensor)
