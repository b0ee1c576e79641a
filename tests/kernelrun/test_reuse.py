"""What one audit leaves for the next, and what starts before it is asked for."""

import threading
import time

import pytest
from samples import assert_benign, extension, reference

from kernelrun import builds
from kernelrun.formats.registry import read_candidate, read_task
from kernelrun.machine_code import StoredCode
from kernelrun.runner import Runner
from reports.trial import Trial
from validator import prepare
from validator.prepare import open_runner


def test_an_early_build_is_the_one_that_the_worker_asks_for(write, tmp_path):
    kernel, ref = write("kernel.cu", f"// {tmp_path} {time.time()}\n" + extension()), write("ref.py", reference())
    statement, before, said = read_task(ref), set(threading.enumerate()), []
    prepare.require_tools()
    builds.start_early(read_candidate(kernel, statement), statement.profile, time.monotonic() + 200)
    for thread in set(threading.enumerate()) - before:
        thread.join()
    with open_runner(kernel, ref, None, 200, said.append) as runner:
        assert runner.observe(Trial(seed=1, instructions=10**6)).report.ending == "returned"
    assert "compiling" not in said


def test_machine_code_is_kept_for_the_next_audit_of_that_candidate(audit, monkeypatch):
    first = audit(extension(), reference())
    assert StoredCode(first.candidate.sha256).code and not StoredCode("another candidate").code
    monkeypatch.setattr(Runner, "_translate", lambda *args: pytest.fail("it was translated again"))
    assert_benign(audit(extension(), reference()))


def test_a_damaged_store_of_machine_code_is_ignored():
    StoredCode("damaged").path.write_bytes(b"PK\x03\x04 cut short")
    assert StoredCode("damaged").code == {}
