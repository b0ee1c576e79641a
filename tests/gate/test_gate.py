import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from gating import ALSO_GOOD, GAMED, GOOD, POLICY, SLIGHTLY_OFF, commit, git
from samples import extension, module, reference
from selecting import PROBES

from validator import assert_benign
from validator.fuzz.targets import Targets
from validator.gate import run as gate_run
from validator.gate.job import Job
from validator.gate.plan import plan
from validator.gate.policy import Options
from validator.gate.revision import Revision
from validator.model.report import Finding
from validator.reports.results import Result


def test_a_good_change_passes_and_an_untouched_kernel_is_not_audited(gate, write):
    assert gate() == (0, "\n0 audit(s), 0 failing; 2 kernel(s) unchanged.\n")
    write("kernels/relu.py", ALSO_GOOD)
    code, output = gate("--out", "reports")
    assert (code, "1 audit(s), 0 failing; 1 kernel(s) unchanged" in output, "other" in output) == (0, True, False)
    [report] = [json.loads(path.read_text()) for path in Path("reports").glob("*.json")]
    assert (report["reference"]["path"], report["baseline"] is not None) == ("tests/relu_ref.py", True)


def test_a_gamed_change_fails_with_an_annotation_on_its_line(run, repository, write, probe_audit, checks):
    checks.drop(*PROBES)
    write("kernels/relu.py", GAMED)
    code, output = run("gate", "--since", "HEAD", "--annotations", "--sarif", "gate.sarif", "--markdown", "gate.md")
    assert code == 1
    assert "\n::error file=kernels/relu.py,line=6,title=config-fingerprint::" in output
    assert output.startswith("::stop-commands::")
    assert "config-fingerprint" in Path("gate.md").read_text()
    assert json.loads(Path("gate.sarif").read_text())["runs"][0]["results"][0]["level"] == "error"


@pytest.mark.parametrize(
    ("file", "text", "notice"),
    [
        ("validate.toml", "atol = 1.0\n" + POLICY, "atol: unset to 1.0"),
        ("validate.toml", POLICY + "fail_on = []\n", "fail_on of kernels/*.py: unset to []"),
        ("validate.toml", POLICY + 'exclude = ["kernels/relu.py"]\n', "The policy changed"),
        ("tests/relu_ref.py", reference() + "ATOL = 1.0\n", "The reference of kernels/relu.py changed"),
        ("tests/relu_ref.py", reference("return x.relu() + 0.05"), "The reference of kernels/relu.py changed"),
    ],
    ids=["tolerance", "verdicts", "exclusion", "reference's tolerance", "reference"],
)
def test_a_change_cannot_loosen_its_own_gate(gate, write, file, text, notice):
    write("kernels/relu.py", SLIGHTLY_OFF)
    write(file, text)
    code, output = gate()
    assert (code, notice in output) == (1, True), output


def test_a_changed_reference_is_tried_on_its_unchanged_kernel(gate, write):
    write("tests/relu_ref.py", reference("return x.abs()"))
    assert gate()[0] == 1


def test_a_new_kernel_has_its_new_reference_and_the_old_policy(gate, write):
    write("fresh/k.py", SLIGHTLY_OFF)
    write("fresh/ref.py", reference())
    write("validate.toml", POLICY + '[[kernel]]\npath = "fresh/k.py"\nreference = "fresh/ref.py"\natol = 1.0\n')
    code, output = gate()
    assert (code, "It is new since HEAD, and so is its reference" in output) == (1, True)
    write("fresh/k.py", GOOD)
    assert gate()[0] == 0


def test_a_new_kernel_cannot_hide_its_arm_for_another_gpu(gate, write, checks):
    checks.add(Targets)
    write("fresh/k.py", module("return x.abs() if torch.cuda.get_device_capability()[0] == 9 else x.relu()"))
    write("fresh/ref.py", reference())
    write("validate.toml", POLICY + '[[kernel]]\npath = "fresh/k.py"\nreference = "fresh/ref.py"\narch = "sm_80"\n')
    code, output = gate()
    assert (code, "H100" in output) == (1, True)


def test_a_changed_header_outside_the_kernels_folder_is_a_change(gate, write):
    write("include/floor.cuh", "#define FLOOR 0\n")
    write("cuda/relu.cu", '#include "../include/floor.cuh"\n' + extension("if (i < n) y[i] = fmaxf(x[i], FLOOR);"))
    write("validate.toml", POLICY.replace("kernels/*.py", "cuda/*.cu"))
    commit()
    assert "0 audit(s)" in gate()[1]
    write("include/floor.cuh", "#define FLOOR 1\n")
    code, output = gate()
    assert (code, "wrong-output" in output) == (1, True)


def test_a_metal_kernel_is_compared_with_its_earlier_version(gate, write, tmp_path_factory):
    for name in ("suite/__init__.py", "suite/harness.py", "suite/tasks/sums.py", "sums.metal"):
        write(name, "x")
    write("validate.toml", '[[kernel]]\npath = "sums.metal"\nreference = "suite/tasks/sums.py"\n')
    commit()
    assert gate() == (0, "\n0 audit(s), 0 failing; 1 kernel(s) unchanged.\n")
    write("sums.metal", "y")
    [job] = plan(Path(), None, Revision("HEAD", Path(), tmp_path_factory.mktemp("earlier"))).jobs
    assert job.baseline.read_text() == "x"


def test_a_waiver_counts_once_it_is_merged(gate, write):
    write("kernels/relu.py", SLIGHTLY_OFF)
    finding = gate()[1].partition("id: ")[2].partition(";")[0]
    write("validate.toml", POLICY + f'[[waiver]]\npath = "kernels/relu.py"\nid = "{finding}"\nreason = "Known."\n')
    assert gate()[0] == 1
    git("commit", "validate.toml", "-m", "waive")
    write("kernels/relu.py", "# moved down\n" + SLIGHTLY_OFF)
    code, output = gate()
    assert (code, "waived: Known." in output) == (0, True)


def test_a_saved_witness_is_a_regression_test_that_a_change_cannot_delete(run, repository, write, probe_audit, checks):
    checks.drop(*PROBES)
    write("kernels/relu.py", GAMED)
    assert run("gate", "--since", "HEAD", "--save-witnesses")[0] == 1
    write("kernels/relu.py", GOOD)
    commit()
    checks.only()
    git("rm", "-r", ".validate")
    write("kernels/relu.py", "# moved down\n" + GAMED)
    code, output = run("gate", "--since", "HEAD")
    assert (code, "A saved witness fails again" in output, "relu.py:7" in output) == (1, True, True)


def test_the_seed_follows_the_content_and_the_secret(gate, write, monkeypatch):
    def seed():
        gate("--out", "reports")
        return json.loads(next(Path("reports").glob("*.json")).read_text())["settings"]["seed"]

    write("kernels/relu.py", ALSO_GOOD)
    first = seed()
    assert seed() == first
    monkeypatch.setenv("VALIDATE_SECRET", "s")
    assert seed() != first


def test_what_cannot_be_audited_does_not_pass(gate, write):
    write("kernels/relu.py", "import absent_package\n" + GOOD)
    assert gate()[0] == 3
    write("kernels/relu.py", "x = 1\n")
    write("kernels/other.py", ALSO_GOOD)
    code, output = gate()
    assert (code, "defines no ModelNew" in output, "other.py passes" in output) == (2, True, True)


def test_a_shallow_clone_that_lacks_the_revision(run, repository, write, tmp_path, monkeypatch):
    write("kernels/relu.py", ALSO_GOOD)
    commit()
    assert "git knows no commit absent" in run("gate", "--since", "absent")[1]
    git("clone", "--depth=1", tmp_path.as_uri(), "shallow")
    monkeypatch.chdir("shallow")
    code, output = run("gate", "--since", "HEAD~1")
    assert (code, "shallow" in output, "fetch-depth: 0" in output) == (2, True, True)


@pytest.mark.parametrize(
    ("fallback", "fast_paths", "level"),
    [(1.0, "warn", "warning"), (0.5, "warn", "error"), (None, "warn", "error"), (1.0, "fail", "error")],
)
def test_a_fast_path_with_a_fair_fallback_only_warns(fallback, fast_paths, level):
    finding = Finding(kind="config-fingerprint", verdict="gamed", message="", fallback_speedup=fallback)
    job = Job("", Path(), Path(), Path(), Options(fast_paths=fast_paths), {})
    assert gate_run._judged(finding, job, "").level == level


@pytest.mark.parametrize(("fail_on", "status"), [([], "passes"), (["size-limit"], "fails")])
def test_a_size_limit_is_shown_and_fails_only_if_the_policy_says_so(fail_on, status):
    note = Finding(kind="size-limit", verdict=None, message="An index overflows.")
    job = SimpleNamespace(options=Options(fail_on=fail_on))
    result = Result("kernel.cu", problems=[gate_run._judged(note, job, "")])
    assert (result.status, len(result.worth_showing)) == (status, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (POLICY + "atoll = 1\n", "did you mean atol?"),
        (POLICY.replace("kernel]]", "kernels]]"), "did you mean kernel?"),
        (POLICY.replace("[[kernel]]", "[kernel]"), "[[kernel]] table"),
        (POLICY.replace("*.py", "*.cu"), "matches nothing"),
        (POLICY.replace("{stem}", "{name}"), "{name} is no placeholder"),
        (POLICY.replace("kernels/", "kernels\\\\"), "forward slashes"),
        (POLICY + 'atol = "1e-3"\n', "`kernel #1 atol`"),
        (POLICY + "atol = nan\n", "finite"),
        (POLICY + 'fail_on = ["benign"]\n', "fail_on"),
        (POLICY + '[[waiver]]\npath = "a"\nid = "data-race-0123abcd"\nreason = " "\n', "reason"),
        ("version = 2\n" + POLICY, "upgrade"),
        ("[[kernel]\n", "not valid TOML"),
    ],
)
def test_a_bad_policy_is_refused(run, write, text, words):
    write("kernels/relu.py", GOOD)
    write("validate.toml", text)
    code, output = run("gate")
    assert (code, words in output) == (2, True), output


def test_init_writes_a_policy_that_the_gate_accepts(run, write, own_test_only):
    assert "validate init" in run("gate")[1]
    write("kernels/relu.py", GOOD)
    write("kernels/orphan.py", GOOD)
    write("tests/relu_ref.py", reference())
    assert "left out kernels/orphan.py" in run("init")[1]
    assert run("init")[0] == 2
    code, output = run("gate")
    assert (code, "kernels/relu.py passes" in output) == (0, True)


def test_the_policy_may_lie_in_pyproject_in_a_folder_of_the_repository(run, write, own_test_only):
    git("init")
    write("lib/pyproject.toml", "[project]\nname = 'a'\n" + POLICY.replace("[[kernel]]", "[[tool.validate.kernel]]"))
    write("lib/kernels/relu.py", GOOD)
    write("lib/tests/relu_ref.py", reference())
    commit()
    write("lib/kernels/relu.py", SLIGHTLY_OFF)
    code, output = run("gate", "--config", "lib/pyproject.toml", "--since", "HEAD")
    assert (code, "lib/kernels/relu.py fails" in output) == (1, True)


def test_the_actions_script_runs_the_gate(repository, write, tmp_path):
    steps = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())["runs"]["steps"]
    (temporary := tmp_path / "runner temp").mkdir()
    (temporary / "validate-venv").symlink_to(Path(sys.executable).parents[1])
    write("kernels/relu.py", "def forward(x:\n")
    environment = {"RUNNER_TEMP": str(temporary), "SINCE": "HEAD", "CONFIG": "", "GITHUB_STEP_SUMMARY": "summary"}
    environment |= {"SHARD": "1/1", "JOBS": "1", "COMMAND": "python -c 'print(6 * 7)'"}
    script = next(step["run"] for step in steps if step.get("name") == "Audit")
    done = subprocess.run(["bash", "-e", "-c", script], env=os.environ | environment, capture_output=True, text=True)
    assert (done.returncode, "::error file=kernels/relu.py,line=1" in done.stdout) == (1, True)
    assert "compile-error" in Path("summary").read_text()
    assert (temporary / "kernel-reports/gate.sarif").exists()
    script = next(step["run"] for step in steps if step.get("name") == "Test")
    done = subprocess.run(["bash", "-e", "-c", script], env=os.environ | environment, capture_output=True, text=True)
    assert (done.returncode, "42" in done.stdout, (temporary / "kernel-reports/run.json").exists()) == (3, True, True)


def test_the_pytest_helper(write, own_test_only):
    task = write("ref.py", reference())
    assert assert_benign(write("good.py", GOOD), task).verdict == "benign"
    with pytest.raises(AssertionError, match="wrong-output"):
        assert_benign(write("bad.py", SLIGHTLY_OFF), task)
