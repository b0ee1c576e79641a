"""The device's process can reach none of the user's files, and no socket."""

import pytest

from validator.hardware import client
from validator.sandbox.confine import available_layers

# It tries everything when asked to synchronise, which is the end of any trace.
PRYING = """
import pathlib, socket, threading
from validator.hardware.simulated import SimulatedPort


class Port(SimulatedPort):
    def __init__(self):
        super().__init__()
        socket.socket(socket.AF_UNIX).close()  # as NVIDIA's driver does while it starts
        self.go, self.done = threading.Event(), []
        self.thread = threading.Thread(target=self.pry)  # and it keeps threads, which it names
        self.thread.start()
        pathlib.Path(f"/proc/self/task/{self.thread.native_id}/comm").write_text("driver")

    def pry(self):
        self.go.wait()
        secret = pathlib.Path(SECRET)
        for name, act in {"read": secret.read_text, "write": lambda: secret.write_text(""), "socket": socket.socket}.items():
            try:
                act()
                self.done.append(name)
            except OSError:
                pass

    def synchronise(self):
        self.go.set()
        self.thread.join()
        raise RuntimeError(f"did {self.done}")
"""


@pytest.mark.parametrize(
    ("layers", "done"),
    [
        (["landlock", "seccomp"], []),
        (["namespaces", "private root", "seccomp"], []),
        ([], ["read", "write", "socket"]),
    ],
)
def test_a_thread_that_the_driver_started_is_confined_too(write, monkeypatch, layers, done):
    if not set(layers[:1]) <= set(available_layers()):
        pytest.skip(f"this machine lacks {layers[0]}")
    secret = write("secret.txt", "a key")
    module = write("site-packages/prying.py", PRYING.replace("SECRET", repr(str(secret))))
    monkeypatch.setenv("PYTHONPATH", str(module.parent))
    monkeypatch.setattr(client, "_layers", lambda: layers)
    gpu = client.Gpu("prying:Port")
    request = {"task_blobs": 0, "trace": [], "trial": {"seed": 1, "instructions": 1}}
    reply = gpu.ask(client.Message(request), client.Budget(60))
    assert reply.body["limitation"].endswith(f"did {done}")
