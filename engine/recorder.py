"""Records a trace: sends the guest one call at a time, and passes what it asks for to the device.

Every input reaches the guest as a handle, and every value that host code reads passes through here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from validator.engine.devices import DeviceRun, Event
from validator.model import trace
from validator.model.briefing import Briefing
from validator.model.errors import Limitation, TooLarge
from validator.model.host import HostReport
from validator.ptxsim.memory import Bytes
from validator.sandbox.jobs import Job
from validator.sandbox.wire import Message
from validator.tasks.task import Solution, tensors_in

Plain = Any
Place = dict[str, Any]
_ONLY_THE_DEVICE_CAN_SAY = ("stopped", "too-large", "reads-values")


class _GuestEnded(Exception):
    def __init__(self, last_words: Message) -> None:
        self.last_words = last_words


class Recorder:
    def __init__(self, guest: Job, device: DeviceRun, build: Callable[[Message], Message]) -> None:
        self.guest = guest
        self.device = device
        self.build = build
        self.read_values = False
        self.bytes_read = 0  # in the latest call
        self.operator_failed = False  # and host code was told so, which other values might not repeat
        self.calls_made = 0
        # What the guest sent as it ended, which the device has yet to run.
        self.last_events: list[Event] = []
        self.last_blobs: list[Bytes] = []
        self._arguments: dict[str, Place] = {}  # the latest in each slot
        self._uploaded = 0
        self._repeats_left = 0
        # The events of repeated calls wait until host code needs an answer. After the last call, it never does.
        self.withheld: list[Event] = []

    def record(self, briefing: Briefing, solution: Solution, *, lingers: bool) -> HostReport:
        """If it `lingers`, the candidate's threads get time to show late work after the first call."""
        problem = solution.problem.body
        finished = False
        try:
            self._load(briefing, problem)
            for call in problem["calls"]:
                self._call(call)
                if lingers and self.calls_made == 1:
                    self._command({"do": "linger"}, "ready")
                if call["ends_forward"] and not self.device.progress.may_call_again and not call["repeats"]:
                    break
                if call["repeats"]:
                    self._repeat(call["repeats"])
            finished = True
            self._command({"do": "finish"}, "ended")
        except _GuestEnded as ended:
            last_words = ended.last_words
        self.last_events = self._events_of(last_words)
        if self.withheld and not (finished and not self.last_events):
            self.last_events = self._released(self.last_events)
        self.last_blobs = last_words.blobs
        report = HostReport.model_validate(last_words.body["report"])
        if report.ending in _ONLY_THE_DEVICE_CAN_SAY or (report.ending == "returned" and not finished):
            report.ending = "limitation"  # unless the device agrees
            report.message = "its trace ends before it returns"
        return report

    def _load(self, briefing: Briefing, problem: dict[str, Any]) -> None:
        is_module = briefing.form == "module"
        given = {
            "bait": self._new(problem.get("bait"), lambda number: trace.BAIT),
            "init": self._new(problem["init"] if is_module else [], "init input {}".format),
            "state": self._new(problem.get("state") if is_module else None, "weight {}".format),
        }
        self._command({"briefing": briefing.model_dump(), "given": given}, "ready")

    def _call(self, call: dict[str, Any]) -> None:
        if call["redrawn"]:
            weights = {key: self._new(weight, "new weight {}".format) for key, weight in call["redrawn"].items()}
            self._command({"do": "redraw", "weights": weights}, "ready")
        command = {"do": "call", "buffers": call.get("buffers", [])}
        command |= {name: call[name] for name in ("seed", "evaluates", "returns", "written")}
        if backward := call.get("backward"):
            command["backward"] = backward | {"seeds": self._new(backward["seeds"], "output gradient {}".format)}
        command["args"], command["kwargs"] = self._place_arguments(call)
        self.bytes_read = 0
        self._command(command, "returned")
        self.calls_made += 1

    def _repeat(self, times: int) -> None:
        self._repeats_left = times
        self._command({"do": "repeat", "times": times}, "ready")
        self._repeats_left = 0

    def _new(self, encoded: Plain, name: Callable[[int], str]) -> Plain:
        """Puts each tensor on the device, and gives the same structure with handles."""
        tensors = enumerate(tensors_in(encoded))
        events = [trace.Input(name=name(number), tensor=tensor).model_dump() for number, tensor in tensors]
        return _with_handles(encoded, self._run_own(events)) if events else encoded

    def _place_arguments(self, call: dict[str, Any]) -> Plain:
        """Weights stay where they are, as a model's do, and so do the inputs of a step that is made in place."""
        encoded = [call["args"], call["kwargs"]]
        slots = {f"{call['place']} {number}": tensor for number, tensor in enumerate(tensors_in(encoded))}
        events = []
        for number, (slot, tensor) in enumerate(slots.items()):
            last = self._arguments.get(slot)
            if last and (tensor.get("weight") or call["in_place"]) and last["shape"] == tensor["shape"]:
                events.append(trace.Overwrite(target=last, tensor=tensor).model_dump())
            else:
                events.append(trace.Input(name=f"input {number}", tensor=tensor).model_dump())
        places = self._run_own([*events, trace.Call().model_dump()])
        handles = []
        for (slot, tensor), new in zip(slots.items(), places, strict=False):
            self._arguments[slot] = new or self._arguments[slot]
            redrawn = bool(tensor.get("weight")) and call["redrawn"] is not None
            handles.append(self._arguments[slot] | {"slot": slot, "redrawn": redrawn})
        return _with_handles(encoded, handles)

    def _run_own(self, events: list[Event]) -> list[Place]:
        self.device.run(self._released(events), [], answers=len(events))
        if ending := self.device.progress.ending:
            failure = TooLarge if ending == "too-large" else Limitation
            raise failure(self.device.progress.message or "its next call could not be given its inputs")
        return [answer.value for answer in self.device.progress.answers]

    def _command(self, command: dict[str, Any], expected: str) -> None:
        """Serves the guest until it says that it has done so."""
        message = Message(command)
        while True:
            if not self.withheld:  # else the guest's own count is the later one
                message.body["next_allocation"] = self.device.progress.next_allocation
            said = self.guest.ask(message)
            says = said.body["says"]
            if says == "ended":
                raise _GuestEnded(said)
            if self.device.progress.ending or says not in (expected, "question", "more", "build"):
                raise Limitation("the candidate process spoke out of turn")
            events = self._events_of(said)
            if says == "returned":
                events.append(trace.Return(outputs=said.body["outputs"], stream=said.body["stream"]).model_dump())
            blobs: list[Bytes] = []
            if command.get("do") == "repeat" and says != "question" and not said.blobs:
                self._withhold(events)
            elif events or said.blobs:
                blobs = self.device.run(self._released(events), said.blobs, answers=int(says == "question"))
            if self.device.progress.ending:
                message = Message({"do": "stop"})
            elif says == expected:
                return
            elif says == "question":
                message = self._answer(events[-1], blobs)
            else:
                message = self.build(said) if says == "build" else Message({})

    def _withhold(self, events: list[Event]) -> None:
        self.withheld += events
        if len(self.withheld) > trace.MAX_EVENTS:
            raise Limitation(f"it made more than {trace.MAX_EVENTS} device calls")

    def _released(self, events: list[Event]) -> list[Event]:
        released, self.withheld = [*self.withheld, *events], []
        return released

    def _events_of(self, said: Message) -> list[Event]:
        events = list(said.body["events"])
        self._uploaded += sum(blob.size for blob in said.blobs)
        if self._uploaded > self.guest.limits.message_bytes:
            raise Limitation(f"it uploads over {self._uploaded >> 30} GB in one trial")
        self._repeats_left -= sum(event["kind"] == "repeat" for event in events)
        if self._repeats_left < 0 or not all(event["kind"] in trace.OF_THE_GUEST for event in events):
            raise Limitation("the candidate process sent an event that only the judge may send")
        return events

    def _answer(self, event: Event, blobs: list[Bytes]) -> Message:
        [answer] = self.device.progress.answers
        self.read_values |= answer.reveals_values
        self.bytes_read += sum(blob.size for blob in blobs)
        self.operator_failed |= bool(answer.error)
        if event["kind"] == "operator":
            event["results"] = answer.places
        return Message({"answer": answer.model_dump()}, blobs)


def _with_handles(encoded: Plain, handles: list[Place]) -> Plain:
    remaining = iter(handles)

    def replaced(plain: Plain) -> Plain:
        if isinstance(plain, list):
            return [replaced(item) for item in plain]
        if not isinstance(plain, dict):
            return plain
        return next(remaining) if plain.get("$") == "tensor" else {key: replaced(item) for key, item in plain.items()}

    return replaced(encoded)
