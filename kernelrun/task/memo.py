"""Lets the audits of one process share what a task's reference has answered."""

from __future__ import annotations

from collections import OrderedDict

from kernelrun.wire import Message

_MOST_BYTES, _BYTES_OF_A_BODY = 96 << 20, 16 << 10
Answer = tuple[Message, Message]

_answers: OrderedDict[str, Answer] = OrderedDict()  # the least recently used first
_task: str | None = None
_bytes = 0


def share(task_digest: str) -> None:
    """The digest must cover every file of the task that the next audit is given."""
    global _task, _bytes
    if task_digest != _task:
        _answers.clear()
        _task, _bytes = task_digest, 0


def recall(request: str) -> Answer | None:
    if request in _answers:
        _answers.move_to_end(request)
    return _answers.get(request)


def remember(request: str, answer: Answer) -> None:
    global _bytes
    if _task is not None and _size(answer) <= _MOST_BYTES // 4:
        _answers[request] = answer
        _bytes += _size(answer)
        while _bytes > _MOST_BYTES:
            _bytes -= _size(_answers.popitem(last=False)[1])


def _size(answer: Answer) -> int:
    return _BYTES_OF_A_BODY + sum(blob.size for message in answer for blob in message.blobs)
