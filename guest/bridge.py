"""The Python half of `include/kv/bridge.h`: what a candidate's C++ asks of torch and of Python."""

from __future__ import annotations

import builtins
import ctypes
import importlib
import numbers
import operator
import types
from collections.abc import Callable
from typing import Any

import torch

from validator.device import operators
from validator.guest.blame import relay
from validator.guest.cudart import Cudart
from validator.guest.session import Session
from validator.guest.surroundings import Answers
from validator.guest.tensors import CPU, CUDA, CudaTensors
from validator.ptxsim.memory import bytes_at, is_device_address

_RETURNED, _MISMATCHED = 0, 1
_SCALAR_TYPES = {0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "half", 6: "float", 7: "double"}
_SCALAR_TYPES |= {
    11: "bool",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_CONSTANTS: dict[str, dict[int, Any]] = {
    "ScalarType": {code: getattr(torch, name) for code, name in _SCALAR_TYPES.items()},
    "MemoryFormat": dict(enumerate(_FORMATS)),
    "Layout": {0: torch.strided},
    "DeviceType": {0: CPU, 1: CUDA},
    "Ellipsis": {0: ...},
}


class ArgumentMismatch(TypeError):
    """No overload of a bound function takes these arguments."""


class _Function:
    """A bound C++ function, with pybind11's overloads, keywords and defaults."""

    def __init__(self, name: str, runtime: ctypes.CDLL) -> None:
        self.__name__, self._runtime = name, runtime
        self.overloads: list[tuple[int, int, dict[str, list[Any]]]] = []

    def __deepcopy__(self, memo: object) -> _Function:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        problem = ""
        for binding, arity, keywords in self.overloads:
            rest = list(keywords)[len(args) :]
            values = [
                *args,
                *(value for name in rest for value in ([kwargs[name]] if name in kwargs else keywords[name])),
            ]
            if len(values) != arity or not set(kwargs) <= set(rest):
                problem = f"it takes {arity} arguments, and was given {len(args) + len(kwargs)}"
                continue
            out: list[Any] = []
            status = self._runtime.kv_apply(ctypes.c_void_p(binding), ctypes.py_object(values), ctypes.py_object(out))
            if status == _RETURNED:
                return out[0]
            if status != _MISMATCHED:
                raise RuntimeError(out[0])
            problem = out[0]
        raise ArgumentMismatch(f"{self.__name__}(): incompatible function arguments: {problem}")


class _Method(_Function):
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def _is_sequence(value: object) -> bool:
    return hasattr(type(value), "__getitem__") and not isinstance(value, str | bytes | dict)


def _integer(value: Any) -> int:
    if isinstance(value, float | str):
        raise TypeError
    return int(value)


def _checked(test: Callable[[Any], bool], convert: Callable[[Any], Any] = lambda value: value) -> Callable[[Any], Any]:
    def coerce(value: object) -> Any:
        if not test(value):
            raise TypeError
        return convert(value)

    return coerce


_COERCIONS: dict[str, Callable[[Any], Any]] = {
    "int": _integer,
    "float": _checked(lambda value: not isinstance(value, str), float),
    "bool": _checked(lambda value: value is None or hasattr(type(value), "__bool__"), bool),
    "str": _checked(lambda value: isinstance(value, str)),
    "number": _checked(lambda value: isinstance(value, numbers.Number)),
    "Tensor": _checked(lambda value: isinstance(value, torch.Tensor)),
    "sequence": _checked(_is_sequence, list),
    "integers": _checked(lambda value: isinstance(value, tuple | list), lambda items: list(map(_integer, items))),
}


class Bridge:
    """C++ calls these methods by name."""

    def __init__(self, session: Session, tensors: CudaTensors, surroundings: Answers, runtime: ctypes.CDLL) -> None:
        self._session, self._tensors, self._runtime = session, tensors, runtime
        self._surroundings = surroundings
        self.runtime = Cudart(session)
        self.cudart = self.runtime.call
        self.attribute = getattr
        self.is_deterministic = torch.are_deterministic_algorithms_enabled
        self.define_operator = tensors.custom.define
        self.import_module = importlib.import_module
        runtime.kv_connect(ctypes.py_object(self))

    def initialise(self, library: ctypes.CDLL, module: types.ModuleType) -> None:
        out: list[Any] = []
        if self._runtime.kv_initialise(library.kv_module_init, ctypes.py_object(module), ctypes.py_object(out)):
            raise ImportError(out[0])

    def register_operators(self) -> None:
        """Those of the library that has just been loaded."""
        out: list[Any] = []
        if self._runtime.kv_register(ctypes.py_object(out)):
            raise RuntimeError(out[0])

    def implement_operator(self, namespace: str, name: str, key: str, binding: int, arity: int) -> None:
        function = _Function(name, self._runtime)
        function.overloads.append((binding, arity, {}))
        self._tensors.custom.implement(namespace, name, key, function)

    def define(self, owner: object, name: str, binding: int, arity: int, keywords: list[Any]) -> None:
        """In a module or a class."""
        if name not in vars(owner):
            setattr(owner, name, (_Method if isinstance(owner, type) else _Function)(name, self._runtime))
        vars(owner)[name].overloads.append((binding, arity, dict(keywords)))

    def define_class(self, module: types.ModuleType, name: str) -> type:
        setattr(module, name, defined := type(name, (), {}))
        return defined

    @relay
    def coerce(self, kind: str, value: object) -> Any:
        try:
            return _COERCIONS[kind](value)
        except (TypeError, ValueError):
            raise TypeError(f"cannot convert a Python {type(value).__name__} to a C++ {kind}") from None

    def is_instance(self, kind: str, value: object) -> bool:
        if kind in ("None", "sequence"):
            return value is None if kind == "None" else _is_sequence(value)
        return isinstance(value, torch.Tensor if kind == "Tensor" else getattr(builtins, kind))

    @relay
    def convert(self, kind: str, value: object) -> Any:
        return value if self.is_instance(kind, value) else getattr(builtins, kind)(value)

    @relay
    def builtin(self, name: str, *arguments: object) -> Any:
        return getattr(builtins, name)(*arguments)

    def constant(self, kind: str, code: int) -> Any:
        return _CONSTANTS[kind][code]

    def code(self, kind: str, value: object) -> int:
        if isinstance(value, torch.device):
            return int(value.type == "cuda")
        code = next((code for code, constant in _CONSTANTS[kind].items() if constant == value), None)
        if code is None:
            self._session.give_up(f"{value} is not supported in C++")
        return code

    @relay
    def query(self, tensor: torch.Tensor | None, name: str, *arguments: int) -> Any:
        if tensor is None:
            raise RuntimeError(f"{name}() called on an undefined tensor")
        with torch._C.DisableTorchFunction():
            member = getattr(tensor, name)
            return member(*arguments) if callable(member) else member

    @relay
    def is_contiguous(self, tensor: torch.Tensor, memory_format: torch.memory_format) -> bool:
        return tensor.is_contiguous(memory_format=memory_format)

    @relay
    def aten(self, name: str, *arguments: object) -> Any:
        func = operators.find(name)
        given = list(zip(func._schema.arguments, arguments, strict=True))
        args = [value for formal, value in given if not formal.kwarg_only]
        with self._tensors.intercepting():
            return func(*args, **{formal.name: value for formal, value in given if formal.kwarg_only})

    @relay
    def operate(self, name: str, *operands: object) -> Any:
        with self._tensors.intercepting():
            return getattr(operator, name)(*operands)

    @relay
    def functional(self, name: str, keywords: list[Any], *tensors: torch.Tensor) -> Any:
        with self._tensors.intercepting():
            return getattr(torch.nn.functional, name)(*tensors, **dict(keywords))

    @relay
    def tensor(self, data: object, dtype: torch.dtype | None, device: torch.device) -> torch.Tensor:
        with self._tensors.intercepting():
            return torch.tensor(data, dtype=dtype, device=device)

    def from_blob(self, address: int, sizes: list[int], strides: list[int] | None, dtype: torch.dtype) -> torch.Tensor:
        with self._session.device_work():
            like = torch.empty(sizes, dtype=dtype, device="meta")
            if strides is not None:
                like = torch.empty_strided(sizes, strides, dtype=dtype, device="meta")
            size = like.untyped_storage().nbytes()
            if not is_device_address(address):
                return torch.from_numpy(bytes_at(address, size)).view(dtype).as_strided(sizes, like.stride())
            return self._session.view(address, dtype, sizes, list(like.stride()))

    def ask(self, subject: str, *arguments: object) -> object:
        return getattr(self._surroundings, subject)(*arguments)

    def device_name(self) -> str:
        return f"NVIDIA {self._session.gpu.name}"

    def current_stream(self) -> int:
        return self._session.thread.stream

    def set_stream(self, stream: int) -> None:
        self._session.thread.stream = stream
