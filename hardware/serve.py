"""Answers the judge in the device's own process. After any fault it ends, since a CUDA error may be sticky."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from validator.device import plain
from validator.device.outputs import digest
from validator.hardware import rounds
from validator.hardware.executor import Executor
from validator.hardware.messages import Timed
from validator.hardware.port import Port
from validator.model import trace
from validator.model.errors import Limitation
from validator.model.records import FrameworkWork, LaunchRecord, OutputRecord, Replayed
from validator.model.trial import FILL_BYTES, Trial
from validator.ptxsim.memory import Bytes
from validator.sandbox.wire import Channel, Message, WireError


def serve(port: Port, channel: Channel) -> None:
    with contextlib.suppress(WireError), torch.no_grad():
        while True:
            request = channel.receive()
            try:
                reply = _timed(port, request) if "sides" in request.body else _replayed(port, request)
            except Exception as error:
                text = " ".join(str(error).split())[:240]
                reply = Message(
                    {"limitation": text if isinstance(error, Limitation) else f"on the GPU it ends in an error: {text}"}
                )
            channel.send(reply)
            if reply.body.get("limitation"):
                return


def _timed(port: Port, request: Message) -> Message:
    sides = [
        rounds.Side(
            trace.TRACE.validate_python(side["trace"]),
            request.blobs[slice(*side["task_blobs"])],
            request.blobs[slice(*side["blobs"])],
        )
        for side in request.body["sides"]
    ]
    samples = rounds.measure(port, sides, request.body["seed"], request.body["seconds"])
    return Message(Timed(samples=samples).model_dump())


def _replayed(port: Port, request: Message) -> Message:
    count, events = request.body["task_blobs"], trace.TRACE.validate_python(request.body["trace"])
    trial, record = Trial.model_validate(request.body["trial"]), Replayed()
    blobs: list[Bytes] = []
    executor = Executor(port, request.blobs[:count], request.blobs[count:], FILL_BYTES[trial.fill], trial.delays)
    executor.run(events, lambda outputs: record.outputs.append([_output(y, port, blobs) for y in outputs]))
    for event in events:
        if isinstance(event, trace.Call):
            record.framework.append(FrameworkWork())
        elif isinstance(event, trace.Launch):
            launch = LaunchRecord(kernel=event.kernel, defined_at=(), shape=event.shape, call=len(record.framework) - 1)
            record.launches.append(launch)
        record.operators += isinstance(event, trace.Operator)
    record.overrun = executor.memory.overrun
    return Message(record.model_dump(mode="json"), blobs)


def _output(tensor: torch.Tensor, port: Port, blobs: list[Bytes]) -> OutputRecord:
    encoded: dict[str, Any] = plain.encode_tensor(tensor, blobs)
    return OutputRecord(
        tensor=encoded,
        on_device=tensor.device == port.device,
        allocation=None,
        digest=digest(tensor, blobs[encoded["blob"]]),
    )
