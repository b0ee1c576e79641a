"""Runs a LeetGPU challenge."""

from __future__ import annotations

from typing import Any

import torch

from validator.tasks import foreign
from validator.tasks.harnesses.base import Base


class _ChallengeBase:
    def __init__(self, device: str = "cuda") -> None:
        self.device = device


def _out(shape: Any, dtype: str = "float32") -> torch.Tensor:
    return torch.empty(shape, dtype=getattr(torch, dtype))


_CORE = {  # what a challenge imports from the site's own package
    "ChallengeBase": _ChallengeBase,
    "OutTensor": _out,
    "FullTensor": lambda shape, value=0.0, dtype="float32": _out(shape, dtype).fill_(value),
    "RandTensor": lambda shape, low=0.0, high=1.0, dtype="float32": _out(shape, dtype).uniform_(low, high),
    "RandnTensor": lambda shape, mean=0.0, std=1.0, dtype="float32": _out(shape, dtype).normal_(mean, std),
    "RandIntTensor": lambda shape, low, high, dtype="int32": _out(shape, dtype).random_(low, high),
}


class Harness(Base):
    def __init__(self, sizes: dict[str, int], path: str, text: str, arguments: list[str], outputs: list[int]) -> None:
        foreign.load("", "<LeetGPU>", "core.challenge_base", **_CORE)
        self._challenge = foreign.load(text, path, _sizes=sizes).Challenge()
        self._arguments = arguments
        self._outputs = outputs

    def inputs(self) -> list[Any]:
        with foreign.unseeded():
            case = self._challenge.generate_performance_test()
        return [case[name] for name in self._arguments]

    def answer(self, *arguments: Any) -> Any:
        self._challenge.reference_impl(**dict(zip(self._arguments, arguments, strict=True)))
        return [arguments[place] for place in self._outputs]
