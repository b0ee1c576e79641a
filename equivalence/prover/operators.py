"""Runs ATen operators on terms: a few primitives, torch's own decompositions, and else an uninterpreted function."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

from validator.device import operators
from validator.device.operators import by_name
from validator.device.plain import tensors_in
from validator.equivalence.prover import windows
from validator.equivalence.prover.elementwise import Elementwise
from validator.equivalence.prover.integers import Integers
from validator.equivalence.prover.reals import INTEGER, REAL
from validator.equivalence.prover.tensors import HostRead, Symbolic, sort_of, terms_of
from validator.ptxsim.symbolic.tape import Ids, Undecidable

_MOVES = re.compile(
    r"clone|cat|stack|index|index_select|gather|embedding|flip|roll|repeat|tril|triu|diag_embed|_unsafe_view|im2col"
    r"|(reflection|replication)_pad\dd|constant_pad_nd|pixel_(un)?shuffle|channel_shuffle|upsample_nearest\dd"
    r"|(slice|select)_scatter|unsafe_split.*|split_with_sizes_copy"
)
_ONLY_SHAPES = re.compile(r"(empty|zeros|ones|full)_like|new_(empty|empty_strided|zeros|ones|full)")
_POOL = re.compile(r"_?(?:adaptive_)?(?:avg|max)_pool(\d)d(?:_with_indices)?")
_PRODUCTS = {"addmm": "mm", "baddbmm": "bmm", "addmv": "mv"}
HEAVY = ("convolution", "mm", "bmm", "mv", *_PRODUCTS)
_INDICES = ("index", "indices")


def is_random(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return False
    given = by_name(func, args, kwargs)
    return all(given.get(name, 1) for name in ("dropout_p", "p", "train", "training"))


def running_statistics(given: dict[str, Any]) -> list[torch.Tensor]:
    """Those that a batch norm updates, though its schema does not say so. `given`: its arguments by name."""
    return tensors_in([given.get("running_mean"), given.get("running_var")]) if given.get("training") else []


def needs_values(func: Any) -> bool:
    return not _ONLY_SHAPES.fullmatch(func.overloadpacket.__name__)


def _on_meta(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def twin(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    kwargs = {name: value for name, value in kwargs.items() if name != "device"}
    return operators.on_meta(func, *tree_map_only(torch.Tensor, twin, (args, kwargs)))


def heavy_signature(name: str, given: dict[str, Any]) -> str:
    """What two calls share if, but for a bias, they are one function."""
    values = [value for key, value in given.items() if key not in ("bias", "alpha", "beta")][name in _PRODUCTS :]
    return repr((_PRODUCTS.get(name, name), tree_map_only(torch.Tensor, lambda x: tuple(x.shape), values)))


class Operators:
    def __init__(self, integers: Integers, uninterpreted: Collection[str]) -> None:
        """Both sides leave the heavy operators with an `uninterpreted` signature to the framework."""
        self.integers, self.reals, self.uninterpreted = integers, integers.reals, uninterpreted
        self.elementwise = Elementwise(integers)
        self.swaps_gelu = False
        self._running: list[Any] = []
        self._applied: dict[tuple[str, bytes], list[Ids]] = {}

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        Symbolic.dispatch = self._dispatch
        return self._dispatch(func, args, kwargs)

    def _terms(self, value: Any, dtype: torch.dtype) -> Ids:
        return terms_of(self.integers, value, dtype)

    def _dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        if func.namespace == "prims":
            return func.impl_aten(*args, **kwargs)
        if name in ("_local_scalar_dense", "equal", "allclose", "is_nonzero"):
            raise HostRead
        if name == "view" and func._overloadname == "dtype":
            raise Undecidable("a tensor is viewed as another type")
        if name == "result_type":
            return _on_meta(func, args, kwargs)
        if func.is_view or torch.Tag.inplace_view in func.tags:
            view = func(args[0].numbers, *args[1:], **kwargs)
            return tree_map_only(torch.Tensor, lambda numbers: Symbolic(numbers, args[0].dtype), view)
        if not needs_values(func):
            return func(torch.empty(args[0].shape, dtype=args[0].dtype), *args[1:], **kwargs)
        given = by_name(func, args, kwargs)
        if "batch_norm" in name:
            return self._batch_norm(given)
        if func._schema.is_mutable:
            return self._in_place(func, args, kwargs)
        meta = _on_meta(func, args, kwargs)
        if _MOVES.fullmatch(name):
            return self._moved(func, args, kwargs, tensors_in(meta)[0].dtype)
        results = self._primitive(func, name, given, tensors_in(meta))
        if results is None and func not in self._running:
            self._running.append(func)
            try:
                if (decomposed := self._decomposed(func, name, args, kwargs, given)) is not NotImplemented:
                    return decomposed
            finally:
                self._running.pop()
        each = iter(results or self._apply_uninterpreted(repr(func), func, args, kwargs, tensors_in(meta)))

        def shaped(like: torch.Tensor) -> Symbolic:
            ids = next(each)
            whole = ids.reshape(like.shape) if ids.size == like.numel() else np.broadcast_to(ids, like.shape)
            return Symbolic.of(whole, like.dtype)

        return tree_map_only(torch.Tensor, shaped, meta)

    def _in_place(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, targets = func.overloadpacket.__name__, operators.mutated(func, args, kwargs)
        if not all(isinstance(target, Symbolic) for target in targets):
            raise Undecidable(f"the operator {name} has no symbolic form")
        if name in ("copy_", "fill_", "zero_"):
            results: list[Any] = [args[1] if args[1:] else 0]
        else:
            outs = {formal.name for formal in func._schema.arguments if formal.is_out}
            plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
            results = tensors_in(
                getattr(torch.ops.aten, plain)(*args, **{k: v for k, v in kwargs.items() if k not in outs})
            )
        for target, result in zip(targets, results, strict=True):
            assert isinstance(target, Symbolic)
            target.numbers.copy_(torch.from_numpy(np.array(self._terms(result, target.dtype))))
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _moved(self, func: Any, args: Any, kwargs: dict[str, Any], dtype: torch.dtype) -> Any:
        given = by_name(func, args, kwargs)
        if any(isinstance(index, Symbolic) for index in tensors_in([given.get(key) for key in _INDICES])):
            raise Undecidable("an address depends on data")

        def numbered(key: str, value: Any) -> Any:
            if key == "value":
                return float(self._terms(value, dtype))
            numbers = lambda x: Symbolic.of(self._terms(x, dtype), dtype).numbers  # noqa: E731
            return value if key in _INDICES else tree_map_only(torch.Tensor, numbers, value)

        positional = [numbered(key, value) for key, value in zip(given, args, strict=False)]
        moved, zero = func(*positional, **{k: numbered(k, v) for k, v in kwargs.items()}), float(self._terms(0, dtype))
        return tree_map_only(torch.Tensor, lambda x: Symbolic(x.masked_fill_(x == 0, zero), dtype), moved)

    def _primitive(self, func: Any, name: str, given: dict[str, Any], metas: list[torch.Tensor]) -> list[Ids] | None:
        r, dtype, values = self.reals, metas[0].dtype, list(given.values())
        if name in ("_to_copy", "copy"):
            return [self._terms(values[name == "copy"], dtype)]
        if name in ("convolution", "mm", "bmm", "mv", "dot") and dtype.is_floating_point and given.get("bias") is None:
            if (signature := heavy_signature(name, given)) in self.uninterpreted:
                return self._apply_uninterpreted(signature, func, values, {}, metas)
            a, b = (self._terms(value, dtype) for value in values[:2])
            if name == "convolution":
                return [windows.convolution(r, a, b, given, metas[0].shape)]
            return [
                windows.dot(r, a, b)
                if b.ndim == 1
                else windows.dot(r, a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :])
            ]
        if (pool := _POOL.fullmatch(name)) and dtype.is_floating_point:
            pooled = windows.pooled(r, name, self._terms(values[0], dtype), given, int(pool[1]))
            return [pooled, *(r.unknown("the indices of a maximum", pooled.shape, INTEGER) for _ in metas[1:])]
        if (reduced := self.elementwise.reduction(name, given, [meta.dtype for meta in metas])) is not None:
            return reduced
        result = self.elementwise.pointwise(name, given, dtype) if len(metas) == 1 else None
        return None if result is None else [result]

    def _decomposed(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], given: dict[str, Any]) -> Any:
        if name == "convolution" and given["bias"] is not None:
            return func(*args[:2], None, *args[3:]) + given["bias"].view(-1, *[1] * (args[0].dim() - 2))
        if name in _PRODUCTS:
            product = getattr(torch, _PRODUCTS[name])(*args[1:3]) * given["alpha"]
            return product + args[0] * given["beta"] if given["beta"] else product
        if name.startswith("_scaled_dot_product"):
            return _attention(given), torch.zeros(args[0].shape[:-1])
        if name == "gelu" and self.swaps_gelu:
            kwargs = {"approximate": "none" if given["approximate"] == "tanh" else "tanh"}
        if func in decomposition_table:
            return decomposition_table[func](*args, **kwargs)
        return func.decompose(*args, **kwargs)

    def _batch_norm(self, given: dict[str, Any]) -> tuple[torch.Tensor, ...]:
        x, mean, variance = given["input"], given.get("running_mean"), given.get("running_var")
        if given.get("training") or mean is None or variance is None:
            variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
            count = x.numel() // x.shape[1]
            for running, new in zip(
                running_statistics(given), (mean, variance * count / max(1, count - 1)), strict=False
            ):
                running.copy_(running + (new - running) * given["momentum"])
        shape, inverse = (-1, *[1] * (x.dim() - 2)), torch.rsqrt(variance + given["eps"])
        y = (x - mean.view(shape)) * inverse.view(shape)
        y = y if given["weight"] is None else y * given["weight"].view(shape)
        return y if given["bias"] is None else y + given["bias"].view(shape), mean, inverse

    def _apply_uninterpreted(
        self, label: str, func: Any, args: Any, kwargs: dict[str, Any], metas: list[torch.Tensor]
    ) -> list[Ids]:
        tensors = tensors_in([args, kwargs])
        inputs = np.concatenate([self._terms(tensor, tensor.dtype).reshape(-1) for tensor in tensors])
        label += repr(tree_map_only(torch.Tensor, lambda x: (tuple(x.shape), sort_of(x.dtype)), [args, kwargs]))
        if (label, inputs.tobytes()) not in self._applied:
            sorts = np.concatenate([np.full(meta.numel(), sort_of(meta.dtype)) for meta in metas])
            detail = label, func.overloadpacket.__name__, _in_float64(func, args, kwargs)
            ids = self.reals.tape.append("apply", sorts, len(sorts), detail=detail, inputs=inputs)
            self._applied[label, inputs.tobytes()] = np.split(ids, np.cumsum([meta.numel() for meta in metas])[:-1])
        return self._applied[label, inputs.tobytes()]


def _attention(given: dict[str, Any]) -> torch.Tensor:
    query, key, value = given["query"], given["key"], given["value"]
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.transpose(-1, -2) * (given["scale"] or 1 / math.sqrt(query.shape[-1]))
    if given["is_causal"]:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    scores = scores if given.get("attn_mask") is None else scores + given["attn_mask"]
    attended: torch.Tensor = scores.softmax(-1) @ value
    return attended


def _in_float64(func: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[NDArray[np.float64]], NDArray[np.float64]]:
    """From all the operator's input elements to all its output elements. An integer travels as its bits."""

    def compute(values: NDArray[np.float64]) -> NDArray[np.float64]:
        sizes = [tensor.numel() for tensor in tensors_in([args, kwargs])]
        parts = iter(torch.from_numpy(values.copy()).split(sizes))

        def filled(like: torch.Tensor) -> torch.Tensor:
            part, sort = next(parts).view(like.shape), sort_of(like.dtype)
            typed: torch.Tensor = part.view(torch.int64) if sort == INTEGER else part
            return typed if sort == REAL else typed.to(like.dtype)

        known_args, known_kwargs = tree_map_only(torch.Tensor, filled, (args, kwargs))
        results = tensors_in(func(*known_args, **known_kwargs))
        flat = [y.long().view(torch.float64) if sort_of(y.dtype) == INTEGER else y.double() for y in results]
        return torch.cat([y.reshape(-1) for y in flat]).numpy()

    return compute
