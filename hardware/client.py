"""The judge's handle on the device's process. A fault or a hang costs that process, and the next use starts another."""

from __future__ import annotations

import functools
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from validator.hardware.messages import Card
from validator.model.errors import Limitation, UsageError
from validator.ptxsim.cache import CACHE_VARIABLE, cache_folder
from validator.sandbox import project
from validator.sandbox.budget import Budget
from validator.sandbox.jobs import zygote
from validator.sandbox.limits import full_size
from validator.sandbox.starting import python_command
from validator.sandbox.wire import Channel, Message, WireError

PORT = "validator.hardware.cuda:CudaPort"
UNTRIED = "This back end has not yet been run on a real GPU by its authors; `validate crosscheck` tests it on yours."
START_SECONDS, HANG_SECONDS = 180.0, 60.0
_INHERITED = ("PATH", "LD_", "CUDA", "NVIDIA", "CUPY", "PYTHON")  # prefixes
_UNCONFINED_VARIABLE = "KERNEL_VALIDATOR_UNCONFINED_GPU"
_IF_CONFINED = (
    f". If the driver works outside this program, it may need more than the sandbox allows: on a disposable machine, "
    f"set {_UNCONFINED_VARIABLE}=1"
)


def gpu() -> Gpu:
    """One for each judge process, so that only its first audit pays for starting CUDA."""
    return _shared(PORT, os.getpid())


def _layers() -> list[str]:
    """The fewest that close the files and the network, since each may stand in the driver's way."""
    if os.environ.get(_UNCONFINED_VARIABLE) == "1":
        return []
    offered = [layer for layer in zygote().layers if layer != "rlimits"]
    return [layer for layer in offered if layer != "namespaces" or "landlock" not in offered]


@functools.cache
def _shared(port: str, owner: int) -> Gpu:
    return Gpu(port)


class Gpu:
    def __init__(self, port: str) -> None:
        self._port = port
        self._running: tuple[subprocess.Popen[bytes], Channel] | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="kernel-validator-gpu-")
        self.layers = _layers()
        self.card = self._start()

    def _start(self) -> Card:
        ours, theirs = socket.socketpair()
        private = [str(project.home()), str(project.project_of(Path.cwd()))]
        arguments = theirs.fileno(), self._port, str(Path(self._scratch.name).resolve()), private, self.layers
        environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        environment["OPENBLAS_NUM_THREADS"] = "1"  # a thread that NumPy starts on import would not be confined
        with theirs:
            process = subprocess.Popen(
                python_command("validator.hardware.start", *arguments),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment | {CACHE_VARIABLE: str(cache_folder("native").parent)},
                cwd="/",
            )
        self._running = process, Channel(ours, full_size().message_bytes)
        try:
            greeting = self._receive(START_SECONDS).body
        except WireError:
            greeting = {"error": "the GPU's process died while starting; see nvidia-smi"}
        if "error" in greeting:
            self.close()
            hint = _IF_CONFINED if self.layers and Path("/dev/nvidiactl").exists() else ""
            raise UsageError(greeting["error"] + hint)
        return Card.model_validate(greeting["card"])

    def _receive(self, seconds: float) -> Message:
        assert self._running
        channel, seconds = self._running[1], max(seconds, 0.01)
        channel.connection.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("2q", *divmod(int(seconds * 1e6), 10**6))
        )
        return channel.receive()

    def ask(self, message: Message, budget: Budget) -> Message:
        """Raises `Limitation` if the process ends without an answer. The time on the GPU counts against the budget."""
        try:
            if self._running is None:
                self._start()
        except UsageError as error:
            raise Limitation(f"after an earlier fault, {error}") from None
        assert self._running
        budget.require_time()
        started = time.monotonic()
        try:
            self._running[1].send(message)
            reply = self._receive(HANG_SECONDS)
        except KeyboardInterrupt:  # its reply would answer the next request
            self.close()
            raise
        except WireError:
            self.close()
            if time.monotonic() - started >= HANG_SECONDS:
                raise Limitation(f"on the GPU it does not end within {HANG_SECONDS:.0f} s") from None
            budget.note_machine_fault("the GPU's process died")
            raise Limitation("the GPU's process died") from None
        finally:
            budget.charge(min(time.monotonic() - started, HANG_SECONDS))
        if reply.body.get("limitation"):
            self.close()
        return reply

    def close(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            channel.connection.close()
            process.kill()
            process.wait()
            shutil.rmtree(self._scratch.name, ignore_errors=True)  # nothing is left for the next process
            Path(self._scratch.name).mkdir(mode=0o700, exist_ok=True)
