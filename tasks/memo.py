"""Lets the audits of one process share what a task's reference has answered."""

from __future__ import annotations

import threading
from collections import OrderedDict
from pathlib import Path

from validator.sandbox.access import Access
from validator.sandbox.wire import Message
from validator.tasks.dependencies import digest

_BYTES_OF_A_BODY = 16 << 10
Answer = tuple[Message, Message]


class _Kept:
    def __init__(self, most_bytes: int) -> None:
        self.answers: OrderedDict[str, Answer] = OrderedDict()  # the least recently used first
        self._most_bytes = most_bytes
        self._bytes = 0

    def add(self, key: str, answer: Answer) -> None:
        if _size(answer) > self._most_bytes // 4:
            return
        self._bytes += 0 if key in self.answers else _size(answer)
        self.answers[key] = answer
        while self._bytes > self._most_bytes:
            self._bytes -= _size(self.answers.popitem(last=False)[1])

    def clear(self) -> None:
        self.answers.clear()
        self._bytes = 0


_seeded = _Kept(96 << 20)  # of use only to audits of this task with this seed
_lasting = _Kept(48 << 20)  # outlines, of many tasks
_task: str | None = None
_seed: int | None = None
_lock = threading.Lock()
_opened: dict[Path, dict[Path, str]] = {}  # by reference: the digest of each file that it has opened


def share(task_digest: str, seed: int | None = None) -> None:
    """Before each audit. Tasks with one digest share their answers, unless they open further files."""
    global _task, _seed
    edited = any(digest(file) != known for files in _opened.values() for file, known in files.items())
    if task_digest != _task or seed != _seed or edited:
        _seeded.clear()
        _opened.clear()
        _task, _seed = task_digest, seed


def recall(request: str, access: Access) -> Answer | None:
    with _lock:
        for kept, key in ((_lasting, f"{request} {_task}"), (_seeded, request), (_seeded, f"{request} {access.entry}")):
            if key in kept.answers:
                kept.answers.move_to_end(key)
                access.opened.update(_opened.get(access.entry, {}))
                return kept.answers[key]
    return None


def remember(request: str, answer: Answer, access: Access, *, is_seeded: bool) -> None:
    if _task is None:
        return
    with _lock:
        if access.opened:  # a copy of this reference in another folder would find other files
            known = _opened.setdefault(access.entry, {})
            known |= {file: digest(file) for file in access.opened - known.keys()}
            _seeded.add(f"{request} {access.entry}", answer)
        elif is_seeded:
            _seeded.add(request, answer)
        else:
            _lasting.add(f"{request} {_task}", answer)


def _size(answer: Answer) -> int:
    return _BYTES_OF_A_BODY + sum(blob.size for message in answer for blob in message.blobs)
