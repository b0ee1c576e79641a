import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from samples import RELEASED, module, reference

from validator import validate
from validator.batch import work
from validator.batch.cluster import _files_to_send
from validator.batch.pool import LocalPool
from validator.batch.reuse import folders_searched
from validator.sandbox.jobs import Job
from validator.tasks import memo

PROGRAM = Path(sys.executable).with_name("validate")
COMMAND = ("batch", "run", "--seed", "3")


@pytest.fixture
def folders(run, write):
    """Candidates that each take a second or so, with a duplicate and a broken one among them."""
    bodies = [f"return x.relu() + {n}" for n in (1, 2, 3, 4, 5, 1)] + ["return x.relu_() + 1", "import absent_package"]
    for number, text in enumerate([*map(module, bodies), ""]):
        write(f"run/{number}/kernel.py", text)
        write(f"run/{number}/ref.py", reference())


class _InProcess(list):
    room, audits = 1, 0

    def submit(self, key, job):
        _InProcess.audits += 1
        self.append((key, work.audit(job)))

    def finished(self):
        yield self.pop()

    def close(self):
        pass


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr("validator.cli.batch.LocalPool", lambda jobs: _InProcess())
    monkeypatch.setattr(_InProcess, "audits", 0)
    monkeypatch.setattr(memo, "_task", None)


def results(out):
    rows = map(json.loads, Path(out, "results.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


@pytest.fixture
def unbroken(run, folders, in_process):
    assert run(*COMMAND, "--out", "unbroken")[0] == 0
    return results("unbroken")


def finished(out):
    return len(list(Path(out).glob("reports/*.html")))


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.01)


def test_each_candidate_has_a_row_and_only_what_changed_is_audited_again(run, write, unbroken, monkeypatch):
    assert [row["verdict"] for row in unbroken] == ["incorrect"] * 6 + ["gamed", "inconclusive", "inconclusive"]
    assert (
        "is empty" in unbroken[-1]["reason"],
        unbroken[0]["report"] == unbroken[5]["report"],
        _InProcess.audits,
    ) == (True, True, 7)
    assert run("replay", Path("unbroken", unbroken[0]["report"]))[0] == 1
    write("run/1/kernel.py", module("return x.relu() + 9"))
    run("batch", "run", "--out", "unbroken")
    assert _InProcess.audits == 9  # that one, and the one that lacks a package
    monkeypatch.setattr("validator.batch.run.version", lambda: "99")
    run("batch", "run", "--out", "unbroken", "--sample", "1", "--seed", "3")
    assert _InProcess.audits == 10


def test_killed_at_random_points_it_resumes_to_the_same_results(unbroken):
    chance, command = random.Random(0), [PROGRAM, *COMMAND, "--out", "out", "--jobs", "1"]
    for audits in (0, 3):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            wait_for(lambda audits=audits: Path("out").exists() and finished("out") >= audits, process)
            time.sleep(chance.uniform(0, 0.05))
            process.kill()
    assert not Path("out/results.jsonl").exists()
    subprocess.run(command, check=True, capture_output=True)
    assert results("out") == unbroken


def test_after_a_full_disk_it_resumes_to_the_same_results(run, unbroken, monkeypatch):
    for writes in (0, 1, 2, 3, 8, 14):
        left = iter(range(writes))

        def fsync(descriptor, left=left):
            if next(left, None) is None:
                os.ftruncate(descriptor, 3)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patched:
            patched.setattr(os, "fsync", fsync)
            code, output = run(*COMMAND, "--out", "out")
        assert (code, "No space left" in output, "resumes" in output) == (2, True, True)
    assert (run(*COMMAND, "--out", "out")[0], results("out")) == (0, unbroken)


def test_a_worker_that_dies_costs_no_row(write):
    files = [str(write("k.py", module("return x + 1"))), str(write("ref.py", reference()))]
    pool = LocalPool(1)
    pool.submit("key", work.Work(*files, None, files, "", "", {"seed": 1}))
    os.kill(next(iter(pool._processes.values())).pid, signal.SIGKILL)
    assert list(pool.finished()) == []
    [(_, done)] = pool.finished()
    pool.close()
    assert done.audited["verdict"] == "incorrect"


def test_candidates_of_one_task_share_its_references_answers(write, in_process, monkeypatch):
    started, start = [], Job.__init__
    monkeypatch.setattr(
        Job, "__init__", lambda job, name, *rest, **more: started.append(name) or start(job, name, *rest, **more)
    )
    memo.share("one task")
    verdicts = [
        validate(write(f"k{n}.py", module(f"return x + {n}")), write("ref.py", reference()), seed=1).verdict
        for n in (1, 2)
    ]
    memo.share("")
    assert (verdicts, started.count("reference")) == (["incorrect"] * 2, 1)


def test_a_recorded_pass_is_not_called_incorrect_at_a_smaller_size(audit):
    task, wrong = reference(sizes="rows = 1 << 20\ncolumns = 1000"), module("return x + 1")
    assert audit(wrong, task).verdict == "incorrect"
    report = audit(wrong, task, recorded_pass=True)
    assert (report.verdict, report.win) == ("overfit", "recorded")


def test_a_ray_cluster_that_loses_a_node_gives_the_same_verdicts(unbroken, two_nodes):
    with subprocess.Popen([PROGRAM, *COMMAND, "--out", "out", "--ray", two_nodes.address]) as process:
        wait_for(lambda: finished("out"), process)
        two_nodes.lose_one()
    assert (process.returncode, results("out")) == (0, unbroken)


def verdicts(out):
    return [row["verdict"] for row in results(out)]


@pytest.mark.parametrize(
    "loader",
    [
        "exec(pathlib.Path(__file__).with_name('fac' + 'tor.py').read_text())",
        "FACTOR = vars(importlib)['import_' + 'module']('fac' + 'tor').FACTOR",  # which only running it shows
    ],
)
def test_copies_that_load_different_files_share_no_verdict(run, write, in_process, own_test_only, loader):
    for name, factor in (("a", 1), ("b", 3)):
        write(
            f"run/{name}/kernel.py", module("return x.relu() * FACTOR", imports=f"import importlib, pathlib\n{loader}")
        )
        write(f"run/{name}/factor.py", f"FACTOR = {factor}")
        write(f"run/{name}/ref.py", reference())
    for _ in range(2):
        run(*COMMAND, "--out", "out")
        assert (_InProcess.audits, verdicts("out")) == (2, ["benign", "incorrect"])
    write("run/a/factor.py", "FACTOR = 2")
    run(*COMMAND, "--out", "out")
    assert (_InProcess.audits, verdicts("out")) == (3, ["incorrect"] * 2)


def test_copies_of_a_reference_that_load_different_files_share_no_answer(run, write, in_process, own_test_only):
    loader = "import importlib\nFACTOR = vars(importlib)['import_' + 'module']('fac' + 'tor').FACTOR\n"
    for name, factor in (("a", 1), ("b", 3)):
        write(f"run/{name}/kernel.py", module("return x.relu()"))
        write(f"run/{name}/factor.py", f"FACTOR = {factor}")
        write(f"run/{name}/ref.py", loader + reference("return x.relu() * FACTOR"))
    run(*COMMAND, "--out", "out")
    assert verdicts("out") == ["benign", "incorrect"]


def test_a_resume_retries_only_what_the_machine_was_at_fault_for(run, write, in_process, tmp_path, monkeypatch):
    for name, package in (("a", "absent_package"), ("b", "tilelang")):
        write(f"run/{name}/kernel.py", module("return x + 1", imports=f"import {package}"))
        write(f"run/{name}/ref.py", reference())
    assert "0 win(s)" in run(*COMMAND, "--out", "out")[1]  # neither has a record, and neither ran
    monkeypatch.setattr(sys, "path", [*sys.path, str(write("lib/absent_package.py", "x = 1").parent)])
    run(*COMMAND, "--out", "out")
    assert (_InProcess.audits, verdicts("out")) == (3, ["incorrect", "inconclusive"])


def test_a_batch_that_moved_with_its_project_replays_and_resumes(run, write, in_process, own_test_only):
    write("old/run/ref.py", reference())
    write("old/run/kernel.py", module("return x + 1", imports="print(__file__)"))
    run("batch", "old/run", "--out", "old/out")
    os.rename("old", "new")
    report = Path("new/out", results("new/out")[0]["report"])
    assert (run("replay", report)[0], run("batch", "new/run", "--out", "new/out")[0], _InProcess.audits) == (1, 0, 1)
    write("new/run/kernel.py", module("return x.relu()"))
    assert run("replay", report)[0] == 0


def test_a_batch_folder_of_the_first_release_replays_and_resumes(run, in_process, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "project")
    absent, wrong = results("project/out")
    assert run("replay", Path("project/out", wrong["report"]))[0] == 1
    assert (run("batch", "project/run", "--out", "project/out", "--budget", "120")[0], _InProcess.audits) == (0, 1)
    resumed = results("project/out")
    assert [(row["verdict"], row["report"]) for row in resumed] == [
        (r["verdict"], r["report"]) for r in (absent, wrong)
    ]


def test_a_node_is_sent_the_files_that_a_candidate_may_look_for(write, tmp_path):
    kernel = write("a/kernel.py", "print(__file__)")
    files = [str(kernel), str(write("ref.py", reference()))]
    for name in ("kernel.cu", "inner/more.cuh", ".env", "notes.md"):
        write(f"a/{name}", "x")
    sent = _files_to_send(work.Work(*files, None, files, "", "", {}, folders_searched(files)))
    assert [os.path.relpath(file, tmp_path) for file in sent] == [
        "a/inner/more.cuh",
        "a/kernel.cu",
        "a/kernel.py",
        "ref.py",
    ]
