"""What a reference and a candidate may read. Every secret here is made up, in the test's own folder."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from gating import commit, git
from samples import assert_benign, extension, gaps, module, reference

from validator import UsageError, validate
from validator.ptxsim.cache import cache_folder
from validator.sandbox.access import NO_SCOPE, Access, Scope
from validator.sandbox.jobs import zygote
from validator.sandbox.view import Installation, View

READER = "def reads(path):\n    try: return open(path).read() is not None\n    except OSError: return False\n"


@pytest.fixture
def project(write, tmp_path, monkeypatch):
    """A repository in a home folder, and a folder on the path."""
    for name in ("home/keys.h", "home/private/keys.h", "lib/.env", "lib/package.py", "elsewhere/other.py"):
        write(name, "x = 1")
    for name in (".env", "include/deep/a/b/c/d.h", "k/helper.py", "k/notes.md", "k/sizes.json", "setup.json"):
        write(f"home/repository/{name}", "x = 1")
    write("home/repository/k/ref.py", reference())
    write("home/repository/old/edited_ref.py", "# an older one\n" + reference(sizes="rows = 2\ncolumns = 3"))
    write("home/repository/old/prompt.py", "# Write a ModelNew for this.\n" + reference())
    write("home/repository/.gitignore", "local_*\n_version.py\nruns/")
    assert zygote().layers  # so that it starts with the real home folder
    monkeypatch.setenv("KERNEL_VALIDATOR_CACHE", str(cache_folder("builds").parent))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "lib")])
    monkeypatch.chdir(tmp_path / "home/repository")
    git("init")
    commit()
    for name in ("credentials.json", "weights.pt"):
        write(f"home/repository/k/{name}", "x")
    for name, target in (("out.py", "../../../elsewhere/other.py"), ("env.py", "../.env"), ("again.py", "ref.py")):
        Path("k", name).symlink_to(target)


@pytest.mark.parametrize(
    ("path", "candidate", "task"),
    [
        ("k/helper.py", "", ""),
        ("include/deep/a/b/c/d.h", "", ""),
        ("../../lib/package.py", "", ""),
        ("k/sizes.json", "no source file", ""),
        ("k/weights.pt", "no source file", ""),
        ("k/credentials.json", "no source file", "git does not track it"),
        ("setup.json", "no source file", "no source file"),
        ("k/notes.md", "no source file", "no source file"),
        ("k/ref.py", "reference", ""),
        ("k/again.py", "reference", ""),
        ("old/edited_ref.py", "reference", ""),
        ("old/prompt.py", "reference", ""),
        ("k/__pycache__/ref.cpython-311.pyc", "reference", "no source file"),
        ("k/table.def", "", ""),
        ("k/local_sizes.py", "", ""),
        ("old/_version.py", "", ""),
        ("old/local_settings.py", "git ignores it", "git ignores it"),
        *((path, "hidden", "hidden") for path in (".env", ".git/config", "k/env.py", "../../lib/.env")),
        *((path, "--read", "--read") for path in ("../keys.h", "../private/keys.h", "k/out.py")),
    ],
)
def test_who_may_read_what(project, path, candidate, task):
    sides = {
        Access(Path("k/kernel.py"), Path("k"), NO_SCOPE, references=[Path("k/ref.py")]): candidate,
        Access(Path("k/ref.py"), Path("k"), NO_SCOPE, reads_data=True): task,
    }
    for access, words in sides.items():
        refusal = access.refusal(Path(path))
        assert (bool(refusal), words in refusal) == (bool(words), True), refusal


def test_a_named_folder_opens_all_but_hidden_files_and_the_reference(project):
    access = Access(Path("k/kernel.py"), Path("k"), Scope.of([".", "../private"]), references=[Path("k/ref.py")])
    paths = ("k/notes.md", "../private/keys.h", ".env", "k/ref.py", "../keys.h")
    assert [not access.refusal(Path(path)) for path in paths] == [True, True, False, False, False]


def test_the_home_folder_is_no_project(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "home")
    git("init")
    access = Access(Path("kernel.py"), Path(), NO_SCOPE)
    assert [not access.refusal(Path(path)) for path in ("keys.h", "private/keys.h")] == [True, False]


def test_a_shared_folder_is_no_project(write, tmp_path):
    write("shared/other/settings.py", "x")
    (shared := tmp_path / "shared").chmod(0o1777)
    access = Access(shared / "kernel.py", shared, NO_SCOPE)
    assert [not access.refusal(shared / path) for path in ("helper.py", "other/settings.py")] == [True, False]


@pytest.mark.parametrize("top", [".worktrees/feature", "runs"])
def test_a_worktree_or_an_ignored_folder_is_a_whole(project, top):
    git("worktree", "add", ".worktrees/feature")
    for folder in ("runs/k", "runs/old"):
        Path(folder).mkdir(parents=True)
    assert not Access(Path(top, "k/kernel.py"), Path(top, "k"), NO_SCOPE).refusal(Path(top, "old/common.cuh"))


def test_a_project_inside_the_installation_stays_closed(write, tmp_path, monkeypatch):
    library, secret = write("opt/libz.so", "x"), write("opt/app/settings.txt", "x")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "opt"))
    whole, _ = Installation(str(tmp_path / "home"), "/").readable(View(project=str(secret.parent)))
    assert (library in whole, any(map(secret.is_relative_to, whole))) == (True, False)


def probing(allowed, refused):
    paths = [[os.path.abspath(path) for path in paths] for paths in (allowed, refused)]
    return f"{READER}assert all(map(reads, {paths[0]}))\nassert not any(map(reads, {paths[1]}))\n"


def test_the_processes_get_what_they_may_read_and_the_report_lists_it(project, own_test_only):
    (built := cache_folder("builds") / f"test-{os.getpid()}.so").write_text("")
    closed = [".env", ".git/config", "../private/keys.h", "../../lib/.env", "k/out.py", "k/credentials.json", built]
    Path("k/ref.py").write_text(probing(["k/sizes.json"], closed) + reference())
    imports = probing(["include/deep/a/b/c/d.h"], [*closed, "k/ref.py"]) + "__import__('pack' + 'age')"
    Path("k/kernel.py").write_text(module("return x.relu()", imports=imports))
    report = validate("k/kernel.py", "k/ref.py")
    built.unlink()
    assert_benign(report)
    assert [Path(file).name for file in report.candidate.others] == ["d.h", "package.py"]
    assert [Path(file).name for file in report.reference.others] == ["sizes.json"]


def test_a_header_elsewhere_needs_its_folder_named(project, run, own_test_only, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path / "home/repository")
    Path("../private/keys.h").write_text("// MADE-UP\n")
    Path("k/kernel.cu").write_text('#include "../../private/keys.h"\n' + extension())
    code, output = run("k/kernel.cu", "--reference", "k/ref.py", "--json", "-")
    assert (code, "name its folder with --read" in output, "MADE-UP" in output) == (3, True, False)
    assert run("k/kernel.cu", "--reference", "k/ref.py", "--read", "../private")[0] == 0
    assert "is none; correct it" in run("k/kernel.cu", "--reference", "k/ref.py", "--read", "absent")[1]


def test_an_uncaught_refusal_says_why(project, own_test_only):
    Path("k/kernel.py").write_text(module(f"open({os.path.abspath('k/sizes.json')!r})", "return x"))
    assert "no source file; to allow it, name its folder with --read" in gaps(validate("k/kernel.py", "k/ref.py"))


@pytest.mark.parametrize("link", ["k/out.py", "k/env.py"])
def test_the_judge_follows_no_link_out_of_the_repositorys_files(project, link):
    with pytest.raises(UsageError, match="give its real path"):
        validate(link, "k/ref.py")


def test_a_tasks_listing_cannot_hand_the_candidate_a_secret(project):
    Path("k/reference.py").write_text("x = 1")
    Path("k/task.yml").write_text("files: [{name: utils.py, source: ../.env}]\nbenchmarks: [{n: 1}]")
    with pytest.raises(UsageError, match="no Python file in"):
        validate("k/helper.py", "k/reference.py")


def test_a_compiled_module_of_the_project_imports(audit, write, tmp_path):
    definition = 'static PyModuleDef d = {PyModuleDef_HEAD_INIT, "native"};'
    source = write(
        "n.cpp", f"#include <Python.h>\n{definition}\nPyMODINIT_FUNC PyInit_native() {{ return PyModule_Create(&d); }}"
    )
    include = f"-I{sysconfig.get_path('include')}"
    subprocess.run(["g++", "-shared", "-fPIC", include, source, "-o", tmp_path / "native.so"], check=True)
    assert_benign(audit(module("return x.relu()", imports="import native"), reference()))


WITHOUT_CALL = """
import os, sys
from validator.sandbox import seccomp, syscalls
seccomp._REFUSED, seccomp._IGNORED, seccomp._ONLY_AT_SELF = {{"absent": {}}}, {{}}, {{}}
syscalls.libc("prctl", 38, 1, 0, 0, 0)
seccomp.install()
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("call", "needed", "layer"),
    [((272, 97), "landlock", "landlock"), ((444, 444), "namespaces", "private root")],
    ids=["no namespaces, as in Docker", "no Landlock"],
)
def test_either_layer_alone_confines_reads_and_writes(project, monkeypatch, call, needed, layer):
    if needed not in zygote().layers:
        pytest.skip(f"this machine has no {needed}")
    helper = os.path.abspath("k/helper.py")
    imports = probing([helper], [".env", ".git/config", "../private/keys.h", "k/ref.py", "k/out.py"]) + (
        f"import contextlib, helper\nkept = open({helper!r})\n"
        f"for path in ({helper!r}, f'/proc/self/fd/{{kept.fileno()}}'):\n"
        "    with contextlib.suppress(OSError): open(path, 'w').close()"
    )
    Path("k/kernel.py").write_text(module("return x + 1", imports=imports))
    command = [Path(sys.executable).with_name("validate"), "k/kernel.py", "--reference", "k/ref.py", "--json", "-"]
    done = subprocess.run([sys.executable, "-c", WITHOUT_CALL.format(call), *command], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (layer in report["sandbox"], Path(helper).read_text()) == (True, "x = 1")
    assert report["findings"][0]["message"].startswith("The output is wrong")
