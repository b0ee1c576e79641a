"""Runs one of the product's own functions in confinement, for a check that parses untrusted text."""

from __future__ import annotations

import importlib

from kernelrun.wire import Channel, Message


def serve(channel: Channel) -> None:
    request = channel.receive().body
    module, _, function = request["function"].rpartition(".")
    channel.send(Message(getattr(importlib.import_module(module), function)(request["argument"])))
