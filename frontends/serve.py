"""A build's own process."""

from __future__ import annotations

import importlib
from pathlib import Path

from validator.frontends.registry import FRONT_ENDS
from validator.sandbox.build_request import BuildRequest
from validator.sandbox.wire import Channel, Message

_COMPILERS = {end.language: importlib.import_module(end.compiler) for end in FRONT_ENDS if end.compiler}


def serve(channel: Channel) -> None:
    body = channel.receive().body
    request = BuildRequest.model_validate(body["request"])

    def before_arbiter() -> None:
        channel.send(Message({"arbitrating": True}))
        channel.receive()

    channel.send(_COMPILERS[request.language].build(request, body["key"], Path.cwd(), before_arbiter))
