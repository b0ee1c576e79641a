"""Describes an ATen operator for the cost model, as a GPU would run it."""

from __future__ import annotations

import math
from typing import Any

import torch

from validator.device import operators
from validator.device.modes import DispatchMode
from validator.device.plain import tensors_in
from validator.model.cost.demand import OperatorWork, Precision

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CHANNELS_AT_ONCE = 8  # on tensor cores
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "_scaled_mm", "_int_mm", "_addmm_activation")
_NO_KERNEL = (*operators.LEAVE_UNWRITTEN, "_unsafe_view", "_local_scalar_dense", "resize_", "lift_fresh_copy")
_READ_NO_OPERAND = ("fill_", "zero_", "bernoulli_", "uniform_", "normal_")
_BY_INDEX = ("embedding", "index", "index_select", "gather", "nll_loss_forward")  # they read only what they pick
_POINTWISE = (*_READ_NO_OPERAND, "copy_", "_to_copy", "clone", "zeros", "ones", "full", "arange", "masked_fill")
_ROW_NORMS = ("native_layer_norm", "native_group_norm", "_fused_rms_norm")
# Those that are several of torch's kernels, with how many.
_COMPOUNDS = {"logsumexp": 8, "mse_loss": 2, "smooth_l1_loss": 2, "huber_loss": 2, "binary_cross_entropy": 2}
_REDUCTIONS = (
    *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all"),
    *("var", "std", "var_mean", "std_mean", "norm", "linalg_vector_norm", "dot", "nll_loss_forward"),
)
_SCANS = ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")
_SORTS = ("sort", "topk", "median", "kthvalue")


def work_of(func: Any, args: Any, kwargs: dict[str, Any], result: Any, *, in_tf32: bool = False) -> list[OperatorWork]:
    """Empty for one that runs no kernel."""
    name = func.overloadpacket.__name__
    inputs, outputs = tensors_in([args, kwargs]), tensors_in(result)
    if func.is_view or name in _NO_KERNEL or not outputs:
        return []
    if name in operators.RECURRENT:
        return [_recurrent(inputs, outputs, args)]
    if "scaled_dot_product" in name:
        return [attention(inputs, outputs[0])]
    # In inference mode, `linear` and its like arrive whole.
    if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
        with _Parts() as parts:
            operators.on_meta_twins(lambda *args, **kwargs: func._op_dk(_COMPOSITE, *args, **kwargs), args, kwargs)
        return list(parts.found)
    if name.removesuffix("_") in _PRODUCTS:  # a call of cuBLAS arrives in place
        return [_product(name, inputs, outputs[0], in_tf32=in_tf32)]
    if name == "convolution":
        return _convolution(operators.by_name(func, args, kwargs), outputs[0])
    if name in _READ_NO_OPERAND or name.endswith("_like") or name.startswith("new_"):
        inputs = []
    elif name == "copy_":
        inputs = inputs[1:]
    return [_of_elements(func, name, inputs, outputs, operators.by_name(func, args, kwargs))]


def copy_work(size: int) -> OperatorWork:
    """Of a copy or a fill that moves so many bytes."""
    return OperatorWork("pointwise", size, size // 8)


def attention(inputs: list[torch.Tensor], output: torch.Tensor) -> OperatorWork:
    query, key = inputs[:2]
    operations = 4 * query.numel() * key.shape[-2]
    return OperatorWork("attention", _bytes([*inputs, output]), operations, _precision(query), key.shape[-2])


class _Parts(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[OperatorWork] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.found += work_of(func, args, kwargs or {}, result)
        return result


def _bytes(tensors: list[torch.Tensor]) -> int:
    """An axis that is broadcast is read once."""
    return sum(
        tensor.element_size()
        * math.prod(side for side, step in zip(tensor.shape, tensor.stride(), strict=True) if step)
        for tensor in tensors
        if tensor.layout == torch.strided
    )


def _precision(operand: torch.Tensor, *, in_tf32: bool = False) -> Precision:
    by_size: dict[int, Precision] = {1: "8-bit", 2: "half", 4: "tf32" if in_tf32 else "float32"}
    return by_size.get(operand.element_size(), "float64")


def _product(name: str, inputs: list[torch.Tensor], output: torch.Tensor, *, in_tf32: bool) -> OperatorWork:
    left = inputs[1] if "add" in name else inputs[0]
    depth = left.shape[-1]
    columns = min(output.shape[-2:]) if output.dim() > 1 else 1
    precision = _precision(left, in_tf32=in_tf32)
    return OperatorWork("product", _bytes([*inputs, output]), 2 * output.numel() * depth, precision, depth, columns)


def _convolution(given: dict[str, Any], output: torch.Tensor) -> list[OperatorWork]:
    """cuDNN runs it as a product, in TF32 unless told otherwise, and torch adds the bias afterwards."""
    source, weight, groups = given["input"], given["weight"], given["groups"]
    taps = math.prod(weight.shape[1:])
    operations = 2 * (source if given["transposed"] else output).numel() * taps
    moved = _bytes([source, weight, output])
    if groups > 1 and groups == source.shape[1] and not given["transposed"]:  # torch has a kernel of its own for that
        return [OperatorWork("depthwise convolution", moved, operations, depth=taps)]
    family = "3-D " * (source.dim() == 5) + "transposed " * given["transposed"] + "convolution"
    depth = operations // max(1, 2 * output.numel())
    channels = max(1, source.shape[1] // groups)
    strides = math.prod(given["stride"]) if given["transposed"] else 1  # which put zeros between its inputs
    waste = strides * math.ceil(channels / _CHANNELS_AT_ONCE) * _CHANNELS_AT_ONCE / channels
    precision = _precision(source, in_tf32=True)
    work = OperatorWork(family, moved, operations, precision, depth, output.shape[1] // groups, waste=waste)
    return [work] if given["bias"] is None else [work, OperatorWork("broadcast", 2 * output.nbytes, output.numel())]


def _recurrent(inputs: list[torch.Tensor], outputs: list[torch.Tensor], args: Any) -> OperatorWork:
    """Each layer takes its steps one after another, with a product and a pointwise kernel for each."""
    batch_first = args[-1]
    steps = inputs[0].shape[1 if batch_first else 0] * outputs[1].shape[0]
    operations = 2 * operators.multiply_adds("lstm", inputs, outputs, args)
    precision = _precision(inputs[0], in_tf32=True)
    return OperatorWork("recurrent", _bytes(inputs + outputs), operations, precision, steps, launches=2 * steps)


def _of_elements(
    func: Any, name: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor], given: dict[str, Any]
) -> OperatorWork:
    source, output = (inputs or outputs)[0], outputs[0]
    moved = 2 * _bytes(outputs) + _bytes(inputs[1:]) if name in _BY_INDEX else _bytes(inputs + outputs)
    elements = max(source.numel(), output.numel())
    axis = given.get("dim")
    length = source.shape[axis] if isinstance(axis, int) and source.dim() else 0
    is_innermost = bool(length) and source.stride(given["dim"]) == 1
    if "softmax" in name:
        return OperatorWork("softmax" if is_innermost else "outer softmax", moved, elements, depth=length)
    if "batch_norm" in name and given.get("training"):
        return OperatorWork("batch norm", moved, elements, depth=elements // source.shape[1], launches=2)
    if name in _ROW_NORMS:
        return OperatorWork("row norm", moved, elements, depth=elements // max(1, outputs[-1].numel()), launches=2)
    if "pool" in name:
        window = given.get("kernel_size") or [elements // max(1, output.numel())]
        taps = math.prod(window) if len(window) > 1 or "adaptive" in name else window[0] ** (source.dim() - 2)
        return OperatorWork("pooling", moved, output.numel() * taps, depth=taps)
    if name in _COMPOUNDS:
        return OperatorWork("compound", moved, elements, launches=_COMPOUNDS[name])
    if name in _REDUCTIONS:
        return OperatorWork("reduction", moved, elements, depth=math.isqrt(elements // max(1, output.numel())))
    if name in _SCANS or name in _SORTS:
        return OperatorWork("scan", moved, elements * (length.bit_length() if name in _SORTS else 1), depth=length)
    is_pointwise = torch.Tag.pointwise in func.tags or name.removesuffix("_like") in _POINTWISE or "batch_norm" in name
    if not is_pointwise:
        return OperatorWork("gather", moved, output.numel())
    alike = all(x.dim() == 0 or (x.shape, x.stride()) == (output.shape, output.stride()) for x in inputs)
    return OperatorWork("pointwise" if alike else "broadcast", moved, elements)
