"""Makes tensors look like CUDA tensors, and sends every operator on them to the device.

They are CPU tensors whose storage the session takes for device memory. The function mode decides where a call's
results belong, the dispatch mode hands its operators to the session, and patched properties tell the candidate.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_map_only

from validator.device import attention, operators
from validator.device.compact_operators import CompactOperators, is_compact_draw
from validator.device.modes import DispatchMode, keeping_whole, names_cuda
from validator.device.plain import tensors_in
from validator.guest import autocast, storages
from validator.guest.blame import relay
from validator.guest.custom_operators import CustomOperators
from validator.guest.session import Session
from validator.sandbox.usercode import current_line

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_aten = torch.ops.aten
_FOLLOW_SECOND_ARGUMENT = (torch.Tensor.to, torch.Tensor.type_as, _aten.to.other, _aten.type_as.default)
_ACCEPT_HOST_TENSORS = ("copy_", "index", "index_put", "index_put_", "_index_put_impl_", "_pack_padded_sequence")
_COPY_A_LIST = (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NO_OVERRIDE = torch._C._disabled_torch_function_impl  # as a Parameter has it
# What takes the memory from these would find it on the host.
_HAND_OUT_MEMORY = ("__dlpack__", "__dlpack_device__", "__reduce_ex__", "share_memory_")
_CHANGE_NO_DATA = ("set_", "is_pinned", "is_same_size")


class _State(threading.local):
    target: bool | None = None  # inside a torch call: whether its results belong on the device
    intercepting = False
    differentiates_on_device = False


class CudaTensors:
    def __init__(self, session: Session) -> None:
        self.session, self._state = session, _State()
        self.custom = CustomOperators(self._as_host_code)

    def install(self) -> None:
        session, state = self.session, self._state

        def patched(name: str, on_device: Callable[[torch.Tensor], object]) -> Any:
            real = getattr(torch._C.TensorBase, name)

            def read(tensor: torch.Tensor) -> object:
                if state.target is None and session.on_device(tensor):  # torch's own code sees the truth
                    return on_device(tensor)
                with torch._C.DisableTorchFunction():
                    return real(tensor) if callable(real) else real.__get__(tensor)

            return read if callable(real) else property(read)

        answers: dict[str, Callable[[torch.Tensor], object]] = {
            "device": lambda tensor: CUDA,
            "is_cuda": lambda tensor: True,
            "is_cpu": lambda tensor: False,
            "get_device": lambda tensor: 0,
            "data_ptr": session.address,
            "const_data_ptr": session.address,
        }
        for name, answer in answers.items():
            if hasattr(torch._C.TensorBase, name):
                setattr(torch.Tensor, name, patched(name, answer))
        storages.install(session)
        self.custom.install()
        self._refuse_to_hand_out_memory()
        self._intercept_backward_passes()
        # No memory is ever reused early, so there is nothing to record. torch's own would refuse our streams.
        setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)  # noqa: B010
        attention.install()
        start_thread = vars(threading.Thread)["_bootstrap_inner"]
        setattr(threading.Thread, "_bootstrap_inner", self.intercepting()(start_thread))  # noqa: B010

    def _refuse_to_hand_out_memory(self) -> None:
        def refusing(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
            @relay
            def call(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
                if self._state.target is None and self.session.on_device(tensor):
                    self.session.give_up(f"{name} of a CUDA tensor is not supported")
                return real(tensor, *args, **kwargs)

            return call

        for name in _HAND_OUT_MEMORY:
            setattr(torch.Tensor, name, refusing(name, getattr(torch.Tensor, name)))
        interface = "__cuda_array_interface__"
        setattr(torch.Tensor, interface, property(refusing(interface, vars(torch.Tensor)[interface].fget)))
        for owner in (torch, torch.utils.dlpack):
            vars(owner)["to_dlpack"] = refusing("to_dlpack", torch._C._to_dlpack)

    def _intercept_backward_passes(self) -> None:
        """The candidate's hooks and backward functions run inside a torch call, and must see CUDA tensors there too."""
        real = vars(torch.autograd)["_engine_run_backward"]

        @relay
        def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
            outer = self._state.differentiates_on_device
            self._state.differentiates_on_device = any(map(self.session.on_device, tensors_in(list(roots))))
            try:
                with self._aiming(None), _Functions(self):
                    return real(roots, *args, **kwargs)
            finally:
                self._state.differentiates_on_device = outer

        vars(torch.autograd)["_engine_run_backward"] = run_backward

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        """Modes belong to a thread, so each thread of the candidate's enters them."""
        if self._state.intercepting:
            yield
            return
        self._state.intercepting = True
        try:
            with _Functions(self), _Operators(self):
                yield
        finally:
            self._state.intercepting = False

    def intercept_this_thread(self) -> None:
        """For as long as it lives."""
        self._state.intercepting = True
        for mode in OUR_MODES:
            mode(self).__enter__()

    @contextmanager
    def _as_host_code(self) -> Iterator[None]:
        """Inside a torch call, a mode that has already seen the call is no longer on its stack."""
        with ExitStack() as stack:
            stack.enter_context(self._aiming(None))
            stack.enter_context(torch._C._EnableTorchFunction())
            entered = {*map(type, _get_current_function_mode_stack()), *map(type, _get_current_dispatch_mode_stack())}
            for mode in OUR_MODES:
                if mode not in entered:
                    stack.enter_context(mode(self))
            yield

    @contextmanager
    def _aiming(self, target: bool | None) -> Iterator[None]:
        previous, self._state.target = self._state.target, target
        try:
            yield
        finally:
            self._state.target = previous

    def moved(self, tensor: torch.Tensor, to_device: bool) -> torch.Tensor:
        if tensor.is_meta or self.session.on_device(tensor) == to_device:
            return tensor
        with self._aiming(to_device):
            copy: torch.Tensor = _aten._to_copy.default(tensor)
        return copy

    @relay
    def function(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func is torch._C._nn._parse_to:  # which only reads the arguments of `Module.to`, and must keep their device
            return func(*args, **kwargs)
        tensor = args[0] if args and isinstance(args[0], torch.Tensor) else None
        if tensor is not None:
            if func in (torch.Tensor.cuda, torch.Tensor.cpu):
                return self.moved(tensor, func is torch.Tensor.cuda).to(
                    memory_format=kwargs.get("memory_format", torch.preserve_format)
                )
            if func is torch.Tensor.is_pinned:
                return self.session.host_memory.is_pinned(tensor)
            if func is torch.Tensor.pin_memory:
                host = self.session.host_memory
                return tensor if host.is_pinned(tensor) else host.pin(tensor.clone())
            if self.session.on_device(tensor):
                if func in (torch.Tensor.numpy, torch.Tensor.__array__):
                    raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
                if func is torch.Tensor.__deepcopy__:
                    return self.function(torch.Tensor.clone, (tensor.detach(),), {}).requires_grad_(
                        tensor.requires_grad
                    )
                if func is torch.nn.functional.scaled_dot_product_attention:
                    mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
                    if not attention.has_a_kernel_for(tensor, mask):
                        raise RuntimeError("No available kernel. Aborting execution.")
                if func is torch.Tensor.tolist:
                    return self.moved(tensor, False).tolist()
                if func is torch.Tensor.type and len(args) == 1 and not kwargs:
                    return tensor.type().replace("torch.", "torch.cuda.")
            if func is torch.Tensor.type and (on_host := _host_type(args[1] if args[1:] else kwargs.get("dtype"))):
                return self.function(func, (self.moved(tensor, True), on_host.dtype), {})
        if func in _COPY_A_LIST and args and isinstance(args[-1], list | tuple):  # which would follow the pointers
            args = (*args[:-1], tree_map_only(torch.Tensor, lambda item: self.moved(item, False), args[-1]))
        pinned = kwargs.get("pin_memory")
        named, args, kwargs = self._without_device(func, args, kwargs)
        target = any(map(self.session.on_device, tensors_in([args, kwargs]))) if named is None else named
        if target and self.session.briefing.watched_calls:
            self._watch(getattr(func, "__name__", "").partition(".")[0])
        with self._aiming(target):
            if target and torch.is_autocast_enabled("cuda"):
                args, kwargs = autocast.cast(func, (args, kwargs), self.session.on_device)
            with keeping_whole(func if self.session.briefing.keeps_layers_whole else None, args):
                result = func(*args, **kwargs)
        if pinned:
            return self.session.host_memory.pin(result)
        return self.moved(result, named) if named is not None and isinstance(result, torch.Tensor) else result

    def _without_device(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[bool | None, tuple[Any, ...], dict[str, Any]]:
        """Whether the call names the device, the host or neither; and the call with the host in its place."""
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        if _device.CURRENT_DEVICE and kwargs.get("device") is None and func in _device._device_constructors():
            kwargs = kwargs | {"device": _device.CURRENT_DEVICE}  # as `torch.set_default_device` chose it
        if (device := kwargs.get("device")) is not None:
            wanted = names_cuda(device) or isinstance(device, int)
            return wanted, args, kwargs | {"device": CPU} if wanted else kwargs
        if func in _FOLLOW_SECOND_ARGUMENT and len(args) > 1 and isinstance(args[1], torch.Tensor):
            return self.session.on_device(args[1]), args, kwargs
        for index, argument in enumerate(args):
            spelled_out = func is torch.Tensor.to and index == 1 and type(argument) in (str, int)
            if spelled_out or (index and isinstance(argument, torch.device)):
                wanted = names_cuda(argument) or isinstance(argument, int)
                return wanted, (*args[:index], CPU if wanted else argument, *args[index + 1 :]), kwargs
        return None, args, kwargs

    @relay
    def operator(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        session, name = self.session, func.overloadpacket.__name__
        inputs = tensors_in([args, kwargs])
        on_host = [tensor for tensor in inputs if not session.on_device(tensor)]
        uses_device = len(on_host) < len(inputs)
        to_device = self._state.target
        if to_device is None:  # autograd itself makes zeros, as the gradient of an output that nothing used
            to_device = uses_device if inputs else self._state.differentiates_on_device
        if func.namespace != "aten":
            if self.custom.knows(func):
                return self.custom.run(func, args, kwargs, on_device=to_device)
            if uses_device:
                session.give_up(f"the custom operator {func} is not supported, since its code was not built here")
            return func(*args, **kwargs)
        if name == "lift_fresh" and to_device:  # how torch.tensor() hands over its data
            func = _aten.clone.default
        elif name in _CHANGE_NO_DATA or (torch.Tag.inplace_view in func.tags and "resize" not in name):
            return func(*args, **kwargs)
        elif func.is_view and func.has_kernel_for_dispatch_key(_COMPOSITE):
            with _Operators(self):  # in inference mode `reshape` and `to` arrive whole, and may copy
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        elif func.is_view:
            return func(*args, **kwargs)
        if not uses_device and not to_device:
            with session.device_work():
                return self._on_host(func, args, kwargs)
        if uses_device and name not in _ACCEPT_HOST_TENSORS and any(t.dim() and t.numel() for t in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu")
        self._watch(name)
        is_drawn_compactly = session.is_loading and is_compact_draw(func, args, kwargs)
        result = session.operate(func, args, kwargs, to_device=to_device)
        session.account.compact_draws += [list(result.shape)] if is_drawn_compactly else []
        return result

    def _watch(self, name: str) -> None:
        """What it does as its model is built is no part of the work that is timed."""
        session = self.session
        if name in session.briefing.watched_calls and not session.is_loading:
            session.account.watched_calls.setdefault(name, current_line(session.path))

    def _on_host(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        session = self.session
        if not session.briefing.builds_compactly:
            return (operators.shapes_only if session.briefing.is_survey else operators.compute)(func, args, kwargs)
        result = CompactOperators(operators.compute, draws=session.is_building).run(func, args, kwargs)
        if session.is_building and is_compact_draw(func, args, kwargs):
            session.account.compact_draws.append(list(result.shape))
        return result


def _host_type(named: Any) -> Any:
    """`torch.HalfTensor` for `torch.cuda.HalfTensor` or its name; None for anything else."""
    name = f"{named.__module__}.{named.__name__}" if isinstance(named, type) else str(named)
    return getattr(torch, name.removeprefix("torch.cuda."), None) if name.startswith("torch.cuda.") else None


class _Functions(TorchFunctionMode):
    def __init__(self, tensors: CudaTensors) -> None:
        super().__init__()
        self.tensors = tensors

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        # A subclass's own code goes first, and its call comes back here. Inside that call it would see a CPU tensor.
        overridden = any(kind is not torch.Tensor and kind.__torch_function__ is not _NO_OVERRIDE for kind in types)
        if overridden and torch._C._is_torch_function_enabled():
            return NotImplemented
        return self.tensors.function(func, args, kwargs or {})


class _Operators(DispatchMode):
    def __init__(self, tensors: CudaTensors) -> None:
        super().__init__()
        self.tensors = tensors

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self.tensors.operator(func, args, kwargs or {})


OUR_MODES = (_Functions, _Operators)
