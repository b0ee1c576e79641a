"""The reference's own process: runs the user's reference file at given sizes."""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import hashlib
import inspect
import random
import sys
import types
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from validator.device import attention, plain
from validator.device.large_tensors import LargeTensors
from validator.device.modes import unintercepted
from validator.device.products import WideProducts
from validator.device.weights import key_of, redrawn, weights_of
from validator.model.errors import Limitation
from validator.model.trial import Step, Trial, Values
from validator.ptxsim.memory import Bytes
from validator.sandbox.source import parse_python
from validator.sandbox.usercode import describe_error, lacks_resources, run_module
from validator.sandbox.wire import Channel, Message
from validator.tasks import gpu_answers
from validator.tasks.axes import with_sizes
from validator.tasks.binding import bind
from validator.tasks.blanks import Blanks
from validator.tasks.choices.guide import Guide, latitude_of
from validator.tasks.choices.mode import Choices
from validator.tasks.cost import CostCounter
from validator.tasks.cuda_on_host import CudaOnHost
from validator.tasks.foreign import place_of
from validator.tasks.forms import HARNESS, MODEL
from validator.tasks.gelu import OtherGelu
from validator.tasks.integers import Uses, enlarge
from validator.tasks.jitter import Jitter, off_the_kinks
from validator.tasks.latitude import Said
from validator.tasks.layouts import laid_out
from validator.tasks.padding import spoil_padding
from validator.tasks.parcel import Parcel
from validator.tasks.recorder import Recorder
from validator.tasks.results import Result
from validator.tasks.small_values import DirectReads, NoOutline, SmallValues
from validator.tasks.task import tensors_in
from validator.tasks.values import Drawer


def serve(channel: Channel) -> None:
    """Answers each request with the problem, which the candidate may see, and then the answer."""
    attention.install()
    gpu_answers.for_torch()
    while True:
        message = channel.receive()
        request = message.body
        try:
            with torch.no_grad():
                replies = _Reference(request, message.blobs).run()
        except BaseException as error:
            text, line = describe_error(error, request["path"])
            ours = isinstance(error, Limitation | NoOutline) or lacks_resources(error)
            replies = [Message({"error": text, "line": line, "limitation": ours})]
        del message
        if request["trial"]["folding"] or request["trial"]["compact"]:
            gc.collect()  # large tensors may hang on cycles
        while replies:  # nothing large stays behind
            channel.send(replies.pop(0))


def _is_settings(value: object) -> bool:
    return all(isinstance(leaf, int | float | str) for leaf in plain.leaves(value))


def _first_blob(call: dict[str, Any]) -> int:
    arguments = [*call["args"], *(value for _, value in call["kwargs"]["items"])]
    return int(arguments[0].get("blob", -1)) if arguments and isinstance(arguments[0], dict) else -1


def _function_hook(model: object, names: dict[str, Any]) -> Any:
    """In the functional form, the function that `Model.forward(x, fn=...)` calls unless it is given another."""
    hook = inspect.signature(model.forward).parameters.get("fn") if isinstance(model, torch.nn.Module) else None
    if hook is None:
        return None
    stated = hook.default not in (None, hook.empty)
    return hook.default if stated else names.get("module_fn", names.get("forward_fn"))


class _Reference:
    def __init__(self, request: dict[str, Any], blobs: list[Bytes]) -> None:
        self.blobs = blobs
        self.guides: list[Guide] = []
        self.harness: Any = None  # of a task in another format
        self.said = Said()
        self.request, self.trial = request, Trial.model_validate(request["trial"])
        self.shapes_only, self.precise = self.trial.extent == "survey", request["precision"] is not None
        whole = self.shapes_only or self.trial.device == "cuda"  # else each step's rounding is to be seen
        self.small_values = SmallValues(request["small_values"]) if request["small_values"] else None
        self.on_meta = self.shapes_only and not self.small_values
        self.large = LargeTensors(is_compact=self.trial.is_compact)
        self.cuda = CudaOnHost("meta" if self.on_meta else "cpu", keeps_layers_whole=whole)
        self.problem = Message({"calls": []})
        self.answer = Message({"outputs": [], "names": [], "random": False})
        self.keys: dict[str, str] = {}  # of each weight's initial value
        self.narrowest = torch.float32
        self.weight_types: dict[str, torch.dtype] = {}
        self.pending: dict[str, plain.Plain] | None = None  # new weights, by key, for the next call
        self.parcel = Parcel(
            None if self.on_meta or self.precise else self.problem.blobs,
            repeats=bool(self.trial.steps or self.trial.draws),
        )
        if small := self.small_values:  # lengths and offsets then steer the candidate as they do the reference
            self.parcel.has_values = lambda tensor: small.is_known(tensor) and not tensor.is_floating_point()
        self.kinks = torch.Generator().manual_seed(0)
        self.enlarged: Uses | None = None
        self.encoded = self.parcel.encode
        self.changed: dict[int, bool] = {}  # for each argument's blob: whether the reference itself changes it

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        self.cuda.random.seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)

    def made(self, make: Callable[[], Any]) -> Any:
        """For shapes only, builds on meta tensors; code that needs values gets real ones after all."""
        if not self.on_meta:
            return make()
        with contextlib.suppress(Exception), torch.device("meta"):
            return make()
        with mock.patch.object(self.cuda, "device", torch.device("cpu")):
            return make()

    def prepared(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.prepared, value))
        if type(value) is dict:
            return {key: self.prepared(item) for key, item in value.items()}
        if isinstance(value, torch.nn.Module):
            return value.to("meta") if self.on_meta else value.double() if self.precise else value
        if not isinstance(value, torch.Tensor):
            return value
        tensor = value.detach().to("meta") if self.on_meta else value.detach()
        if self.request["casts_to"] and tensor.is_floating_point():
            tensor = tensor.to(plain.constant_named(self.request["casts_to"]))
        if tensor.is_floating_point() and tensor.element_size() > 1:  # quantised values keep their type
            self.narrowest = min(self.narrowest, tensor.dtype, key=lambda dtype: dtype.itemsize)
            tensor = tensor.double() if self.precise else tensor
            if self.trial.backward and self.request["precision"] in (1, -1):
                tensor = off_the_kinks(tensor, self.request["precision"], self.kinks)
        if self.trial.layout != "as-drawn":
            drawn, tensor = tensor, laid_out(tensor, self.trial.layout)
            self.parcel.exact_layouts += [] if tensor is drawn else [tensor]
        return tensor.requires_grad_(self.trial.backward and tensor.is_floating_point())

    def run(self) -> list[Message]:
        request, trial, path = self.request, self.trial, self.request["path"]
        if str(Path(path).parent) not in sys.path:
            sys.path.append(str(Path(path).parent))
        with self.cuda, self.modes():
            names = self.module(trial.sizes)
            self.harness = names.get(HARNESS)
            model = self.model(names)
            seed = trial.seed - 1
            for call, step in enumerate(trial.script):
                seed += step.fresh or not call
                if step.new_weights or (not call and not any(step.new_weights for step in trial.steps)):
                    with self.large.drawing_compactly():
                        self.redraw(model, step.weight)
                if trial.only_call in (None, call):
                    forward = functools.partial(self.forward, names, model, call, step, seed)
                    with self.large.folding(trial.folding):
                        forward(trial.weight_seed + call)
            if trial.draws:
                self.draw_again(forward)
        self.answer.body |= {"tolerance": [names.get(name) for name in ("ATOL", "RTOL")], "keys": self.keys}
        self.answer.body["said"] = self.said.model_dump()
        self.answer.body["mixes_rows"] = self.large.mixed_rows
        self.answer.body["latitude"] = latitude_of(self.guides).model_dump()
        if request["signature"] and request["signature"]["returns_nothing"]:  # its first input is its to overwrite
            self.changed |= {_first_blob(call): True for call in self.problem.body["calls"]}
        self.answer.body["left_alone"] = [blob for blob, changed in self.changed.items() if not changed]
        if self.answer.body["outputs"]:
            self.problem.body["bait"] = {k: v for k, v in self.answer.body["outputs"][0][0].items() if k != "blob"}
        return [self.problem, self.answer]

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        if self.small_values:
            with self.small_values, DirectReads(self.small_values):
                yield
        else:
            with self.large if self.trial.folding or self.trial.is_compact else contextlib.nullcontext():
                yield

    def forward(self, names: dict[str, Any], model: Any, call: int, step: Step, input_seed: int, seed: int) -> None:
        """One pass. `seed` is for the random numbers that it draws itself, on both sides."""
        first_new_call = len(self.problem.body["calls"])
        sizes = self.trial.sizes if step.sizes is None else step.sizes
        get_inputs = (self.module(sizes | step.constants) if step.reconfigures else names)["get_inputs"]
        with self.large.drawing_compactly():
            inputs = self.inputs(get_inputs, input_seed, step)
        if step.evaluates:
            model.eval()
        model, inputs = self.prepared(model), self.prepared(inputs)
        values = step.values or self.trial.values or Values()
        if values.pattern == "padding":
            spoil_padding(model, inputs)
        if values.pattern == "integers":
            self.enlarged = enlarge(inputs, values, self.sizes(model, inputs), widened=self.precise)
        self.seed(seed)
        self.call(model, _function_hook(model, names), inputs)
        for place, made in enumerate(self.problem.body["calls"][first_new_call:]):
            made |= {"step": call, "place": place, "in_place": step.in_place, "seed": seed}
            made |= {"evaluates": step.evaluates, "repeats": step.repeats if made["ends_forward"] else 0}
            made["redrawn"], self.pending = self.pending, None

    def sizes(self, model: Any, inputs: list[Any]) -> set[int]:
        """Every side and integer argument that the candidate is given."""
        tensors = [*plain.tensors_in(inputs), *(model.parameters() if isinstance(model, torch.nn.Module) else ())]
        numbers = {leaf for leaf in plain.leaves([self.problem.body["init"], inputs]) if type(leaf) is int}
        return numbers | {side for tensor in tensors for side in tensor.shape}

    def draw_again(self, forward: Callable[[int], None]) -> None:
        """Repeats the last pass for the candidate's draws, and then twice as often for the judge alone."""
        draws, states = self.trial.draws, set()
        for draw in range(3 * draws):
            if draw == draws:
                shown = len(self.problem.body["calls"])
            # The candidate is told this seed, and must not learn the inputs' from it.
            forward(int.from_bytes(hashlib.sha256(f"{self.trial.seed} {draw}".encode()).digest()[:4], "big") >> 1)
            states.add(zlib.crc32(torch.get_rng_state().numpy().data))
        del self.problem.body["calls"][shown:]
        self.answer.body["reseeds"] = len(states) == 1

    def module(self, changed: Mapping[str, float]) -> dict[str, Any]:
        path = self.request["path"]
        tree = with_sizes(parse_python(self.request["source"], path), {**self.trial.constants, **changed})
        self.seed(self.trial.weight_seed)
        names: dict[str, Any] = self.made(lambda: run_module(tree, path, "_reference", {}))
        for constraint in self.request["constraints"]:
            if not eval(constraint, dict(names)):
                raise ValueError(f"its constraint `{constraint}` does not hold")
        return names

    def model(self, names: dict[str, Any]) -> Any:
        self.seed(self.trial.weight_seed)
        init = self.made(lambda: list(names.get("get_init_inputs", list)()))
        self.problem.body |= {"init": self.encoded(init), **self.environment(names)}
        if self.request["entry"] != MODEL:
            return names[self.request["entry"]]
        self.seed(self.trial.weight_seed)
        with self.cuda.building(), self.large.drawing_compactly() as self.answer.body["compact_draws"]:
            model = self.made(lambda: names[MODEL](*init))
        if self.request["casts_to"] and isinstance(model, torch.nn.Module):
            model = model.to(plain.constant_named(self.request["casts_to"]))
        self.keys = {name: key_of(name, weight) for name, weight in weights_of(model).items()}
        self.weight_types = {name: weight.dtype for name, weight in weights_of(model).items()}
        if self.request["copies_weights"] and isinstance(model, torch.nn.Module) and not self.shapes_only:
            self.problem.body["state"] = self.encoded(dict(model.state_dict()))
        return model if self.request["training"] else model.eval()

    def redraw(self, model: Any, only: str) -> None:
        for name, weight in weights_of(model).items():
            if name in self.trial.redrawn and (not only or self.keys[name] == self.keys[only]):
                how = self.trial.redrawn_as
                if how != "zero" and not weight.requires_grad:  # its signs and zeros may be structure
                    how = "near"
                weight.copy_(redrawn(weight.to(self.weight_types[name]), self.keys[name], self.trial.seed, how))
                self.pending = self.pending or {}
                if not self.request["binds_function"]:
                    self.pending[self.keys[name]] = self.encoded(weight)
        self.parcel.changed_since_packed()

    def inputs(self, get_inputs: Callable[[], Any], seed: int, step: Step) -> list[Any]:
        values = step.values or self.trial.values
        if self.harness:
            self.harness.has_own_values = values is None

        def draw(seed: int) -> list[Any]:
            self.seed(seed)
            with contextlib.nullcontext() if self.shapes_only else Blanks() as blanks:
                drawn = self.made(get_inputs)
            self.parcel.blanks = blanks.among(drawn) if blanks else set()
            return list(drawn) if isinstance(drawn, list | tuple) else [drawn]

        if values is None or values.pattern in ("integers", "padding") or self.shapes_only:
            return draw(seed)
        domains = {int(place): (low, high) for place, (low, high) in self.request["domains"].items()}
        configuration = ascii([self.trial.sizes if step.sizes is None else step.sizes, self.trial.constants])
        configuration += ascii([self.trial.folding, self.trial.compact])
        return list(Drawer(draw, seed, domains, configuration).inputs(values))

    def environment(self, names: dict[str, Any]) -> dict[str, Any]:
        """KernelBench runs a candidate in the reference's namespace, so it may lean on these names."""
        public = {name: value for name, value in names.items() if not name.startswith("_")}
        return {
            "settings": {name: self.encoded(value) for name, value in public.items() if _is_settings(value)},
            "hidden": list(public),
            "modules": {name: value.__name__ for name, value in public.items() if isinstance(value, types.ModuleType)},
        }

    def call(self, model: Any, hook: Any, inputs: list[Any]) -> None:
        is_module = isinstance(model, torch.nn.Module)
        weights = [*model.parameters(), *model.buffers()] if is_module else []
        held = plain.tensors_in(inputs) + weights
        self.parcel.weights = {weight.untyped_storage()._cdata for weight in weights}
        self.answer.body |= {
            "functional": hook is not None,
            "has_buffers": is_module and any(buffer.is_floating_point() for buffer in model.buffers()),
            "inputs": [list(tensor.shape) for tensor in plain.tensors_in(inputs)],
            "weights": [list(tensor.shape) for tensor in weights],
        }
        counter = CostCounter(self.request["path"], held, on_meta=self.on_meta)
        state = torch.get_rng_state()
        if self.precise:
            torch.set_default_dtype(torch.float64)
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(torch.set_grad_enabled(self.trial.backward))
                if self.on_meta:
                    stack.enter_context(torch.device("meta"))
                elif not self.request["traced"] and self.request["may_be_narrow"]:
                    stack.enter_context(WideProducts())
                if not self.request["binds_function"] or not is_module:
                    self.recorded(model, counter, inputs, {}, (inputs, {}))
                elif hook:  # the reference alone fixes the arguments and their order
                    model(
                        *inputs, fn=lambda *args, **kwargs: self.recorded(hook, counter, args, kwargs, (args, kwargs))
                    )
                elif self.request["signature"]:
                    self.recorded(model, counter, inputs, {}, bind(model, inputs, self.request["signature"]))
                else:
                    self.recorded(model, counter, inputs, {}, ([*inputs, *model.parameters()], {}))
        except (Exception, NoOutline) as error:
            if not self.shapes_only or isinstance(error, Limitation):
                raise
            self.answer.body["meta_error"] = describe_error(error, self.request["path"])[0]
            self.answer.body["meta_error_type"] = type(error).__name__
        finally:
            torch.set_default_dtype(torch.float32)
        for last in self.problem.body["calls"][-1:]:
            last["ends_forward"] = True
        self.answer.body["random"] |= not torch.equal(state, torch.get_rng_state())
        self.answer.body["operations"] = counter.operations + sum(tensor.numel() for tensor in held)
        self.answer.body["held_bytes"] = sum(tensor.nbytes for tensor in held)
        self.answer.body["bytes"] = 2 * counter.largest_result + self.answer.body["held_bytes"]
        self.answer.body |= {
            "compact": counter.compact.totals(),
            "narrow": counter.narrow,
            "quantises": counter.quantises,
            "axis_indices": sorted(counter.axis_indices),
            "has_doubles": counter.has_doubles or any(tensor.dtype == torch.float64 for tensor in held),
            "largest_result": counter.most_elements,
            "operators": counter.operators,
            "families": sorted(counter.families),
            "work": [*counter.work.items()],
            "program": counter.program.hexdigest(),
            "chooses": counter.chooses or "meta_error" in self.answer.body,
            "smallest_group": counter.smallest_group,
            "huge_numbers": sorted(counter.huge_numbers),
            "broadcast": sorted(counter.broadcast - counter.not_broadcast),
            "not_broadcast": sorted(counter.not_broadcast - counter.broadcast),
        }

    def recorded(self, function: Any, counter: CostCounter, args: Any, kwargs: dict[str, Any], passed: Any) -> Any:
        """Runs the reference, and keeps the arguments and keywords that the candidate is to be `passed`."""
        self.parcel.changed_since_packed()
        call = {"args": self.encoded(list(passed[0])), "kwargs": self.encoded(passed[1]), "ends_forward": False}
        call |= {"returns": True, "written": []}  # these stand where it cannot run on shapes alone
        self.problem.body["calls"].append(call)
        whole = Result(self.trial, self.parcel, call, function, passed)
        if self.request["compares_arguments"]:
            whole.watch_arguments()
        if self.trial.buffers:
            whole.watch_buffers()
        recorder = Recorder(self.trial, self.answer.blobs) if self.request["traced"] else None
        if recorder:
            recorder.begin(function, args, kwargs, self.parcel.weights, len(self.problem.body["calls"]))
        compares = self.request["guidance"] and self.request["guidance"]["compares"]
        before = copy.deepcopy(list(args)) if compares else []
        with recorder or self.observer(counter), contextlib.nullcontext() if compares else self.guided():
            with self.enlarged.watching() if self.enlarged else contextlib.nullcontext():
                result = function(*args, **kwargs)
            with unintercepted():
                named = whole.outputs(result)
                for blob, changed in self.parcel.changed_since_packed().items():
                    self.changed[blob] = changed or self.changed.get(blob, False)
                self.changed |= dict.fromkeys(self.overwritten(function, call), True)
            differentiated = list(named.values())
            if self.trial.buffers:
                named |= whole.buffers(self.keys)
            if self.trial.backward:
                named |= whole.gradients(differentiated, {} if self.request["binds_function"] else self.keys)
        if compares:
            self.compare(before, result, is_own_test=compares == "own-test")
        outputs, names = list(named.values()), list(named)
        counter.returned(outputs)
        self.answer.body["unread"] = [counter.is_unread(argument) for argument in whole.arguments]
        if recorder:
            self.answer.body.setdefault("trace", []).extend(recorder.finish(outputs))
            self.answer.body["movements"] = [*self.answer.body.get("movements", []), *recorder.movements.found]
        blobs = None if self.shapes_only else self.answer.blobs
        self.answer.body["outputs"].append([plain.encode_tensor(output, blobs) for output in outputs])
        self.answer.body["names"].append(names)
        return result

    def overwritten(self, function: Any, call: dict[str, Any]) -> Iterator[int]:
        """The blobs of the arguments that the user lets the kernel overwrite."""
        for given in self.request["overwrites"]:
            place = given if isinstance(given, int) else place_of(function, given, len(call["args"]))
            if place is None or not 0 <= place < len(call["args"]):
                raise ValueError(f"`overwrites` names {given!r}, and the reference has no such argument")
            yield from (tensor["blob"] for tensor in tensors_in(call["args"][place]) if "blob" in tensor)

    def observer(self, counter: CostCounter) -> contextlib.AbstractContextManager[object]:
        precision = self.request["precision"]
        if self.shapes_only:
            return counter.counting()
        if precision == "other-gelu":
            return OtherGelu(self.request["source"])
        return Jitter(precision, self.narrowest) if precision else contextlib.nullcontext()

    def sent(self, encoded: dict[str, Any]) -> torch.Tensor:
        stride = torch.empty(encoded["shape"], device="meta").stride()
        return plain.decode_tensor(encoded | {"stride": stride}, self.blobs)

    def compare(self, arguments: list[Any], wanted: Any, *, is_own_test: bool) -> None:
        """Puts the candidate's outputs of this call to the task's own comparison."""
        calls, call = self.request["guidance"]["outputs"], len(self.answer.body["outputs"])
        if call >= len(calls) or self.said.objection is not None:
            return
        sent = (self.sent(got).clone() for _, got in calls[call])
        got = tree_map_only(torch.Tensor, lambda _: next(sent), wanted)
        # Copies, since a comparison may run the reference again, which may overwrite its arguments.
        judge = functools.partial(self.harness.compare, is_own_test=is_own_test)
        if not (found := judge(*copy.deepcopy((arguments, wanted)), got)).accepts:
            is_fair = judge(*copy.deepcopy((arguments, wanted)), copy.deepcopy(wanted)).accepts
            self.said = Said(objection=f"{found.message:.300}.", accepts_the_reference=is_fair)

    def guided(self) -> contextlib.AbstractContextManager[object]:
        """For the next call, if the judge has sent the candidate's outputs."""
        guidance, call = self.request["guidance"], len(self.guides)
        if guidance is None or call >= len(guidance["outputs"]):
            return contextlib.nullcontext()

        outputs = [(self.sent(usual), self.sent(got)) for usual, got in guidance["outputs"][call]]
        self.guides.append(Guide(outputs, guidance["turn"] and tuple(guidance["turn"])))
        return Choices(self.guides[-1], self.narrowest)
