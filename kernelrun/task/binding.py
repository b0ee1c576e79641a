"""Calls a `kernel_function` as KernelAgent's harness does: a model's weights and settings go to it by name."""

from __future__ import annotations

from typing import Any

import torch

from kernelrun.plain import leaves

_SETTINGS = (
    "stride",
    "padding",
    "dilation",
    "output_padding",
    "groups",
    "kernel_size",
    "eps",
    "num_groups",
    "normalized_shape",
)
_ALIASES = {"w": "weight", "conv_bias": "bias"}


def _offered(model: torch.nn.Module) -> dict[str, Any]:
    """The first layer that has a name gives its value."""
    found: dict[str, Any] = {}
    for layer in [*list(model.modules())[1:], model]:
        for name in ("weight", "bias", *_SETTINGS):
            if (value := getattr(layer, name, None)) is not None and not isinstance(value, torch.nn.Module):
                found.setdefault(name, value)
    found |= {alias: found[name] for alias, name in _ALIASES.items() if name in found}
    if isinstance(getattr(model, "bias", None), torch.Tensor):
        found["add_bias"] = model.bias
    return found


def _own(model: torch.nn.Module) -> dict[str, Any]:
    """What the model's constructor has stored."""
    public = {name: value for name, value in vars(model).items() if name[0] != "_" and name != "training"}
    settings = {n: v for n, v in public.items() if all(isinstance(leaf, int | float | str) for leaf in leaves(v))}
    return settings | dict(model.named_parameters(recurse=False)) | dict(model.named_buffers(recurse=False))


def _scalar_if_meant(value: Any, has_integer_default: bool) -> Any:
    """A layer keeps a stride as a tuple, and a kernel may take it as one number."""
    if isinstance(value, tuple | list) and value and (has_integer_default or len(value) == 1):
        return value[0]
    return value


def bind(model: torch.nn.Module, inputs: list[Any], signature: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """`signature` is a `kernelrun.candidate.Signature`, as plain data."""
    offered, names = _offered(model), signature["names"]
    if signature["takes_more_positionally"]:
        weights = [
            layer.weight for layer in model.modules() if isinstance(getattr(layer, "weight", None), torch.Tensor)
        ]
        settings = {name: value for name, value in offered.items() if name in _SETTINGS}
        settings = {n: v[0] if isinstance(v, tuple) and len(set(v)) == 1 else v for n, v in settings.items()}
        accepted = settings.keys() if signature["takes_more_by_name"] else settings.keys() & names
        return [*inputs, *weights], {name: settings[name] for name in settings if name in accepted}
    for_inputs = [name for name in names if name not in offered][: len(inputs)]
    if len(for_inputs) < len(inputs):  # an input has the name of a weight, as where the task passes its own bias
        for_inputs = names[: len(inputs)]
    offered = _own(model) | offered
    bound = {name: offered[name] for name in names if name in offered}
    bound = {name: _scalar_if_meant(value, name in signature["integer_defaults"]) for name, value in bound.items()}
    bound |= zip(for_inputs, inputs, strict=False)
    # Weights that it calls by names of its own follow in the model's order, as for any other function.
    unbound = [weight for weight in model.parameters() if not any(weight is value for value in bound.values())]
    bound |= zip([name for name in names if name not in bound], unbound, strict=False)
    return [], {name: bound[name] for name in names if name in bound}
