"""The device as a test suite has it: in the suite's own process, for as long as that lives."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import torch

from validator.device import answers, operators, plain, products
from validator.device.buffers import RAW_BLOCK
from validator.device.machine import InvalidPointer
from validator.device.modes import unintercepted
from validator.frontends import cache
from validator.guest.blame import CPU_BUILD, relay
from validator.guest.graphs import IN_TF32
from validator.guest.session import Session
from validator.model import trace
from validator.model.answers import Answer, Module
from validator.model.briefing import Setup
from validator.model.errors import Limitation, TooLarge
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.memory import Bytes, lazy_bytes
from validator.sandbox.build_request import BuildRequest, BuildResult
from validator.suite import gpu_precision
from validator.suite.ledger import Ledger
from validator.suite.machine import CheckingMachine
from validator.suite.unwritten import is_poisoning

_MULTIPLY_ADDS_PER_SECOND = 2e9  # of the budget
_MAY_MULTIPLY_SIZES = ("repeat", "repeat_interleave", "embedding", "index", "index_select", "gather", "one_hot")
_LEAST_FORETOLD = 1 << 24  # the product of its operands' sizes, for an operator's cost to be worked out beforehand


class LiveSession(Session):
    def __init__(self, setup: Setup, ledger: Ledger) -> None:
        super().__init__(setup)
        self._ledger = ledger
        self.machine = CheckingMachine(ledger, self.configurations)
        self._tensors = self.machine.tensors
        self._captured_uploads: set[int | None] = set()  # which a graph copies again at each replay

    def holds(self, storage: torch.UntypedStorage) -> bool:
        return self._tensors.holds(storage)

    def address(self, tensor: torch.Tensor) -> int | None:
        if not self.on_device(tensor):
            return None
        with self.device_work():
            return self._tensors.allocation_of(tensor).address + int(tensor.storage_offset()) * tensor.element_size()

    def view(self, address: int, dtype: torch.dtype, shape: list[int], stride: list[int]) -> torch.Tensor:
        return self._tensors.view(address, dtype, shape, stride)

    def allocate(self, size: int) -> torch.Tensor:
        with self.device_work():
            self._tensors.before_allocating()
            self._tensors.require_room(size)
            block = torch.from_numpy(lazy_bytes(size))
            self._tensors.add(block, RAW_BLOCK, is_written=False)
            return block

    def upload(self, data: Bytes) -> int:
        self.machine.blobs.append(data)
        return len(self.machine.blobs) - 1

    @contextlib.contextmanager
    def device_work(self) -> Iterator[None]:
        with self.lock, unintercepted():
            try:
                yield
            except TooLarge as gap:
                self._ledger.give_up("too-large", str(gap))
            except (Limitation, Unsupported) as gap:
                self.give_up(str(gap))

    def give_up(self, reason: str) -> NoReturn:
        self._ledger.give_up("unsupported", reason)

    def build(self, request: BuildRequest, origins: dict[str, str]) -> tuple[BuildResult, list[Bytes]]:
        request = request.model_copy(update={"arch": self.arch})
        with self.device_work():
            started = time.process_time()
            result, library = cache.build_here(request)
            self._ledger.test.started += time.process_time() - started  # so that a cold cache skips no test
            if result.status == "undecided":
                raise Limitation(f"it could not be built: {result.message}")
            self.machine.sources.add_build(cache.key_of(request), request, origins, library)
            return result, [np.frombuffer(library, np.uint8)]

    def load(self, ptx: str) -> int:
        """It is called while a library loads, where no exception can pass. So only a launch gives up."""
        test = self._ledger.test
        earlier_gap = test.gap
        try:
            return super().load(ptx)
        except BaseException:
            if test.gap is earlier_gap:
                raise
            self.machine.skip_module()
            self.modules.append(Module(kernels={}, variables={}))
            return len(self.modules) - 1

    def tell(self, event: trace.Event) -> None:
        self.ask(event)

    def ask(self, event: trace.Event) -> tuple[Answer, list[Bytes]]:
        blobs: list[Bytes] = []
        with self.device_work():
            if isinstance(event, trace.Launch):
                self._require_time()
            try:
                result = self.machine.apply(event)
            except InvalidPointer:
                return Answer(refusal="invalid argument"), []
            if isinstance(event, trace.Copy) and event.blob is not None and event.blob not in self._captured_uploads:
                self.machine.blobs[event.blob] = lazy_bytes(0)
            return answers.answer_to(self.machine, event, result, blobs), blobs

    def submit(self, event: trace.Launch | trace.Copy | trace.Fill) -> Answer:
        if self.capture and isinstance(event, trace.Copy):
            self._captured_uploads.add(event.blob)
        return super().submit(event)

    def _require_time(self) -> None:
        budget = self._ledger.settings.budget_seconds
        if time.process_time() - self._ledger.test.started > budget:
            raise TooLarge(f"it ran for over {budget:g} s of processor time; raise --budget")

    @relay
    def run_operator(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any:
        name = func.overloadpacket.__name__
        if is_poisoning(func, args) and self._tensors.is_unwritten(args[0]):
            return args[0]
        with self.device_work():
            if IN_TF32 in kwargs:
                kwargs = {key: value for key, value in kwargs.items() if key != IN_TF32}
                args = [*args[:-2], *map(products.in_tf32, args[-2:])]
            inputs = plain.tensors_in([args, kwargs])
            self._require_time()
            if to_device and not func._schema.is_mutable:
                self._tensors.before_allocating()
            self._require_room(func, args, kwargs, inputs)
            self.machine.before_operator(func, args, kwargs)
            result = self._compute(func, args, kwargs)
            if func._schema.is_mutable:
                for tensor in operators.mutated(func, args, kwargs):
                    self.machine.buffers.written_by_operator(tensor)
            for tensor in plain.tensors_in(result) if to_device else ():
                if tensor.layout != torch.strided:
                    raise Limitation(f"tensors with the layout {tensor.layout} are not supported")
                storage = tensor.untyped_storage()
                if not self.holds(storage) and all(given.untyped_storage() is not storage for given in inputs):
                    origin = "the device copy" if name == "_to_copy" else f"the {name} result"
                    self._tensors.add(tensor, origin, is_written=name not in operators.LEAVE_UNWRITTEN)
            self.machine.saw_operator(func, args, kwargs, result, self.thread.stream, to_device=to_device)
            return result

    @relay
    def _compute(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if (result := gpu_precision.compute(func, args, kwargs)) is not None:
            return result
        try:
            with self.machine.random.drawing() if is_random else contextlib.nullcontext():
                return operators.compute(func, args, kwargs)
        except RuntimeError as error:
            if CPU_BUILD.search(str(error)):
                raise Limitation(f"it uses something that only a real GPU has ({error!s:.300})") from None
            raise

    def _require_room(self, func: Any, args: Any, kwargs: dict[str, Any], inputs: list[torch.Tensor]) -> None:
        """Refuses an operator before it runs, since one can take all the memory, or an hour."""
        name = func.overloadpacket.__name__
        self._tensors.require_room(operators.bytes_asked_for(func, args, kwargs))
        sizes = [tensor.numel() or 1 for tensor in inputs]
        if math.prod(sizes) < _LEAST_FORETOLD and name not in _MAY_MULTIPLY_SIZES:
            return
        if torch.Tag.pointwise in func.tags:
            with contextlib.suppress(ValueError):  # then the operator itself says what is wrong
                shape = np.broadcast_shapes(*(tensor.shape for tensor in inputs))
                self._tensors.require_room(
                    0 if func._schema.is_mutable else math.prod(shape) * inputs[0].element_size()
                )
            return
        if len(inputs) < 2 and name not in _MAY_MULTIPLY_SIZES:
            return
        try:
            outputs = plain.tensors_in(operators.without_running(func, args, kwargs))
        except Limitation:  # its size depends on values
            return
        self._tensors.require_room(sum(output.nbytes for output in outputs if output.is_meta))
        test, limit = self._ledger.test, self._ledger.settings.budget_seconds * _MULTIPLY_ADDS_PER_SECOND
        test.multiply_adds += operators.multiply_adds(name, inputs, outputs, args)
        if test.multiply_adds > limit:
            raise TooLarge(f"its PyTorch operators take over {limit:.2g} multiply-adds; raise --budget")
