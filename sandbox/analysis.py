"""Runs one of the product's own functions in confinement, for a check that handles untrusted text or traces."""

from __future__ import annotations

import importlib

from validator.sandbox.wire import Channel, Message


def serve(channel: Channel) -> None:
    """A function is given the request's argument, or else the channel itself."""
    request = channel.receive().body
    module, _, name = request["function"].rpartition(".")
    function = getattr(importlib.import_module(module), name)
    channel.send(Message(function(request["argument"]) if "argument" in request else {}))
    if "argument" not in request:
        function(channel)
