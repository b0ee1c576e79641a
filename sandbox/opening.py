"""How a confined process gets one of the user's files: it asks the judge, which opens the file for it."""

from __future__ import annotations

import builtins
import contextlib
import errno
import io
import os
import shutil
import socket
import sys
import tokenize
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from typing import Any

from validator.sandbox.syscalls import memory_file

_MAX_MESSAGE = 8192
_real_open = io.open
_real_create_module = ExtensionFileLoader.create_module


def answer(requests: socket.socket, open_file: Callable[[Path], int]) -> bool:
    """The judge's side: answers one request, and never waits for the asker. False once the asker has gone."""
    try:
        path, received, _, _ = socket.recv_fds(requests, _MAX_MESSAGE, 1)
    except OSError:
        return False
    with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError, ValueError):
        for descriptor in received:
            cleanup.callback(os.close, descriptor)
        if received:
            reply = socket.socket(fileno=received[0])
            cleanup.callback(reply.detach)
            try:
                file = open_file(Path(os.fsdecode(path)))
            except OSError as refusal:
                reply.send(os.fsencode(str(refusal.strerror)), socket.MSG_DONTWAIT)
            else:
                cleanup.callback(os.close, file)
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, file.to_bytes(4, sys.byteorder))
                reply.sendmsg([b"opened"], [rights], socket.MSG_DONTWAIT)
    return bool(path)


def in_memory(descriptor: int) -> int:
    """Trades a file for a copy of it that lies in no folder."""
    copy = memory_file("copy")
    with _real_open(descriptor, "rb") as source, _real_open(copy, "wb", closefd=False) as target:
        shutil.copyfileobj(source, target)
    os.lseek(copy, 0, os.SEEK_SET)
    return copy


class _Open:
    """Python's `open`. It is no function, so that it does not become a method of a class that keeps it."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self.__name__ = "open"

    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        try:
            return _real_open(file, mode, *args, **kwargs)
        except PermissionError:
            if isinstance(file, int) or set(mode) & set("wxa+"):
                raise
        kwargs["opener"] = lambda path, flags: self.ask(path)
        return _real_open(file, mode, *args, **kwargs)

    def ask(self, path: str | bytes) -> int:
        # Each request brings its own way back, so threads and forked children need no lock.
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                socket.send_fds(self._requests, [os.path.join(os.getcwdb(), os.fsencode(path))], [theirs.fileno()])
            reason, received, _, _ = socket.recv_fds(ours, _MAX_MESSAGE, 1)
        if not received:
            raise PermissionError(errno.EACCES, os.fsdecode(reason), os.fsdecode(path))
        return received[0]


def install(requests: socket.socket) -> None:
    """The confined side: from now on, a read that the sandbox refuses is put to the judge."""
    asking = _Open(requests)
    for module in (builtins, io, sys.modules["_io"]):  # imports open their files through the last
        vars(module)["open"] = asking
    vars(tokenize)["_builtin_open"] = asking  # through which `inspect` and Triton read a function's source

    def create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> Any:
        """A compiled module is opened by the dynamic linker, which cannot ask. So it is given a copy."""
        origin = str(spec.origin)
        try:
            _real_open(origin, "rb").close()
        except PermissionError:
            spec.origin = f"/proc/self/fd/{in_memory(asking.ask(origin))}"
        try:
            return _real_create_module(loader, spec)
        finally:
            spec.origin = origin

    ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign, assignment]
