"""The build cache. Only the judge writes to it, and only what a confined build made from the request."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from kernelrun.build.request import BuildRequest, BuildResult
from kernelrun.build.toolchain import toolchain
from kernelrun.sandbox.jobs import Job, Zygote
from kernelrun.wire import Message
from ptxsim.hostbuild import cache_folder, exclusive


def key_of(request: BuildRequest) -> str:
    return hashlib.sha256(ascii([toolchain().fingerprint, request.model_dump()]).encode()).hexdigest()[:32]


def holds(request: BuildRequest) -> bool:
    return (cache_folder("builds") / f"{key_of(request)}.json").exists()


def build(
    request: BuildRequest, deadline: float, progress: Callable[[str], None], early: Zygote | None = None
) -> BuildResult:
    """An `early` build leaves the real headers to the one that follows, which may have to tell the user of them."""
    key = key_of(request)
    entry = cache_folder("builds") / key
    record, library = entry.with_suffix(".json"), entry.with_suffix(".so")
    if cached := _stored(record, library):
        return cached
    with exclusive(entry):
        if cached := _stored(record, library):
            return cached
        progress("compiling")
        with Job("build", deadline, parent=early) as job:
            reply = job.ask(Message({"request": request.model_dump(), "key": key}))
            if "arbitrating" in reply.body and early:
                return BuildResult(status="undecided")
            if "arbitrating" in reply.body:
                progress("it did not compile; asking the real torch headers, which takes about a minute")
                reply = job.ask(Message({}))
        result = BuildResult.model_validate(reply.body)
        if result.status == "built":
            _publish(library, reply.blobs[0].tobytes())
            result.library = str(library)
        if result.status != "undecided":  # that one may change when the user installs something
            _publish(record, result.model_dump_json().encode())
    return result


def build_ahead(requests: list[BuildRequest], deadline: float) -> None:
    """Whoever then asks for one waits on its lock, and meets any error for itself."""

    def build_all() -> None:
        with contextlib.suppress(Exception):
            for request in requests:
                build(request, deadline, lambda message: None)

    threading.Thread(target=build_all, daemon=True).start()


def _stored(record: Path, library: Path) -> BuildResult | None:
    with contextlib.suppress(OSError, ValidationError):
        result = BuildResult.model_validate_json(record.read_bytes())
        if result.status != "built" or library.is_file():
            return result
    return None


def _publish(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.rename(path)
