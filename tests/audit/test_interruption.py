import contextlib
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from samples import module, reference


def processes_using(folder):
    """Every process of an audit inherits its TMPDIR."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [environment.parent.name] * (f"TMPDIR={folder}".encode() in environment.read_bytes())
    return found


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_audit_leaves_no_process_and_no_file(write, tmp_path, sent, code):
    (scratch := tmp_path / "scratch").mkdir()
    kernel = write("kernel.py", module("open('running', 'w').close()", "time.sleep(600)", imports="import time"))
    command = [Path(sys.executable).with_name("validate"), kernel, "--reference", write("ref.py", reference())]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit it ignored
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, preexec_fn=listen) as audit:
        assert eventually(lambda: list(scratch.glob("*/running")))
        assert len(processes_using(scratch)) > 2
        audit.send_signal(sent)
        assert (b"Traceback" in audit.communicate()[1], audit.returncode) == (False, code)
    assert eventually(lambda: not processes_using(scratch))
    assert not list(scratch.iterdir())
