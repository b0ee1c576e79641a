"""`torch.cuda` and its neighbours, as they answer on a machine with one GPU."""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from validator.guest import cuda_settings, graphs
from validator.guest.blame import relay
from validator.guest.session import Session
from validator.guest.surroundings import Answers
from validator.model import trace
from validator.ptxsim.gpus import DEFAULT_SHARED, REGISTERS, WARP, Gpu
from validator.ptxsim.limits import MAX_THREADS

_CONSTANT_ANSWERS: dict[str, object] = {
    "is_available": True,
    "is_initialized": True,
    "is_bf16_supported": True,
    "device_count": 1,
    "current_device": 0,
    "is_tf32_supported": True,
    "memory_summary": "",
    "get_allocator_backend": "native",
    **dict.fromkeys(("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"), 0),
    **dict.fromkeys(("memory_cached", "max_memory_cached"), 0),
    **dict.fromkeys(("init", "set_device", "empty_cache", "ipc_collect", "_sleep")),
    **dict.fromkeys(("reset_peak_memory_stats", "reset_accumulated_memory_stats", "reset_max_memory_allocated")),
    "reset_max_memory_cached": None,
}
# What `torch.accelerator` calls the same as `torch.cuda` does.
_OF_ANY_ACCELERATOR = ("is_available", "device_count", "current_stream", "set_stream", "synchronize", "empty_cache")
_TENSOR_TYPES = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_CUDNN_VERSION = 91900


def _properties(gpu: Gpu) -> dict[str, object]:
    return {
        "name": f"NVIDIA {gpu.name}",
        "major": gpu.arch // 10,
        "minor": gpu.arch % 10,
        "total_memory": gpu.memory_gigabytes << 30,
        "multi_processor_count": gpu.multiprocessors,
        "max_threads_per_multi_processor": gpu.threads,
        "max_threads_per_block": MAX_THREADS,
        "warp_size": WARP,
        "shared_memory_per_block": DEFAULT_SHARED,
        "shared_memory_per_block_optin": gpu.most_shared,
        "shared_memory_per_multiprocessor": gpu.shared_bytes,
        "regs_per_multiprocessor": REGISTERS,
        "L2_cache_size": gpu.l2_megabytes << 20,
    }


def _returning(value: object) -> Callable[..., object]:
    return lambda *args, **kwargs: value


def _stream_api(session: Session, surroundings: Answers) -> dict[str, object]:
    def order(action: Any, stream: int = 0, event: int = 0) -> None:
        if refusal := session.order(trace.Order(action=action, stream=stream, event=event)).refusal:
            raise RuntimeError(refusal)

    class Event:
        def __init__(self, *args: object, **kwargs: object) -> None:
            self.cuda_event = session.handle()

        def record(self, stream: Stream | None = None) -> None:
            order("record", (stream or current_stream()).cuda_stream, self.cuda_event)

        def wait(self, stream: Stream | None = None) -> None:
            order("wait", (stream or current_stream()).cuda_stream, self.cuda_event)

        def synchronize(self) -> None:
            order("sync-event", event=self.cuda_event)

        def query(self) -> bool:
            self.synchronize()
            return True

        def elapsed_time(self, end: Event) -> float:
            session.account.identified_device = True
            return surroundings.elapsed_milliseconds()

    class Stream:
        device, device_index, priority = torch.device("cuda", 0), 0, 0

        def __init__(self, *args: object, handle: int | None = None, **kwargs: object) -> None:
            self.cuda_stream = session.handle() if handle is None else handle
            self._entered: list[int] = []
            if handle is None:
                order("create-non-blocking", self.cuda_stream)

        @staticmethod
        def priority_range() -> tuple[int, int]:
            return 0, -3

        def __eq__(self, other: object) -> bool:
            return isinstance(other, Stream) and other.cuda_stream == self.cuda_stream

        def __hash__(self) -> int:
            return self.cuda_stream

        def __enter__(self) -> Stream:
            self._entered.append(session.thread.stream)
            set_stream(self)
            return self

        def __exit__(self, *exception: object) -> None:
            session.thread.stream = self._entered.pop()

        def synchronize(self) -> None:
            order("sync-stream", self.cuda_stream)

        def query(self) -> bool:
            self.synchronize()
            return True

        def record_event(self, event: Event | None = None) -> Event:
            event = event or Event()
            event.record(self)
            return event

        def wait_event(self, event: Event) -> None:
            event.wait(self)

        def wait_stream(self, other: Stream) -> None:
            self.wait_event(other.record_event())

    def current_stream(device: object = None) -> Stream:
        return Stream(handle=session.thread.stream)

    def set_stream(stream: Stream) -> None:
        session.thread.stream = stream.cuda_stream

    return {
        "Event": Event,
        "Stream": Stream,
        "current_stream": current_stream,
        "set_stream": set_stream,
        "default_stream": lambda device=None: Stream(handle=0),
        "stream": lambda stream: stream or contextlib.nullcontext(),
        "StreamContext": lambda stream: stream or contextlib.nullcontext(),
        "ExternalStream": lambda stream_ptr, device=None: Stream(handle=stream_ptr),
        "synchronize": lambda device=None: order("sync-device"),
    }


@contextlib.contextmanager
def _no_context(*args: object, **kwargs: object) -> Iterator[None]:
    yield


def _as_another_module(convert: Callable[..., Any]) -> Callable[..., Any]:
    """TorchScript gives a new module with the same weights, so `self.fast = torch.jit.script(self)` makes no cycle."""

    @relay
    def converted(*args: Any, **kwargs: Any) -> Any:
        result = convert(*args, **kwargs)
        if not isinstance(result, torch.nn.Module):
            return result
        other = object.__new__(type(result))
        vars(other).update(vars(result), _modules=dict(result._modules))
        return other

    return converted


def _compile(model: Any = None, *args: object, **options: object) -> Any:
    """Compilation keeps eager semantics, so the eager code is what gets audited."""
    return model if model is not None else lambda function: function


def _set_default_tensor_type(kind: Any) -> None:
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    torch.set_default_dtype(getattr(torch, name.rpartition(".")[2]).dtype)
    torch.set_default_device("cuda" if ".cuda." in name else None)


def install(session: Session, surroundings: Answers) -> None:
    def refusing(what: str) -> Callable[..., NoReturn]:
        return lambda *args, **kwargs: session.give_up(f"{what} is not supported")

    def identifying(value: object) -> Callable[..., object]:
        def answer(device: object = None) -> object:
            session.account.identified_device = True
            return value

        return answer

    def seed(number: int) -> None:
        session.tell(trace.Seed(seed=int(number)))

    class Properties(types.SimpleNamespace):
        def __getattr__(self, name: str) -> NoReturn:
            session.give_up(f"the device property {name} is not supported")

    class Generators:
        __getitem__ = __iter__ = __len__ = refusing("the state of the GPU's random generator")

    class TensorType(type):
        """Such as `torch.cuda.FloatTensor`."""

        __call__ = refusing("making a tensor from its type")

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, torch.Tensor) and value.type() == f"torch.cuda.{cls.__name__}"

    cuda: dict[str, object] = {name: _returning(value) for name, value in _CONSTANT_ANSWERS.items()}
    for kind in _TENSOR_TYPES:
        members = {"__module__": "torch.cuda", "dtype": getattr(torch, f"{kind}Tensor").dtype}
        cuda[f"{kind}Tensor"] = TensorType(f"{kind}Tensor", (), members)
    cuda |= _stream_api(session, surroundings)
    cuda |= graphs.torch_api(session)
    properties = _properties(session.gpu)
    cuda |= {
        "device": _no_context,
        "device_of": _no_context,
        "manual_seed": seed,
        "manual_seed_all": seed,
        "memory_stats": lambda device=None: collections.defaultdict(int),
        "get_arch_list": lambda: [f"sm_{session.arch}"],
        "get_device_name": identifying(properties["name"]),
        "get_device_capability": identifying(divmod(session.arch, 10)),
        "get_device_properties": identifying(Properties(**properties)),
        "mem_get_info": _returning((properties["total_memory"],) * 2),
        "default_generators": Generators(),
        "_lazy_init": refusing("this use of torch.cuda"),  # everything else that needs a GPU comes through here
    }
    vars(torch.cuda).update(cuda)
    vars(torch.cuda.nvtx).update(range_push=_returning(0), range_pop=_returning(0), mark=_returning(0))
    vars(torch.cuda.profiler).update(start=_returning(None), stop=_returning(None), profile=_no_context)
    vars(torch.cuda.nvtx).update(range_start=_returning(0), range_end=_returning(None))
    vars(torch.accelerator).update({name: cuda[name] for name in _OF_ANY_ACCELERATOR})
    vars(torch.accelerator).update(
        current_accelerator=_returning(torch.device("cuda")), current_device_index=_returning(0)
    )
    vars(torch._C).update(_cuda_getCurrentRawStream=lambda device: session.thread.stream, _cuda_getDevice=_returning(0))
    vars(torch.backends.cuda).update(is_built=_returning(True), is_flash_attention_available=_returning(True))
    cuda_settings.install()
    cudnn = {"is_acceptable": False, "is_available": True, "version": _CUDNN_VERSION}
    vars(torch.backends.cudnn).update({name: _returning(value) for name, value in cudnn.items()})
    vars(torch.version).update(cuda="13.0")
    vars(torch).update(compile=_compile, set_default_tensor_type=_set_default_tensor_type)
    vars(torch.jit).update(dict.fromkeys(("freeze", "optimize_for_inference"), _compile))
    vars(torch.jit).update(script=_as_another_module(torch.jit.script), trace=_as_another_module(torch.jit.trace))
