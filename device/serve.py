"""The device's own process. It holds the data and none of the candidate's host code, so the judge believes only it.

A request may begin a trial, bring events, and finish the trial. A replay does all three at once.
"""

from __future__ import annotations

import gc

import torch

from validator.device import compiled
from validator.device.replay import Replay
from validator.model.trial import Trial
from validator.sandbox.wire import Channel, Message

_TRIALS_PER_COLLECTION = 16
_BYTES_WORTH_A_COLLECTION = 32 << 20


def serve(channel: Channel) -> None:
    torch.set_grad_enabled(False)
    device = _Device()
    while True:
        channel.send(device.answer(channel.receive()))


class _Device:
    def __init__(self) -> None:
        self._replay: Replay | None = None
        self._code = compiled.Exchange()
        self._trials = 0

    def answer(self, request: Message) -> Message:
        body = request.body
        blobs = self._code.take(body.get("compiled", []), request.blobs)
        if setup := body.get("begin"):
            task_blobs = blobs[: setup["task_blobs"]]
            blobs = blobs[setup["task_blobs"] :]
            trial = Trial.model_validate(setup["trial"])
            self._replay = Replay(
                trial, task_blobs, setup["left_alone"], setup["ptxas"], records_only=setup["records_only"]
            )
        assert self._replay
        reply = Message({})
        self._replay.machine.blobs += blobs
        progress = self._replay.run(body["events"], body.get("answers", 0), body.get("may_stop_after", []), reply.blobs)
        reply.body["progress"] = progress.model_dump()
        if "finish" in body:
            record = self._replay.finish(reply.blobs)
            record.compiled = self._code.give(reply.blobs)
            reply.body["record"] = record.model_dump(mode="json")
            self._forget()
        return reply

    def _forget(self) -> None:
        """A trial's objects refer to each other, so only a collection frees its tensors."""
        assert self._replay
        held = sum(allocation.data.size for allocation in self._replay.machine.memory.allocations.values())
        self._replay = None
        self._trials += 1
        if self._trials % _TRIALS_PER_COLLECTION == 1 or held > _BYTES_WORTH_A_COLLECTION:
            gc.collect()
            gc.freeze()  # what is left is parsed modules, which every later collection would walk again
