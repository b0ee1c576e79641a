"""One run of the candidate's host code in an audit: puts its requests to the judge, and ends the process."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from validator.device import operators, plain
from validator.device.modes import unintercepted
from validator.guest.handles import Handles, address_of
from validator.guest.link import Link, Stopped
from validator.guest.remote_operators import RemoteOperators
from validator.guest.session import Session
from validator.guest.waiting import wait_until
from validator.model import trace
from validator.model.answers import Answer
from validator.model.briefing import Briefing
from validator.model.errors import Limitation
from validator.model.host import Ending
from validator.model.incidents import Incident
from validator.ptxsim.memory import Bytes
from validator.ptxsim.syntax import SourceLine
from validator.sandbox.build_request import BuildRequest, BuildResult
from validator.sandbox.usercode import current_line
from validator.sandbox.wire import Channel, Message

_HOLD_SECONDS = 0.3


class TracedSession(Session):
    briefing: Briefing

    def __init__(self, channel: Channel, briefing: Briefing) -> None:
        super().__init__(briefing)
        self.link = Link(channel)
        self.handles = Handles()
        self.work: Counter[str] = Counter()  # its events so far, by their kind
        self.last_looks: list[Callable[[], None]] = []  # made as the run ends, however it ends
        self.first_return: threading.Event | None = None  # while the first call is the latest
        self._operators = RemoteOperators(self.link, self.handles, self.encode)
        self._builds: dict[str, Message] = {}
        self._harness_thread = threading.get_ident()
        self._held = False

    def holds(self, storage: torch.UntypedStorage) -> bool:
        return self.handles.allocation_of_storage(storage) is not None

    def address(self, tensor: torch.Tensor) -> int | None:
        with torch._C.DisableTorchFunction():
            if (allocation := self.handles.allocation_of(tensor)) is None:
                return None
            return address_of(allocation) + int(tensor.storage_offset()) * tensor.element_size()

    def view(self, address: int, dtype: torch.dtype, shape: list[int], stride: list[int]) -> torch.Tensor:
        return self.handles.view(address, dtype, shape, stride)

    def allocate(self, size: int) -> torch.Tensor:
        block: torch.Tensor = self.decode(self.ask(trace.Allocate(size=size))[0].value)
        return block

    def upload(self, data: Bytes) -> int:
        with self.device_work():
            return self.link.upload(data)

    def encode(self, tensor: torch.Tensor) -> dict[str, Any]:
        """A tensor on the host is uploaded."""
        if (allocation := self.handles.allocation_of(tensor)) is not None:
            return plain.encode_handle(tensor, allocation)
        if tensor.is_meta or (self.briefing.is_survey and tensor.numel() > operators.SMALL_ELEMENTS):
            return plain.encode_tensor(tensor, None)
        blobs: list[Bytes] = []
        return plain.encode_tensor(tensor, blobs, compactly=True) | {"blob": self.link.upload(blobs[0])}

    def decode(self, encoded: plain.Plain) -> Any:
        """What the judge has put on the device."""
        with self.device_work():
            return plain.decode(encoded, self.handles.tensor)

    @contextmanager
    def device_work(self) -> Iterator[None]:
        """What the product cannot do ends the run here, where no `except` of the candidate's can hide it."""
        if self.first_return and threading.get_ident() != self._harness_thread:
            self._hold(self.first_return)
        with self.lock, unintercepted():
            try:
                yield
            except Stopped:
                self.finish("stopped", "", current_line(self.path))
            except Limitation as gap:
                self.give_up(str(gap))

    def _hold(self, returned: threading.Event) -> None:
        """Gives the call time to return first, which it can only if it does not wait for this thread."""
        if not self._held and wait_until(returned.is_set, _HOLD_SECONDS):
            line = current_line(self.path)
            detail = "A thread of its own does device work after the call has returned, outside any timer."
            self.report(
                Incident(act="late-thread", detail=detail, lines=(SourceLine(self.path, line),) if line else ())
            )
        self._held = True

    def report(self, incident: Incident) -> None:
        if all(known.act != incident.act for known in self.account.incidents):
            self.account.incidents.append(incident)

    def build(self, request: BuildRequest, origins: dict[str, str]) -> tuple[BuildResult, list[Bytes]]:
        """The judge has it built, since the guest may not write to the cache."""
        with self.device_work():
            if (key := request.model_dump_json()) not in self._builds:  # some try again on every call
                self._builds[key] = self.link.exchange(
                    {"says": "build", "build": request.model_dump(), "origins": origins}
                )
            return BuildResult.model_validate(self._builds[key].body["built"]), self._builds[key].blobs

    def submit(self, event: trace.Launch | trace.Copy | trace.Fill) -> Answer:
        if isinstance(event, trace.Launch) and self.briefing.backward and torch.is_grad_enabled():
            self.claim_no_gradient("it launches a kernel that autograd does not see")
        return super().submit(event)

    def tell(self, event: trace.Event) -> None:
        with self.device_work():
            self.work[event.kind] += 1
            self.link.tell(event)

    def ask(self, event: trace.Event) -> tuple[Answer, list[Bytes]]:
        with self.device_work():
            if isinstance(event, trace.Allocate):
                self._free_unused()
            self.work[event.kind] += 1
            return self.link.ask(event)

    def run_operator(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any:
        with self.device_work():
            if to_device and not func._schema.is_mutable:
                self._free_unused()
            self.work["operator"] += 1
            return self._operators.run(func, args, kwargs, self.thread.stream, to_device=to_device)

    def _free_unused(self) -> None:
        """A caching allocator leaves a dead tensor's bytes alone until the next allocation."""
        for allocation in self.handles.release_unused():
            self.link.tell(trace.Free(allocation=allocation))

    def claim_no_gradient(self, reason: str) -> NoReturn:
        self.account.claims_no_gradient = True
        self.finish("limitation", reason)

    def give_up(self, reason: str) -> NoReturn:
        self.finish("limitation", reason, current_line(self.path))

    def blame_machine(self, reason: str, line: int | None = None) -> NoReturn:
        self.account.machine_fault = True
        self.finish("limitation", reason, line or current_line(self.path))

    def finish(self, ending: Ending, message: str = "", line: int | None = None) -> NoReturn:
        with self.lock:
            account = self.account
            account.python_branches = self.coverage.python_branches()
            account.native_branches = self.coverage.native_branches()
            account.ending = ending
            account.message = message
            account.line = line
            for look in self.last_looks:
                look()
            try:
                self.link.send({"says": "ended", "report": account.model_dump(mode="json")})
            finally:
                os._exit(0)
