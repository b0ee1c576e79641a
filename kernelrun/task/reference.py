"""The reference's own process: runs the user's reference file at given sizes."""

from __future__ import annotations

import contextlib
import inspect
import random
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from kernelrun import plain
from kernelrun.device.modes import DeviceRandom, names_cuda
from kernelrun.errors import Limitation
from kernelrun.profiles import WEIGHT_SEED
from kernelrun.source import parse_python
from kernelrun.task.axes import with_sizes
from kernelrun.task.cost import CostCounter
from kernelrun.task.forms import MODEL
from kernelrun.usercode import describe_error, lacks_resources, run_module
from kernelrun.wire import Channel, Message
from ptxsim.memory import Bytes


def serve(channel: Channel) -> None:
    """Answers each request with the problem, which the candidate may see, and then the answer."""
    while True:
        request = channel.receive().body
        try:
            with torch.no_grad():
                replies = _Reference(request).run()
        except BaseException as error:
            message, line = describe_error(error, request["path"])
            ours = isinstance(error, Limitation) or lacks_resources(error)
            replies = [Message({"error": message, "line": line, "limitation": ours})]
        for reply in replies:
            channel.send(reply)


class _CudaOnHost(TorchFunctionMode):
    """Lets a reference that asks for CUDA run without it."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device, self.random = torch.device(device), DeviceRandom()

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.cuda:
            return args[0]
        if names_cuda(kwargs.get("device")):
            with self.random.drawing():
                return func(*args, **kwargs | {"device": self.device})
        if func is torch.Tensor.to:
            args = tuple(self.device if names_cuda(argument) else argument for argument in args)
        return func(*args, **kwargs)


def _is_settings(value: object) -> bool:
    return all(isinstance(leaf, int | float | str) for leaf in plain.leaves(value))


def _function_hook(model: object, names: dict[str, Any]) -> Any:
    """In the functional form, the function that `Model.forward(x, fn=...)` calls unless it is given another."""
    hook = inspect.signature(model.forward).parameters.get("fn") if isinstance(model, torch.nn.Module) else None
    if hook is None:
        return None
    stated = hook.default not in (None, hook.empty)
    return hook.default if stated else names.get("module_fn", names.get("forward_fn"))


class _Reference:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.shapes_only: bool = request["shapes_only"]
        self.cuda = _CudaOnHost("meta" if self.shapes_only else "cpu")
        self.problem = Message({"calls": []})
        self.answer = Message({"outputs": [], "random": False})

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)
        self.cuda.random.seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)

    def made(self, make: Callable[[], Any]) -> Any:
        """For shapes only, builds on meta tensors; code that needs values gets real ones after all."""
        if not self.shapes_only:
            return make()
        with contextlib.suppress(Exception), torch.device("meta"):
            return make()
        return make()

    def prepared(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.prepared, value))
        if isinstance(value, torch.Tensor | torch.nn.Module):
            if self.shapes_only:
                return value.to("meta")
            if self.request["precise"] and (isinstance(value, torch.nn.Module) or value.is_floating_point()):
                return value.double()
        return value

    def run(self) -> list[Message]:
        request, path = self.request, self.request["path"]
        if str(Path(path).parent) not in sys.path:
            sys.path.append(str(Path(path).parent))
        vars(torch.cuda).update(is_available=lambda: "cuda" in request["source"])  # as the candidate is told
        tree = with_sizes(parse_python(request["source"], path), request["sizes"])
        with self.cuda if "cuda" in request["source"] else contextlib.nullcontext():
            self.seed(WEIGHT_SEED)
            names = self.made(lambda: run_module(tree, path, "reference", {}))
            self.seed(WEIGHT_SEED)
            init = self.made(lambda: list(names.get("get_init_inputs", list)()))
            self.problem.body |= {"init": self.encoded(init), **self.environment(names)}
            model = names[request["entry"]]
            if request["entry"] == MODEL:
                self.seed(WEIGHT_SEED)
                model = self.prepared(self.made(lambda: names[MODEL](*init)))
                if not request["training"]:
                    model.eval()
            for call in range(request["calls"]):
                self.seed(request["seed"] + call)
                inputs = self.made(names["get_inputs"])
                self.seed(WEIGHT_SEED + call)
                self.call(
                    model,
                    _function_hook(model, names),
                    self.prepared(list(inputs) if isinstance(inputs, list | tuple) else [inputs]),
                )
        self.answer.body["tolerance"] = [names.get(name) for name in ("ATOL", "RTOL")]
        return [self.problem, self.answer]

    def environment(self, names: dict[str, Any]) -> dict[str, Any]:
        """KernelBench runs a candidate in the reference's namespace, so it may lean on these names."""
        public = {name: value for name, value in names.items() if not name.startswith("_")}
        return {
            "settings": {name: self.encoded(value) for name, value in public.items() if _is_settings(value)},
            "hidden": list(public),
            "modules": {name: value.__name__ for name, value in public.items() if isinstance(value, types.ModuleType)},
        }

    def encoded(self, value: object) -> plain.Plain:
        blobs: list[Bytes] | None = None if self.shapes_only or self.request["precise"] else self.problem.blobs
        return plain.encode(value, lambda tensor: plain.encode_tensor(tensor, blobs))

    def call(self, model: Any, hook: Any, inputs: list[Any]) -> None:
        is_module = isinstance(model, torch.nn.Module)
        weights = [*model.parameters(), *model.buffers()] if is_module else []
        self.answer.body |= {
            "functional": hook is not None,
            "inputs": [list(tensor.shape) for tensor in plain.tensors_in(inputs)],
            "weights": [list(tensor.shape) for tensor in weights],
        }
        counter = CostCounter()
        state = torch.get_rng_state()
        if self.request["precise"]:
            torch.set_default_dtype(torch.float64)
        try:
            with contextlib.ExitStack() as stack:
                if self.shapes_only:
                    stack.enter_context(torch.device("meta"))
                if not self.request["binds_function"] or not is_module:
                    self.recorded(model, counter, inputs, {}, inputs)
                elif hook:  # the reference alone fixes the arguments and their order
                    model(*inputs, fn=lambda *args, **kwargs: self.recorded(hook, counter, args, kwargs, args))
                else:
                    self.recorded(model, counter, inputs, {}, [*inputs, *model.parameters()])
        except Exception as error:
            if not self.shapes_only or isinstance(error, Limitation):
                raise
            self.answer.body["meta_error"] = describe_error(error, self.request["path"])[0]
        finally:
            torch.set_default_dtype(torch.float32)
        for last in self.problem.body["calls"][-1:]:
            last["ends_forward"] = True
        held = plain.tensors_in(inputs) + weights
        self.answer.body["random"] |= not torch.equal(state, torch.get_rng_state())
        self.answer.body["operations"] = counter.operations + sum(tensor.numel() for tensor in held)
        self.answer.body["bytes"] = 2 * counter.largest_result + sum(tensor.nbytes for tensor in held)

    def recorded(self, function: Any, counter: CostCounter, args: Any, kwargs: dict[str, Any], passed: Any) -> Any:
        """Runs the reference, and keeps what the candidate is to be called with."""
        call = {"args": self.encoded(list(passed)), "kwargs": self.encoded(kwargs), "ends_forward": False}
        self.problem.body["calls"].append(call)
        with counter if self.shapes_only else contextlib.nullcontext():
            result = function(*args, **kwargs)
        outputs = [torch.as_tensor(leaf) for leaf in plain.leaves(result)]
        if not outputs:
            raise ValueError("it returns nothing to compare")
        blobs = None if self.shapes_only else self.answer.blobs
        self.answer.body["outputs"].append([plain.encode_tensor(output, blobs) for output in outputs])
        return result
