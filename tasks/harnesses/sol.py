"""Draws the inputs of a SOL-ExecBench or FlashInfer-Bench workload, and runs its definition."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from validator.model.errors import Limitation
from validator.tasks import foreign
from validator.tasks.harnesses.base import Base

_INTEGER_RANGE = 1024
_DRAWS: dict[str, Callable[[list[int]], torch.Tensor]] = {  # SOL-ExecBench picks a distribution by the input's name
    r"(.*norm\d*_)weight": torch.ones,
    r"(.*norm\d*_)bias": torch.zeros,
    r"(x|text|aspect_ratio|drop|attention)_mask": lambda shape: torch.randint(0, 2, shape),
    r"(rope_)?cos(_cached)?": lambda shape: torch.randn(shape).cos(),
    r"(rope_)?sin(_cached)?": lambda shape: torch.randn(shape).sin(),
    r"(.*_)?(rstd|std|variance|var)\d*": lambda shape: torch.randn(shape).abs() + 0.1,
    r"A_cumsum": lambda shape: (torch.rand(shape) * -0.1).cumsum(-1),
    r"A_log": lambda shape: torch.rand(shape).mul(4).add(1).neg(),
    r"A": lambda shape: torch.rand(shape).mul(0.999).add(0.001).neg(),
    r"g": lambda shape: torch.rand(shape) * -5,
    r"(attn|attention|routing)_weights|probs": lambda shape: torch.randn(shape).softmax(-1),
}
_BINARY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")  # in a mask's description
_MATRIX = re.compile(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")


class Harness(Base):
    def __init__(self, sizes: dict[str, int], path: str, definition: dict[str, Any]) -> None:
        self.definition = definition
        self.axes = dict(sizes)
        self.path = Path(path)
        for name, axis in self.definition["axes"].items():
            if axis["type"] == "expr":
                self.axes[name] = eval(axis["expression"], {}, self.axes)
        self.module = foreign.load(self.definition["reference"], "<definition>")

    def _shape(self, tensor: dict[str, Any]) -> list[int]:
        return [self.axes[side] if side in self.axes else int(side) for side in tensor["shape"] or []]

    def inputs(self) -> list[Any]:
        """The inputs, and then a buffer for each output."""
        given, entry = self.definition["given"], self.definition["custom_inputs_entrypoint"]
        scalars = {name: source["value"] for name, source in given.items() if source.get("type") == "scalar"}
        scalars |= {name: self.axes[source["axis"]] for name, source in given.items() if source.get("type") == "axis"}
        with foreign.unseeded():
            custom = getattr(self.module, entry)(self.axes | scalars, torch.get_default_device()) if entry else {}
        stored = {name: self._stored(source) for name, source in given.items() if source.get("type") == "safetensors"}
        known = custom | scalars | stored
        inputs = [known[n] if n in known else self._drawn(n, x) for n, x in self.definition["inputs"].items()]
        allocate: Any = torch.zeros if self.definition["zeroed"] else torch.empty
        outputs = self.definition["outputs"].values()
        return inputs + [allocate(self._shape(y), dtype=getattr(torch, y["dtype"])) for y in outputs]

    def answer(self, *arguments: Any) -> list[torch.Tensor]:
        count = len(self.definition["inputs"])
        results = self.module.run(*arguments[:count])
        ordered = [results[name] for name in self.definition["outputs"]] if isinstance(results, dict) else results
        return foreign.written(arguments[count:], ordered)

    def _drawn(self, name: str, tensor: dict[str, Any]) -> Any:
        shape, dtype = self._shape(tensor), getattr(torch, tensor["dtype"])
        if not dtype.is_floating_point:
            limit = 1 if dtype == torch.bool else min(_INTEGER_RANGE, torch.iinfo(dtype).max + 1)
            drawn = torch.randint(
                *((0, 2) if dtype == torch.bool else (-limit, limit)), shape, device="cpu" if not shape else None
            )
        elif dtype.itemsize == 1:
            drawn = torch.randn(shape).clamp(-2, 2)
        elif tensor["shape"] is None:
            drawn = torch.randn((), device="cpu")
        else:
            drawn = self._by_name(name, (tensor["description"] or "").lower(), shape, dtype)
        return drawn.to(dtype).item() if tensor["shape"] is None else drawn.to(dtype)

    def _by_name(self, name: str, description: str, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
        if not self.definition["zeroed"] and name != "probs":  # FlashInfer-Bench draws everything else alike
            return torch.randn(shape)
        is_causal = name in ("attention_mask", "causal_mask") or (
            "attention mask" in description and "causal" in description
        )
        if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
            return torch.full(shape, torch.finfo(dtype).min).triu(1)
        if name.endswith("_mask") and any(words in description for words in _BINARY):
            return torch.randint(0, 2, shape)
        if draw := next((draw for pattern, draw in _DRAWS.items() if re.fullmatch(pattern, name)), None):
            return draw(shape)
        if "softmax" in description and "output" in description:
            return torch.randn(shape).softmax(-1)
        return torch.randn(shape) / (math.sqrt(shape[-1]) if len(shape) > 1 and _MATRIX.fullmatch(name) else 1)

    def _stored(self, source: dict[str, Any]) -> torch.Tensor:
        parts = Path(source["path"]).parts
        places = (folder.joinpath(*parts[n:]) for folder in self.path.parents[:3] for n in range(len(parts)))
        file = next((place for place in places if place.is_file()), None)
        if file is None:
            raise Limitation(f"its workload's input {source['path']} is not in the task's folder")
        try:
            from safetensors.torch import load
        except ImportError:
            raise Limitation("its workload has stored inputs; run: pip install safetensors") from None
        stored: torch.Tensor = load(file.read_bytes())[source["tensor_key"]]
        return stored
