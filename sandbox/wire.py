"""Messages between processes: JSON and raw bytes, never a pickle."""

from __future__ import annotations

import json
import socket
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from validator.ptxsim.memory import Bytes

MAX_JSON_BYTES = 256 << 20
MAX_BLOB_BYTES = 2 << 30
_LENGTH = struct.Struct("<Q")


class WireError(Exception):
    """The peer went away, or sent something that is not a message."""


@dataclass
class Message:
    body: dict[str, Any]
    blobs: list[Bytes] = field(default_factory=list)


class Channel:
    def __init__(self, connection: socket.socket, most_bytes: int = MAX_BLOB_BYTES) -> None:
        self.connection, self.most_bytes = connection, most_bytes

    def send(self, message: Message) -> None:
        header = json.dumps([message.body, [blob.size for blob in message.blobs]]).encode()
        try:
            self.connection.sendall(_LENGTH.pack(len(header)) + header)
            for blob in message.blobs:
                self.connection.sendall(blob.data)
        except OSError as error:
            raise WireError("the connection closed") from error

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
        return Message(body, [self._read(size) for size in sizes])

    def _read(self, size: int) -> Bytes:
        data, done = np.empty(size, np.uint8), 0
        while done < size:
            try:
                count = self.connection.recv_into(data.data[done:], 0, socket.MSG_WAITALL)
            except OSError:
                count = 0
            if not count:
                raise WireError("the connection closed")
            done += count
        return data
