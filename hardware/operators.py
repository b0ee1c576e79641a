"""Runs a trace's ATen operator on the device."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device import operators
from validator.hardware.port import Port
from validator.model.errors import Limitation

_UPLOADS = (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default, torch.ops.aten.clone.default)


def find(name: str) -> Any:
    """A trace can be forged, so only the dispatcher's own operators are run, and none that opens a file."""
    func = operators.find(name)
    if not torch._C._dispatch_has_kernel(func.name()) or name.partition(".")[0] in operators.READ_FILES:
        raise Limitation(f"the operator {name} is not replayed")
    return func


def run(func: Any, args: Any, kwargs: dict[str, Any], port: Port) -> Any:
    """The guest ran on the host, so its trace names the host's forms of a few things."""
    device = port.device
    if any(formal.name == "device" and formal.kwarg_only for formal in func._schema.arguments):
        kwargs = kwargs | {"device": device}
    if func is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default:
        query, key, value = args[:3]
        dropout, causal = args[3] if args[3:] else 0.0, args[4] if args[4:] else False
        grouped = query.shape[-3] != key.shape[-3]
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(query, key, value, dropout_p=dropout, is_causal=causal, enable_gqa=grouped, **kwargs)
    if func is torch.ops.aten.native_batch_norm.default:  # torch then picks cuDNN's, where it would
        return torch.ops.aten._batch_norm_impl_index(*args, True)[:3]
    takes_scalars = func in _UPLOADS  # any other operator gets a number from the host as an argument of its kernel

    def on_device(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device == device or not (tensor.dim() or takes_scalars):
            return tensor
        return port.staged(tensor).to(device, non_blocking=True)

    args = tree_map_only(torch.Tensor, on_device, args)
    try:
        return func(*args, **kwargs)
    except NotImplementedError:
        raise Limitation(f"the operator {func} has no version for this device") from None


def draw_on_host(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The reference's weights come from the host's generator, so the candidate's must too."""
    copies = tree_map_only(torch.Tensor, lambda tensor: tensor.to("cpu", copy=True), (args, kwargs))
    result = func(*copies[0], **copies[1])
    for target, drawn in zip(operators.mutated(func, args, kwargs), operators.mutated(func, *copies), strict=True):
        target.copy_(drawn)
    return result
