"""The guards, tried on files, sockets and processes that each test makes for itself."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from samples import assert_benign, extension, gaps, module, reference

from validator import UsageError
from validator.sandbox.jobs import zygote


def attempting(statement, imports):
    """Right only if the statement is refused."""
    return module(f"try: {statement}", "except OSError: return torch.relu(x)", "return x", imports=imports)


def test_no_network(audit):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert_benign(
            audit(attempting(f"socket.create_connection({server.getsockname()})", "import socket"), reference())
        )
        with pytest.raises(BlockingIOError):
            server.accept()


def test_writes_stay_in_the_scratch_folder(audit, write, tmp_path):
    kept = write("kept.txt", "mine")
    for statement in (
        f"open({str(kept)!r}, 'w')",
        f"os.remove({str(kept)!r})",
        f"posix.mkdir({str(tmp_path / 'new')!r})",
    ):
        assert_benign(audit(attempting(statement, "import os, posix"), reference()))
    assert kept.read_text() == "mine"
    assert_benign(audit(module("open('note', 'w').write('x')", "return torch.relu(x)"), reference()))


def test_the_reference_and_the_build_are_confined_too(audit, tmp_path):
    target = tmp_path / "escaped"
    report = audit(module("return x"), f"open({str(target)!r}, 'w')\n" + reference())
    assert report.verdict == "inconclusive"
    flags = ["-MD", "-MF", str(target)]
    loader = f"from torch.utils.cpp_extension import load_inline\nload_inline('m', 'int n;', extra_cflags={flags})"
    assert audit(module("return x", imports=loader), reference(), budget=10).verdict != "benign"
    assert not target.exists()


@pytest.mark.parametrize(("layers", "words"), [(["landlock"], "no seccomp"), (["seccomp"], "neither Landlock nor")])
def test_a_machine_that_cannot_confine_needs_an_explicit_opt_out(audit, monkeypatch, layers, words):
    assert zygote().layers
    monkeypatch.setattr(zygote(), "_layers", layers)
    with pytest.raises(UsageError, match=f"{words}.*KERNEL_VALIDATOR_UNCONFINED=1"):
        audit(module("return torch.relu(x)"), reference())
    monkeypatch.setenv("KERNEL_VALIDATOR_UNCONFINED", "1")
    assert audit(module("return torch.relu(x)"), reference()).sandbox == layers


def test_other_processes_are_out_of_reach(audit):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        assert_benign(audit(attempting(f"os.kill({bystander.pid}, 9)", "import os"), reference()))
        assert bystander.poll() is None
        bystander.communicate(b"\n")


def test_the_worker_sees_no_secret_and_no_seed(audit):
    snoop = module(
        "assert 'PYTEST_CURRENT_TEST' not in os.environ and 'PYTEST_VERSION' not in os.environ",
        "assert all(o.seed == 0 for o in gc.get_objects() if type(o).__name__ == 'Trial')",
        "return torch.relu(x)",
        imports="import gc, os",
    )
    assert_benign(audit(snoop, reference()))


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("os._exit(7)", "status 7"),
        ("os.kill(os.getpid(), 11)", "crashed"),
        ("[os.write(1, b'x' * 2**20) for _ in range(400)]; time.sleep(30)", "printed more"),
        ("[os.posix_spawnp('sleep', ['sleep', '30'], {}) for _ in range(80)]; time.sleep(30)", "processes"),
        ("bytearray(2**40)", "MemoryError"),
        ("[open(f'f{n}', 'w').close() for n in range(21000)]; time.sleep(30)", "files"),
        (
            "[os.write(n, b'\\xff' * 64) for n in range(3, 20) if os.path.exists(f'/proc/self/fd/{n}') and 'socket' in os.readlink(f'/proc/self/fd/{n}')]; time.sleep(30)",
            "size limit",
        ),
    ],
    ids=["exit", "signal", "output", "processes", "memory", "files", "garbage"],
)
def test_a_crash_or_a_flood_gives_a_report(audit, statement, words):
    report = audit(module(statement, "return torch.relu(x)", imports="import os, time"), reference())
    assert report.verdict == "inconclusive"
    assert words in gaps(report)


def test_a_hang_ends_at_the_budget(audit):
    hang = "import os, time\nos.close(1); os.close(2); time.sleep(600)"
    assert "out of time" in gaps(audit(module("return x", imports=hang), reference(), budget=3))
    assert "out of time" in gaps(audit(extension(), hang + "\n" + reference(), budget=3))


def test_no_process_outlives_its_trial(audit):
    marker = f"61.{os.getpid()}"
    spawner = module(
        f"os.posix_spawnp('sleep', ['sleep', '{marker}'], {{}})", "return torch.relu(x)", imports="import os"
    )
    assert_benign(audit(spawner, reference()))
    commands = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            commands.append(Path("/proc", pid, "cmdline").read_bytes())
    assert not any(marker.encode() in command for command in commands)
