"""A warm process that has imported torch, and forks a confined child for each job.

It must never run a torch operator or start a thread: its children would hang in OpenMP.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from validator.sandbox import opening
from validator.sandbox.confine import available_layers, confine
from validator.sandbox.limits import Limits
from validator.sandbox.mounts import Files
from validator.sandbox.syscalls import libc
from validator.sandbox.view import Installation, View
from validator.sandbox.wire import Channel, WireError

_JOBS = {
    "reference": "validator.tasks.reference",
    "build": "validator.frontends.serve",
    "candidate": "validator.guest.main",
    "device": "validator.device.serve",
    "metal": "validator.tasks.metal.serve",
    "analysis": "validator.sandbox.analysis",
}
_MADV_COLLAPSE = 25


def main(descriptor: int, private: list[str], only: list[str]) -> None:
    """`private`: the home folder and the working project. `only`: the jobs of a zygote that goes without torch."""
    control = socket.socket(fileno=descriptor)
    warnings.simplefilter("ignore")
    gc.disable()
    layers = available_layers()
    try:
        if not only:
            importlib.import_module("validator.sandbox.warmup").warm_up()
        jobs = {name: importlib.import_module(_JOBS[name]).serve for name in only or _JOBS}
        installation = Installation(*private)
    except Exception as error:
        control.send(json.dumps({"error": f"{type(error).__name__}: {error}"[:3000]}).encode())
        return
    gc.freeze()  # collections in the children would copy every page
    gc.enable()
    _use_huge_pages()
    children: dict[int, Path] = {}
    try:
        control.send(json.dumps({"layers": layers}).encode())
        while True:
            data, descriptors, _, _ = socket.recv_fds(control, 1 << 17, 3)
            if not data:
                break
            request = json.loads(data)
            reply: dict[str, Any]
            if "preload" in request:
                reply = {}
                with contextlib.suppress(Exception):  # the job that needs it will say what is wrong
                    importlib.import_module(request["preload"])
                gc.freeze()
            elif "end" in request:
                reply = _end(request["end"], children.pop(request["end"]))
            else:
                scratch = Path(tempfile.mkdtemp()).resolve()
                view = View(**request["view"])
                files = Files(scratch, *installation.readable(view), installation.links)
                path = [*installation.python_path, *view.import_folders]
                if (pid := os.fork()) == 0:
                    control.close()
                    _child(jobs[request["job"]], files, path, request, layers, *descriptors)
                children[pid] = scratch
                for received in descriptors:
                    os.close(received)
                reply = {"pid": pid, "scratch": str(scratch)}
            control.send(json.dumps(reply).encode())
    except ConnectionError:
        pass  # the judge died; its children must not outlive it
    finally:
        for pid, scratch in children.items():
            _end(pid, scratch)
        os._exit(0)


def _use_huge_pages() -> None:
    """A fork copies page tables, and those of huge pages are short. It takes half the time where the kernel agrees."""
    for mapping in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, rights, _, _, _, *name = mapping.split()
        start, end = (int(address, 16) for address in span.split("-"))
        if rights == "rw-p" and name in ([], ["[heap]"]):
            with contextlib.suppress(OSError):
                libc("madvise", start, end - start, _MADV_COLLAPSE)


def _end(pid: int, scratch: Path) -> dict[str, float]:
    """Kills a job and clears its folder. Gives its exit status and the processor time that it used."""
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    _, status, usage = os.wait4(pid, 0)
    with contextlib.suppress(RecursionError):
        shutil.rmtree(scratch, ignore_errors=True)
    return {"status": os.waitstatus_to_exitcode(status), "seconds": usage.ru_utime + usage.ru_stime}


def _child(
    serve: Callable[[Channel], None],
    files: Files,
    path: list[str],
    request: dict[str, Any],
    layers: list[str],
    connection: int,
    output: int,
    file_requests: int | None = None,
) -> NoReturn:
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.set_inheritable(connection, False)
        channel = Channel(socket.socket(fileno=connection), request["limits"]["message_bytes"])
        confine(files, Limits(**request["limits"]), layers)
        sys.path[:] = path
        if file_requests is not None:
            os.set_inheritable(file_requests, False)
            opening.install(socket.socket(fileno=file_requests))
        faulthandler.enable(all_threads=False)
        serve(channel)
        os._exit(0)
    except WireError:
        pass
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)
