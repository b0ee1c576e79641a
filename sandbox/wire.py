"""Messages between processes: JSON and raw bytes, never a pickle.

Large blobs travel as sealed shared memory. A receiver maps them, and can pass them on without a copy.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import mmap
import os
import socket
import struct
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from validator.ptxsim.memory import Bytes
from validator.sandbox import syscalls

MAX_JSON_BYTES = 256 << 20
MAX_BLOB_BYTES = 2 << 30
_LENGTH = struct.Struct("<Q")
_SHARED_BYTES = range(1 << 20, 1 << 30)  # a socket is quicker below, and the sandbox refuses a file above
_MOST_MAPPED = 128  # each holds two of a process's descriptors
_SEALS = syscalls.F_SEAL_WRITE | syscalls.F_SEAL_SHRINK | syscalls.F_SEAL_GROW


class WireError(Exception):
    """The peer went away, or sent something that is not a message."""


@dataclass
class Message:
    body: dict[str, Any]
    blobs: list[Bytes] = field(default_factory=list)


class _Segment(mmap.mmap):
    """Shared memory that nobody can change any more."""

    descriptor: int


_mapped: weakref.WeakSet[_Segment] = weakref.WeakSet()


class Channel:
    def __init__(self, connection: socket.socket, most_bytes: int = MAX_BLOB_BYTES) -> None:
        self.connection = connection
        self.most_bytes = most_bytes

    def send(self, message: Message) -> None:
        header = json.dumps([message.body, [blob.size for blob in message.blobs]]).encode()
        try:
            self.connection.sendall(_LENGTH.pack(len(header)) + header)
            for blob in message.blobs:
                if blob.size in _SHARED_BYTES:
                    self._share(blob)
                else:
                    self.connection.sendall(blob.data)
        except OSError as error:
            raise WireError("the connection closed") from error

    def _share(self, blob: Bytes) -> None:
        segment = getattr(blob.base, "obj", None)
        if isinstance(segment, _Segment) and len(segment) == blob.size:
            socket.send_fds(self.connection, [b"\0"], [segment.descriptor])
            return
        with open(syscalls.memory_file("blob"), "wb") as file:
            file.write(blob.data)
            file.flush()
            fcntl.fcntl(file, syscalls.F_ADD_SEALS, _SEALS)
            socket.send_fds(self.connection, [b"\0"], [file.fileno()])

    def receive(self) -> Message:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size).data)
        if length > MAX_JSON_BYTES:
            raise WireError("a message was over the size limit")
        try:
            body, sizes = json.loads(self._read(length).tobytes())
            valid = isinstance(body, dict) and all(type(size) is int and size >= 0 for size in sizes)
        except (ValueError, TypeError, RecursionError):
            valid = False
        if not valid:
            raise WireError("a message was malformed")
        if sum(sizes) > self.most_bytes:
            raise WireError(f"a message held over {self.most_bytes >> 30} GB of tensors")
        return Message(body, [self._map(size) if size in _SHARED_BYTES else self._read(size) for size in sizes])

    def _map(self, size: int) -> Bytes:
        with contextlib.ExitStack() as cleanup:
            try:
                [descriptor] = socket.recv_fds(self.connection, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
                cleanup.callback(os.close, descriptor)
                if fcntl.fcntl(descriptor, syscalls.F_GET_SEALS) & _SEALS != _SEALS:
                    raise WireError("a message held memory that its sender could still change")
                segment = _Segment(descriptor, size, access=mmap.ACCESS_COPY)
            except (OSError, ValueError):
                raise WireError("a message was cut short") from None
            if len(_mapped) >= _MOST_MAPPED:
                return np.frombuffer(segment, np.uint8).copy()
            segment.descriptor = descriptor
            _mapped.add(segment)
            weakref.finalize(segment, cleanup.pop_all().close)
        return np.frombuffer(segment, np.uint8)

    def _read(self, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        done = 0
        while done < size:
            try:
                count = self.connection.recv_into(data.data[done:], 0, socket.MSG_WAITALL)
            except OSError:
                count = 0
            if not count:
                raise WireError("the connection closed")
            done += count
        return data
