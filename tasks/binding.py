"""Calls a `kernel_function` as KernelAgent's harness does: a model's weights and settings go to it by name."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from validator.device.plain import leaves

_WEIGHTED = (nn.modules.conv._ConvNd, nn.Linear)
_OF_ANY_LAYER = ("weight", "bias", "stride", "padding", "dilation", "output_padding", "groups")
_OF_THE_LAST_NORM = ("eps", "num_groups", "normalized_shape")
_OF_THE_MODEL = ("dim", "negative_slope", "min_val", "max_val", "beta", "threshold", "alpha", "lambd", "upper", "lower")
_ALIASES = {"w": "weight", "conv_bias": "bias"}


def _offered(model: nn.Module) -> dict[str, Any]:
    """The first layer that has a name gives its value, but for a norm's settings."""

    def present(layer: nn.Module, names: tuple[str, ...]) -> dict[str, Any]:
        values = {name: getattr(layer, name, None) for name in names}
        return {name: value for name, value in values.items() if value is not None and not isinstance(value, nn.Module)}

    found: dict[str, Any] = {}
    layers = list(model.modules())[1:]
    for layer in layers:
        window = () if isinstance(layer, _WEIGHTED) else ("kernel_size",)  # only a pool's
        found = present(layer, (*_OF_ANY_LAYER, *window)) | found | present(layer, _OF_THE_LAST_NORM)
    found = present(model, (*_OF_ANY_LAYER, *_OF_THE_LAST_NORM, *_OF_THE_MODEL, "p", "kernel_size")) | found
    found |= {alias: found[name] for alias, name in _ALIASES.items() if name in found}
    if isinstance(getattr(model, "bias", None), torch.Tensor):
        found["add_bias"] = model.bias
    return found


def _own(model: nn.Module) -> dict[str, Any]:
    """What the model's constructor has stored."""
    public = {name: value for name, value in vars(model).items() if name[0] != "_" and name != "training"}
    settings = {n: v for n, v in public.items() if all(isinstance(leaf, int | float | str) for leaf in leaves(v))}
    return settings | dict(model.named_parameters(recurse=False)) | dict(model.named_buffers(recurse=False))


def _scalar_if_meant(value: Any, has_integer_default: bool) -> Any:
    """A layer keeps a stride as a tuple, and a kernel may take it as one number."""
    if isinstance(value, tuple | list) and value and (has_integer_default or len(value) == 1):
        return value[0]
    return value


def bind(model: nn.Module, inputs: list[Any], signature: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """`signature` is a `tasks.candidate.Signature`, as plain data. The first input always comes first."""
    offered, names = _offered(model), signature["names"]
    if signature["takes_more_positionally"]:
        weights = [layer.weight for layer in model.modules() if isinstance(layer, _WEIGHTED)]
        settings = {name: value for name, value in offered.items() if not isinstance(value, torch.Tensor)}
        settings = {n: v[0] if isinstance(v, tuple) and len(set(v)) == 1 else v for n, v in settings.items()}
        accepted = settings.keys() if signature["takes_more_by_name"] else settings.keys() & names
        return [*inputs, *(weights or model.parameters())], {n: settings[n] for n in settings if n in accepted}
    for_inputs = [name for name in names if name not in offered][: len(inputs)]
    if len(for_inputs) < len(inputs):  # an input has the name of a weight, as where the task passes its own bias
        for_inputs = names[: len(inputs)]
    offered = _own(model) | offered
    bound = dict(zip(for_inputs, inputs, strict=False))
    for name in [*names, *(("weight", "bias") if signature["takes_more_by_name"] else ())]:
        if name in offered:
            bound.setdefault(name, _scalar_if_meant(offered[name], name in signature["integer_defaults"]))
    # Weights that it needs under names of its own follow in the model's order, as for any other function.
    unbound = [weight for weight in model.parameters() if not any(weight is value for value in bound.values())]
    needed = [name for name in names if name not in bound and name not in signature["defaults"]]
    return [], bound | dict(zip(needed, unbound, strict=False))
