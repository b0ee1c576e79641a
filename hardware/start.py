"""Starts the device's process, confined as far as NVIDIA's driver allows.

Files are closed first, since that must precede any thread. The driver needs a socket while it starts, so the
filter on system calls comes after that, and before any trace.
"""

from __future__ import annotations

import importlib
import os
import socket
from pathlib import Path

from validator.model.errors import UsageError
from validator.sandbox import seccomp
from validator.sandbox.confine import confine
from validator.sandbox.limits import full_size
from validator.sandbox.mounts import Files
from validator.sandbox.syscalls import libc
from validator.sandbox.view import Installation, View
from validator.sandbox.wire import Channel, Message

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9
_ANY_SIZE = 1 << 50
_READ_BY_THE_DRIVER = (
    *("/sys", "/proc/driver", "/proc/devices", "/proc/modules", "/proc/filesystems"),
    *("/proc/sys/vm", "/proc/sys/kernel", "/proc/bus/pci"),
)


def main(descriptor: int, port_name: str, scratch: str, private: list[str], layers: list[str]) -> None:
    """`private`: the home folder and the working project."""
    channel = Channel(socket.socket(fileno=descriptor), _ANY_SIZE)
    module, _, name = port_name.partition(":")
    try:
        _close_files(Path(scratch), private, [layer for layer in layers if layer != "seccomp"])
        libc("prctl", _PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)  # also while a kernel hangs
        port = getattr(importlib.import_module(module), name)()
        if "seccomp" in layers:
            seccomp.install()
    except Exception as error:
        text = str(error) if isinstance(error, UsageError) else f"the GPU did not start: {error!r:.300}"
        channel.send(Message({"error": text}))
        return
    channel.send(Message({"card": port.card.model_dump()}))
    importlib.import_module("validator.hardware.serve").serve(port, channel)


def _close_files(scratch: Path, private: list[str], layers: list[str]) -> None:
    installation = Installation(*private)
    readable, listable = installation.readable(View())
    devices = [*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")]  # the second is WSL's
    threads = Path("/proc", str(os.getpid()), "task")  # the driver names its own
    if layers and len(os.listdir(threads)) > 1:
        raise OSError("a library started a thread before the process could be confined")
    os.open(threads, os.O_PATH)  # Landlock's rule lasts only while that entry is held
    readable = [*readable, *map(Path, _READ_BY_THE_DRIVER), *devices]
    confine(Files(scratch, readable, listable, installation.links, [*devices, threads]), full_size(), layers)
