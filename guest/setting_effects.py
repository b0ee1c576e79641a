"""Says what a changed setting does to a reference that runs on a GPU. One that is not known here slows any."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.nn.attention import SDPBackend

from validator.model.incidents import Family

_FEW_PLANS = 8  # a cuFFT cache with fewer makes its plans again in each call
_EAGER_COLLECTION = 100  # allocations; Python's own threshold is 700 or more
_FUSED_ATTENTION: dict[Family, int] = {
    "flash attention": SDPBackend.FLASH_ATTENTION.value,
    "memory-efficient attention": SDPBackend.EFFICIENT_ATTENTION.value,
}


class Effect(NamedTuple):
    name: str  # for people
    slows_all: bool = False
    slows: tuple[Family, ...] = ()


Rule = Callable[[Any, Any], Effect | None]  # from the old value and the new; None where nothing needs saying


def _harmless(name: str) -> Rule:
    return lambda old, new: Effect(name)


def _slowing(name: str) -> Rule:
    return lambda old, new: Effect(name, slows_all=True)


def _of(family: Family, name: str, slower: Callable[[Any, Any], object] = lambda old, new: not new) -> Rule:
    return lambda old, new: Effect(name, slows=(family,) if slower(old, new) else ())


def _attention_order(old: list[int], new: list[int]) -> Effect:
    ahead = new[: new.index(SDPBackend.MATH.value)] if SDPBackend.MATH.value in new else new
    behind = tuple(family for family, number in _FUSED_ATTENTION.items() if number not in ahead)
    return Effect("the order of the attention back ends", slows=behind)


def _kernels(old: frozenset[str], new: frozenset[str]) -> Effect | None:
    """A candidate may register operators of its own, and parts of torch register kernels for other devices."""
    replaced = sorted(key for key in new - old if key.startswith("aten/") and key.endswith("CUDA"))
    return Effect(f"the kernel of {replaced[0]}", slows_all=True) if replaced else None


def _allocator(old: str, new: str) -> Effect:
    """Expandable segments only lessen fragmentation."""
    return Effect("the allocator's settings", slows_all=not re.fullmatch(r"(expandable_segments:\w+)?", new))


def _collection(old: int, new: int) -> Effect | None:
    return Effect("the garbage collector's threshold", slows_all=True) if 0 < new < _EAGER_COLLECTION else None


# By a pattern in the setting's name. The first that matches holds.
_RULES: dict[str, Rule] = {
    "TF32 in matmul": _harmless("TF32 in matmul"),
    "TF32 in cuDNN": _harmless("TF32 in cuDNN"),
    "cudnn_benchmark": _harmless("cuDNN autotuning"),
    "cudnn_depthwise": _harmless("the kernel for depthwise convolutions"),
    "_reduction|_accumulation": _harmless("the precision of sums in half-precision products"),
    "blas_preferred": _harmless("the preferred BLAS library"),
    "(math|cudnn|fa3)_sdp": _harmless("an attention back end that the usual one does not need"),
    "flash_sdp": _of("flash attention", "flash attention"),
    "mem_efficient_sdp": _of("memory-efficient attention", "memory-efficient attention"),
    "sdp_priority": _attention_order,
    "mha.*fastpath": _of("multi-head attention", "the fast path of multi-head attention"),
    "opt_einsum": _of("einsum", "opt_einsum"),
    "cudnn_deterministic": _of("convolution", "deterministic cuDNN", lambda old, new: new),
    "sm_carveout": _of("product", "the SM carve-out", lambda old, new: new),
    "Cublas.*Workspace": _of("product", "the workspace of cuBLAS", lambda old, new: new < old),
    "linalg_preferred": _of("linalg", "the preferred linalg library", lambda old, new: new.name == "Magma"),
    "cuFFT": _of("fft", "the cuFFT plan cache", lambda old, new: new < _FEW_PLANS),
    "kernels of operators": _kernels,
    "AllocatorSettings": _allocator,
    "garbage collector": _collection,
    "default_dtype": _slowing("the default dtype"),
    "cudnn_enabled": _slowing("torch.backends.cudnn.enabled"),
    "deterministic_algorithms": _slowing("deterministic algorithms"),
    "anomaly": _slowing("anomaly detection"),
}


def effect(setting: str, old: object, new: object) -> Effect | None:
    rule = next((rule for pattern, rule in _RULES.items() if re.search(pattern, setting)), _slowing(setting))
    return rule(old, new)
