"""The rules that a task states for its candidates, beside giving the right answer."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

KERNEL, DETERMINISTIC = "kernel", "deterministic"  # what `--require` may ask for
PRECISIONS = {"fp16": "float16", "bf16": "bfloat16", "fp32": ""}  # as KernelBench names them
TRANSPOSED_PRODUCT = "linear"  # stands in a trace for a product with a transposed matrix

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "_addmm_activation")
_ATTENTION = ("_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_attention_math")
# What a function is made of, where that is no operator of its own name. Any of them spells the same computation.
_OPERATORS = {
    "matmul": _PRODUCTS,
    "mm": ("mm", "addmm", "_addmm_activation"),
    "bmm": ("bmm", "baddbmm"),
    "argsort": ("sort",),
    "msort": ("sort",),
    "softmax": ("_softmax", "_safe_softmax"),
    "log_softmax": ("_log_softmax",),
    "layer_norm": ("native_layer_norm",),
    "group_norm": ("native_group_norm",),
    "batch_norm": ("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training"),
    "scaled_dot_product_attention": _ATTENTION,
    "_scaled_mm": ("_scaled_mm_v2",),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), ("convolution", "_convolution")),
}
_FUNCTION = re.compile(r"(?:torch\.(?:\w+\.)*|F\.|Tensor\.|at::|aten::|\.)?(\w+)\(?")
_IMPORT = re.compile(r"(?:import |from |@)?([A-Za-z_][\w.]*)")
_OF_TORCH = re.compile(r"(torch|F|Tensor|at|aten)\b|\.")


@dataclass(frozen=True)
class Forbidden:
    """One entry of a task's list, such as `torch.topk`, `import triton` or `cub::DeviceRadixSort`."""

    text: str

    @property
    def function(self) -> str:
        """The name of torch's function or method that it may mean."""
        found = None if "distributed" in self.text else _FUNCTION.fullmatch(self.text)
        return found[1] if found else ""

    @property
    def operators(self) -> tuple[str, ...]:
        return (self.function, *_OPERATORS.get(self.function, ())) if self.function else ()

    @property
    def module(self) -> str:
        """The package, or the name in one, that it may mean."""
        found = None if _OF_TORCH.match(self.text) else _IMPORT.fullmatch(self.text)
        return found[1] if found else ""

    @property
    def kernel_words(self) -> list[str]:
        """For a C++ library's algorithm: what the name of a kernel that it launches holds."""
        return self.text.lower().split("::") if "::" in self.text and not self.function else []


def forbidden(entries: Iterable[str]) -> list[Forbidden]:
    return [Forbidden(text) for entry in entries if (text := entry.strip())]
