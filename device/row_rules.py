"""Which operators work on each row alone, and which of their arguments have those rows."""

from __future__ import annotations

from typing import Any

import torch

from validator.device.plain import tensors_in

Arguments = dict[str, Any]  # by their names in the operator's schema

_ELEMENT_BY_ELEMENT = {
    *("copy", "to_copy", "fill", "zero", "where", "masked_fill", "floor_divide", "prelu_kernel", "hardswish", "elu"),
    *("hardsigmoid", "hardtanh", "leaky_relu", "softplus", "mish", "gelu", "silu", "celu", "threshold", "rsub"),
    *("log_sigmoid_forward", "hardshrink", "softshrink", "zeros_like", "ones_like", "full_like", "clone", "relu"),
}
_DRAWS = ("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "uniform", "normal", "random")
IGNORE_VALUES = ("empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros")
LOSSES = {"mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"}
# These take a batch as their first argument, which has at least so many sides.
_BATCHED = {
    **dict.fromkeys(("convolution", "max_pool2d_with_indices", "avg_pool2d", "adaptive_avg_pool2d", "im2col"), 3),
    **dict.fromkeys(("adaptive_max_pool2d", "upsample_nearest2d", "upsample_bilinear2d", "native_group_norm"), 3),
    **dict.fromkeys(("max_pool3d_with_indices", "avg_pool3d", "adaptive_avg_pool3d", "adaptive_max_pool3d"), 4),
    **dict.fromkeys(("reflection_pad1d", "replication_pad1d", "mm", "mv"), 2),
    **dict.fromkeys(
        ("reflection_pad2d", "replication_pad2d", "tril", "triu", "native_batch_norm_legit_no_training"), 3
    ),
}
# These work along `dim`, or along `dims`.
ALONG = {
    *("sum", "mean", "amax", "amin", "max", "min", "argmax", "argmin", "prod", "var", "std", "var_mean", "std_mean"),
    *("logsumexp", "linalg_vector_norm", "norm", "any", "all", "softmax", "log_softmax", "safe_softmax", "cumsum"),
    *("cumprod", "cummax", "cummin", "logcumsumexp", "sort", "topk", "flip", "roll", "glu", "index_select", "median"),
}
_NAMED = {
    "addmm": ("self", "mat1"),
    "bmm": ("self", "mat2"),
    "baddbmm": ("self", "batch1", "batch2"),
    "embedding": ("indices",),
    "scaled_dot_product_flash_attention_for_cpu": ("query", "key", "value", "attn_mask"),
}


def name_of(func: Any) -> str:
    return str(func.overloadpacket.__name__).strip("_")


def is_a_draw(func: Any) -> bool:
    return name_of(func) in _DRAWS


def is_pointwise(func: Any) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    return not is_random and (torch.Tag.pointwise in func.tags or name_of(func) in _ELEMENT_BY_ELEMENT)


def only_views(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it touches no values: it makes a view, or works on meta tensors."""
    if func.is_view or torch.Tag.inplace_view in func.tags or name_of(func) == "unsafe_view":
        return True
    return kwargs.get("device") == torch.device("meta") or any(x.is_meta for x in tensors_in([args, kwargs]))


def dims_of(arguments: Arguments, rank: int) -> list[int]:
    """Those that an operator works along. With none given, it works along all."""
    given = arguments.get("dim", arguments.get("dims"))
    return [dim % max(1, rank) for dim in ([given] if isinstance(given, int) else given or range(rank))]


def with_rows(func: Any, arguments: Arguments, result: torch.Tensor) -> list[str] | None:
    """The names of the arguments whose first side is the result's. None if a row of the result needs other rows."""
    name = name_of(func)
    tensors = [formal for formal, value in arguments.items() if tensors_in(value)]
    if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
        return None
    if is_pointwise(func) or (name in LOSSES and not arguments["reduction"]):
        return _unbroadcast(arguments, tensors, result)
    if name in _NAMED:
        exact = [formal for formal in _NAMED[name] if formal in tensors]
        return exact if name == "embedding" else _unbroadcast(arguments, exact, arguments[_NAMED[name][1]])
    if not tensors:
        return [] if name in ("zeros", "ones", "full") else None
    if name in ("new_zeros", "new_ones", "new_full"):
        return []
    first, rank = tensors[0], tensors_in(arguments[tensors[0]])[0].dim()
    if name == "cat" or name == "stack":
        return [first] if arguments["dim"] % result.dim() else None
    if name in ("gather", "scatter", "scatter_add", "scatter_reduce"):
        return tensors if arguments["dim"] % rank and len({len(arguments[formal]) for formal in tensors}) == 1 else None
    is_row_by_row = (
        rank >= _BATCHED.get(name, rank + 1)
        or (name in ALONG and 0 not in dims_of(arguments, rank))
        or (name == "native_layer_norm" and len(arguments["normalized_shape"]) < rank)
        or (name == "constant_pad_nd" and not any(arguments["pad"][2 * rank - 2 :]))
        or (name == "native_batch_norm" and not arguments["training"])
    )
    return [first] if is_row_by_row else None


def _unbroadcast(arguments: Arguments, formals: list[str], like: torch.Tensor) -> list[str]:
    def is_unbroadcast(tensor: torch.Tensor) -> bool:
        return tensor.dim() == like.dim() and len(tensor) == len(like)

    return [formal for formal in formals if is_unbroadcast(arguments[formal])]
