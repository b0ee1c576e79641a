"""What one audit leaves for the next, and what starts before it is asked for."""

import ctypes
import os
import threading
import time

import pytest
from samples import assert_benign, extension, reference

from validator import prepare
from validator.engine.machine_code import StoredCode
from validator.frontends import builds, cache
from validator.model.trial import Trial
from validator.prepare import open_runner
from validator.ptxsim.cache import cache_folder, load, store, trim
from validator.ptxsim.hostbuild import shared_library
from validator.sandbox.access import NO_SCOPE
from validator.sandbox.budget import Budget
from validator.sandbox.build_request import gather
from validator.tasks.dependencies import access_of_candidate
from validator.tasks.formats.registry import read_candidate, read_task


def test_an_early_build_is_the_one_that_the_guest_asks_for(write, tmp_path):
    kernel, ref = write("kernel.cu", f"// {tmp_path} {time.time()}\n" + extension()), write("ref.py", reference())
    statement, before, said = read_task(ref), set(threading.enumerate()), []
    prepare.require_tools()
    candidate = read_candidate(kernel, statement)
    builds.start_early(candidate, access_of_candidate(candidate, statement, NO_SCOPE), statement.profile, Budget(200))
    for thread in set(threading.enumerate()) - before:
        thread.join()
    with open_runner(kernel, ref, None, 200, said.append) as runner:
        assert runner.observe(Trial(seed=1, instructions=10**6)).report.ending == "returned"
    assert "compiling" not in said


def test_machine_code_is_kept_for_the_next_audit_of_that_candidate(audit, monkeypatch):
    first = audit(extension(), reference())
    assert StoredCode(first.candidate.sha256).code and not StoredCode("another candidate").code
    monkeypatch.setattr(StoredCode, "add", lambda stored, code: code and pytest.fail("it was translated again"))
    assert_benign(audit(extension(), reference()))


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: b"x" + data[1:]]
)
def test_a_damaged_build_is_made_again(tmp_path, damage):
    request, _ = gather("m", {tmp_path / "a.cpp": f"long stamp = {time.time_ns()};"}, [], [], [])
    said = []
    built, _ = cache.build(request, Budget(200), said.append)
    for suffix in (".so", ".json"):
        file = (cache_folder("builds") / built.library).with_suffix(suffix)
        file.write_bytes(damage(file.read_bytes()))
        assert cache.build(request, Budget(200), said.append)[1].startswith(b"\x7fELF")
    cache.build(request, Budget(200), said.append)
    assert said == ["compiling"] * 3


def test_a_damaged_library_of_our_own_is_made_again(write, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_VALIDATOR_CACHE", str(tmp_path))
    sources = [write("a.cpp", 'extern "C" int answer() { return 42; }')]
    os.truncate(shared_library("a", sources), 1000)
    assert ctypes.CDLL(shared_library("a", sources)).answer() == 42


def test_the_cache_drops_what_was_used_least_recently(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_VALIDATOR_CACHE", str(tmp_path))
    monkeypatch.setattr("validator.ptxsim.cache.MAX_BYTES", 3500)
    files = [cache_folder("builds") / name for name in ("a.so", "b.so", "c.so", "d.so")]
    for age, file in enumerate([cache_folder("native") / "in-use.so", *reversed(files)]):
        store(file, bytes(1000))
        os.utime(file, (time.time() - 10 - age,) * 2)
    assert load(files[0])
    trim()
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["a.so", "d.so", "in-use.so"]


def test_what_is_spared_leaves_room_for_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_VALIDATOR_CACHE", str(tmp_path))
    monkeypatch.setattr("validator.ptxsim.cache.MAX_BYTES", 3500)
    store(cache_folder("sandboxed") / "suite", bytes(9000))
    store(cache_folder("builds") / "a.so", bytes(1000))
    trim()
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["a.so", "suite"]


def test_a_damaged_store_of_machine_code_is_ignored():
    StoredCode("damaged").path.write_bytes(b"PK\x03\x04 cut short")
    assert StoredCode("damaged").code == {}
