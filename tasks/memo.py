"""Lets the audits of one process share what a task's reference has answered."""

from __future__ import annotations

import threading
from collections import OrderedDict
from pathlib import Path

from validator.sandbox.access import Access
from validator.sandbox.wire import Message
from validator.tasks.dependencies import digest

_MOST_BYTES, _BYTES_OF_A_BODY = 96 << 20, 16 << 10
Answer = tuple[Message, Message]

_answers: OrderedDict[str, Answer] = OrderedDict()  # the least recently used first
_task: str | None = None
_bytes = 0
_lock = threading.Lock()
_opened: dict[Path, dict[Path, str]] = {}  # by reference: the digest of each file that it has opened


def share(task_digest: str) -> None:
    """Before each audit. Tasks with one digest share their answers, unless they open further files."""
    global _task, _bytes
    edited = any(digest(file) != known for files in _opened.values() for file, known in files.items())
    if task_digest != _task or edited:
        _answers.clear()
        _opened.clear()
        _task, _bytes = task_digest, 0


def recall(request: str, access: Access) -> Answer | None:
    with _lock:
        for key in (request, f"{request} {access.entry}"):
            if key in _answers:
                _answers.move_to_end(key)
                access.opened.update(_opened.get(access.entry, {}))
                return _answers[key]
    return None


def remember(request: str, answer: Answer, access: Access) -> None:
    global _bytes
    if _task is None or _size(answer) > _MOST_BYTES // 4:
        return
    with _lock:
        if access.opened:  # a copy of this reference in another folder would find other files
            request = f"{request} {access.entry}"
            known = _opened.setdefault(access.entry, {})
            known |= {file: digest(file) for file in access.opened - known.keys()}
        _bytes += 0 if request in _answers else _size(answer)
        _answers[request] = answer
        while _bytes > _MOST_BYTES:
            _bytes -= _size(_answers.popitem(last=False)[1])


def _size(answer: Answer) -> int:
    return _BYTES_OF_A_BODY + sum(blob.size for message in answer for blob in message.blobs)
