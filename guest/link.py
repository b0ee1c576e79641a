"""The guest's line to the judge. Events that need no answer wait in a queue, and go with the next message."""

from __future__ import annotations

from typing import Any

from validator.model import trace
from validator.model.answers import Answer
from validator.ptxsim.memory import Bytes
from validator.sandbox.wire import Channel, Message

_LONGEST_QUEUE = 256


class Stopped(Exception):
    """The device can go no further, and the judge knows why."""


class Link:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._queue: list[trace.Event] = []
        self._blobs_sent = 0
        self._blobs: list[Bytes] = []
        self.next_allocation = 0  # the number that the device will give

    def upload(self, data: Bytes) -> int:
        """Gives the number by which events name these bytes."""
        self._blobs.append(data)
        return self._blobs_sent + len(self._blobs) - 1

    def tell(self, event: trace.Event) -> None:
        self._queue.append(event)
        if len(self._queue) > _LONGEST_QUEUE:
            self.exchange({"says": "more"})

    def ask(self, event: trace.Event) -> tuple[Answer, list[Bytes]]:
        self._queue.append(event)
        reply = self.exchange({"says": "question"})
        return Answer.model_validate(reply.body["answer"]), reply.blobs

    def send(self, body: dict[str, Any]) -> None:
        message = Message(body | {"events": trace.TRACE.dump_python(self._queue)}, self._blobs)
        self._blobs_sent += len(self._blobs)
        self._queue = []
        self._blobs = []
        self._channel.send(message)

    def exchange(self, body: dict[str, Any]) -> Message:
        self.send(body)
        reply = self._channel.receive()
        if reply.body.get("do") == "stop":
            raise Stopped
        self.next_allocation = reply.body.get("next_allocation", self.next_allocation)
        return reply
