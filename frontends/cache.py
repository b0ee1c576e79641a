"""The build cache. No confined process can write to it: the judge stores what a build made from the request."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from validator.frontends.cuda.toolchain import toolchain
from validator.frontends.registry import front_end_for
from validator.ptxsim.cache import cache_folder, exclusive, load, store
from validator.sandbox.budget import Budget
from validator.sandbox.build_request import BuildRequest, BuildResult
from validator.sandbox.jobs import Job, Zygote
from validator.sandbox.wire import Message

Built = tuple[BuildResult, bytes]  # with the library, if there is one


def key_of(request: BuildRequest) -> str:
    return hashlib.sha256(ascii([toolchain().fingerprint, request.model_dump()]).encode()).hexdigest()[:32]


def holds(request: BuildRequest) -> bool:
    return _stored(cache_folder("builds") / key_of(request)) is not None


def build(request: BuildRequest, budget: Budget, progress: Callable[[str], None], early: Zygote | None = None) -> Built:
    """An `early` build leaves the real headers to the one that follows, which may have to tell the user of them."""

    def confined(key: str) -> Message:
        progress("compiling")
        with Job("build", budget, parent=early) as job:
            reply = job.ask(Message({"request": request.model_dump(), "key": key}))
            if "arbitrating" not in reply.body:
                return reply
            if early:
                return Message(BuildResult(status="undecided").model_dump())
            progress("it did not compile; trying the real torch headers, which takes a minute or more")
            return job.ask(Message({}))

    return _kept(request, confined)


def build_here(request: BuildRequest) -> Built:
    """In this process, for code that already runs with its rights."""

    def unconfined(key: str) -> Message:
        compiler = importlib.import_module(front_end_for(request.language).compiler)
        with tempfile.TemporaryDirectory() as scratch:
            reply: Message = compiler.build(request, key, Path(scratch), lambda: None)
        return reply

    return _kept(request, unconfined)


def _kept(request: BuildRequest, make: Callable[[str], Message]) -> Built:
    key = key_of(request)
    entry = cache_folder("builds") / key
    if cached := _stored(entry):
        return cached
    with exclusive(entry):
        if cached := _stored(entry):
            return cached
        reply = make(key)
        result = BuildResult.model_validate(reply.body)
        library = b""
        if result.status == "built":
            result.library = key
            library = reply.blobs[0].tobytes()
            store(entry.with_suffix(".so"), library)
        if result.status != "undecided":  # that one may change when the user installs something
            store(entry.with_suffix(".json"), result.model_dump_json().encode())
    return result, library


def build_ahead(request: BuildRequest, budget: Budget) -> None:
    """Whoever then asks for it waits on its lock, and meets any error for itself."""

    def build_quietly() -> None:
        with contextlib.suppress(Exception):
            build(request, budget, lambda message: None)

    if not holds(request):
        threading.Thread(target=build_quietly, daemon=True).start()


def _stored(entry: Path) -> Built | None:
    """None unless every file of the entry is whole."""
    record = load(entry.with_suffix(".json"))
    if record is None:
        return None
    result = BuildResult.model_validate_json(record)
    if result.status != "built":
        return result, b""
    library = load(entry.with_suffix(".so"))
    return (result, library) if library else None
