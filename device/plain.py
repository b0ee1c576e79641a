"""Python and torch values to plain data and back, for the processes that have torch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from validator.device import compact, folds
from validator.model.errors import Limitation
from validator.model.folding import Folding
from validator.ptxsim.memory import Bytes, lazy_bytes

Plain = Any  # JSON, in which an object is tagged by its "$" key
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


def name_of(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def constant_named(name: str) -> Any:
    constant = getattr(torch, name)
    if not isinstance(constant, _CONSTANTS):
        raise Limitation(f"torch.{name} is not a constant")
    return constant


def snapshot(tensor: torch.Tensor) -> Bytes:
    """A copy of the elements in row-major order."""
    with folds.aside():
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
        with torch._C.DisableTorchFunction():  # this read is ours, and no mode may take it for the reference's
            return copy.view(-1).view(torch.uint8).numpy()


def lazy_tensor(like: torch.Tensor) -> torch.Tensor:
    """Zeros in the layout of a meta tensor, which take no memory until they are written."""
    size = like.untyped_storage().nbytes()
    storage = torch.from_numpy(lazy_bytes(size)).untyped_storage()
    tensor = torch.empty(0, dtype=like.dtype, device="cpu")
    return tensor.set_(storage, like.storage_offset(), like.shape, like.stride())


def encode_tensor(tensor: torch.Tensor, blobs: list[Bytes] | None, *, compactly: bool = False) -> dict[str, Any]:
    """Without `blobs`, or for a meta tensor, only the layout is kept. `compactly` keeps a compact tensor so."""
    if tensor.layout != torch.strided:
        raise Limitation(f"tensors with the layout {tensor.layout}")
    stride = torch.empty_like(tensor, device="meta").stride()  # what a copy to the device keeps
    plain: dict[str, Any] = {"$": "tensor", "dtype": name_of(tensor.dtype)}
    plain |= {"shape": list(tensor.shape), "stride": list(stride)}
    if blobs is None or tensor.is_meta:
        return plain
    if (rows := folds.distinct_rows(tensor)) is not None and (fold := folds.fold_of(tensor)):
        plain["folding"] = fold.folding.model_dump()
    elif compactly and (rows := compact.drawn_rows(tensor)) is not None:
        plain["compact"] = len(rows)
    elif folds.fold_of(tensor) or compact.holder_of(tensor):
        folds.require_room(tensor)
    blobs.append(snapshot(tensor if rows is None else rows))
    return plain | {"blob": len(blobs) - 1}


def encode_handle(tensor: torch.Tensor, allocation: int) -> dict[str, Any]:
    """A tensor that lies in an allocation on the device."""
    handle = {"$": "buffer", "allocation": allocation, "dtype": name_of(tensor.dtype), "shape": list(tensor.shape)}
    handle |= {"stride": list(tensor.stride()), "offset": tensor.storage_offset()}
    if tensor.is_conj() or tensor.is_neg():
        handle |= {"conjugated": tensor.is_conj(), "negated": tensor.is_neg()}
    return handle


def decode_tensor(plain: dict[str, Any], blobs: list[Bytes]) -> torch.Tensor:
    shape, stride, dtype = plain["shape"], plain["stride"], constant_named(plain["dtype"])
    if "blob" not in plain:
        return lazy_tensor(torch.empty_strided(shape, stride, dtype=dtype, device="meta"))
    if "compact" in plain:
        rows = torch.from_numpy(blobs[plain["blob"]]).view(dtype).view(plain["compact"], shape[-1])
        return compact.as_drawn(rows, tuple(shape))
    if "folding" in plain:
        like = torch.empty_strided(shape, stride, dtype=dtype, device="meta")
        tensor = folds.blank(like, Folding.model_validate(plain["folding"]))
        rows = folds.held(tensor)
        rows.copy_(torch.from_numpy(blobs[plain["blob"]]).view(dtype).view(rows.shape))
        return tensor
    if "offset" in plain:  # a view with gaps
        extent = plain["offset"] + 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))
        tensor = torch.zeros(extent, dtype=dtype).as_strided(shape, stride, plain["offset"])
    else:
        tensor = torch.empty_strided(shape, stride, dtype=dtype)
    if tensor.numel():
        values = torch.from_numpy(blobs[plain["blob"]]).view(dtype).view(shape)
        if 0 in stride:  # an expanded axis holds one element
            once = tuple(slice(None) if step else slice(1) for step in stride)
            tensor[once].copy_(values[once])
        else:
            tensor.copy_(values)
    return tensor


def encode(value: object, tensor: Callable[[torch.Tensor], Plain]) -> Plain:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        return tensor(value)
    if isinstance(value, list):
        return [encode(item, tensor) for item in value]
    if isinstance(value, _CONSTANTS):
        return {"$": "constant", "name": name_of(value)}
    if isinstance(value, torch.device):
        return {"$": "device"}
    if isinstance(value, complex):
        return {"$": "complex", "items": [value.real, value.imag]}
    if isinstance(value, nn.ParameterDict | nn.ModuleDict | Mapping):
        kind = "dict" if isinstance(value, Mapping) else "named"
        return {"$": kind, "items": [[encode(key, tensor), encode(item, tensor)] for key, item in value.items()]}
    if isinstance(value, tuple | nn.ParameterList | nn.ModuleList | nn.Sequential):
        return {"$": "tuple" if isinstance(value, tuple) else "listed", "items": [encode(i, tensor) for i in value]}
    if _is_only_fields(value):
        return {"$": "record", "items": [[name, encode(item, tensor)] for name, item in vars(value).items()]}
    if isinstance(value, nn.Module):
        public = {k: v for k, v in vars(value).items() if not k.startswith("_") and not callable(v)}
        members = public | value._parameters | value._buffers | value._modules
        return {"$": "module", "items": [[key, encode(item, tensor)] for key, item in members.items()]}
    raise Limitation(f"a value of type {type(value).__name__} cannot be passed between processes")


def _is_only_fields(value: object) -> bool:
    """Whether it is a dataclass with no methods or properties, which would stay behind in the reference's process."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type) or not hasattr(value, "__dict__"):
        return False
    return all(name in vars(value) or name.startswith("__") for name in dir(value))


def decode(plain: Plain, tensor: Callable[[dict[str, Any]], torch.Tensor]) -> Any:
    if isinstance(plain, list):
        return [decode(item, tensor) for item in plain]
    if not isinstance(plain, dict):
        return plain
    kind, items = plain["$"], decode(plain.get("items", []), tensor)
    if kind == "constant":
        return constant_named(plain["name"])
    if kind == "device":
        return torch.device("cpu")
    builders: dict[str, Callable[[list[Any]], object]] = {
        "complex": lambda parts: complex(*parts),
        "tuple": tuple,
        "dict": dict,
        "listed": nn.ParameterList,
        "named": _parameter_dict,
        "module": _module,
        "record": _record,
    }
    return builders[kind](items) if kind in builders else tensor(plain)


def _parameter_dict(items: list[Any]) -> nn.ParameterDict:
    return nn.ParameterDict([(key, _frozen(item)) for key, item in items])


def _record(items: list[Any]) -> object:
    return dataclasses.make_dataclass("Record", [name for name, _ in items], unsafe_hash=True)(**dict(items))


def _frozen(item: object) -> object:
    return nn.Parameter(item, requires_grad=False) if isinstance(item, torch.Tensor) else item


def _module(items: list[Any]) -> nn.Module:
    """A module's data without its code, which stays in the reference's process."""
    module = nn.Module()
    for key, item in items:
        setattr(module, key, _frozen(item))
    return module


def leaves(value: object) -> list[Any]:
    """Everything but None inside nested tuples, lists and mappings."""
    found: list[Any] = []
    _add_leaves((value,), found)
    return found


def _add_leaves(items: Iterable[object], found: list[Any]) -> None:
    """Every intercepted operator comes through here several times, so the commonest types go first."""
    for item in items:
        if type(item) is int or isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, (tuple, list)):
            _add_leaves(item, found)
        elif isinstance(item, (dict, Mapping)):
            _add_leaves(item.values(), found)
        elif item is not None:
            found.append(item)


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]
