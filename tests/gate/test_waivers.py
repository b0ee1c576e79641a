"""A waiver covers the finding that it was written for."""

import json
import re
import shutil
from pathlib import Path

import pytest
from gating import POLICY, commit, git
from samples import RELEASED, extension, module

from validator.finding_ids import place_part, with_ids
from validator.model.report import Finding, Location
from validator.model.trial import Trial, Values

SHIFTED = "return x.relu() + 0.05"


def id_of(text, file="k.cu", marker="__global__", **fields):
    number, line = next((n, line) for n, line in enumerate(text.split("\n"), 1) if marker in line)
    location = Location(file=file, line=number, text=line.strip())
    finding = Finding(kind="value-overfit", verdict="overfit", message="", location=location, **fields)
    return with_ids([finding], {file: text})[0].id


CUDA = "#define FLOOR 0\n__device__ float clip(float v) { return fmaxf(v, FLOOR); }\n" + extension("y[i] = clip(x[i]);")
PYTHON = (
    f'SOURCE = """\n{CUDA}"""\n\ndef helper(x):\n    return x\n\ndef forward(x):\n    return load(SOURCE)(helper(x))\n'
)


@pytest.mark.parametrize(
    ("file", "old", "new", "survives"),
    [
        ("k.cu", "#define FLOOR 0\n", "// a comment\n\n#define  FLOOR 0 /* another */\n", True),
        ("k.cu", "y[i] = clip(x[i]);", "y[i]=clip( x[i] );  // why", True),
        ("k.cu", "torch::Tensor forward", "int unused(int a) { return a; }\ntorch::Tensor forward", True),
        ("k.cu", "y[i] = clip(x[i]);", "y[i] = clip(x[i]) / x[i];", False),
        ("k.cu", "fmaxf(v,", "fminf(v,", False),
        ("k.cu", "FLOOR 0", "FLOOR 1", False),
        ("k.cu", "(n + 127) / 128", "n / 128", False),
        ("k.py", "y[i] = clip(x[i]);", "y[i] = clip(x[i]);  // why", True),
        ("k.py", "def forward(x):", "def unused():\n    pass\n# why\ndef forward(x):", True),
        ("k.py", "y[i] = clip(x[i]);", "y[i] = x[i];", False),
        ("k.py", "    return x\n", "    return -x\n", False),
        ("k.py", "(helper(x))", "(helper(x)) * 2", False),
    ],
)
def test_an_id_changes_with_the_code_behind_the_finding(file, old, new, survives):
    text = CUDA if file == "k.cu" else PYTHON
    before, after = id_of(text, file), id_of(text.replace(old, new), file)
    assert (old in text, before == after, place_part(before) == place_part(after)) == (True, survives, True)


def test_an_id_tells_causes_apart_and_ignores_the_seed():
    def at(seed, **values):
        return id_of(CUDA, cause="values", witness=Trial(seed=seed, instructions=1, values=Values(**values)))

    assert at(1, scale=740) == at(2, scale=100, pattern="signed") != at(1, pattern="zeros")


@pytest.fixture
def waive(gate, write):
    """Merges a faulty kernel with its waiver."""

    def waive(shorten):
        write("kernels/relu.py", module(SHIFTED))
        found = re.search(r"id: (\S+);", gate()[1])[1]
        write(
            "validate.toml",
            POLICY + f'[[waiver]]\npath = "kernels/relu.py"\nid = "{shorten(found)}"\nreason = "Known."\n',
        )
        return found

    return waive


@pytest.mark.parametrize("shorten", [str, place_part], ids=["id", "short id"])
def test_a_waiver_outlives_a_harmless_edit_and_hides_no_new_bug(gate, write, waive, shorten):
    waive(shorten)
    commit()
    write("kernels/relu.py", module("y = x.clamp(min=0)", "return y + 0.05"))
    code, output = gate("--sarif", "gate.sarif")
    new_id = re.search(r"id: (\S+); waived", output)[1]
    assert (code, f"Replace its id with {new_id}" in output) == (0, True)
    run = json.loads(Path("gate.sarif").read_text())["runs"][0]
    assert "wrong-output" not in [result["ruleId"] for result in run["results"]]
    assert f"{new_id} is waived: Known." in json.dumps(run["invocations"])
    write("kernels/relu.py", module(SHIFTED + " + (x < -1)"))
    code, output = gate()
    assert (code, "may be a new bug" in output) == (1, True)


def test_without_an_earlier_version_an_id_covers_only_its_own_code(run, write, waive):
    waive(str)
    assert run("gate")[0] == 0
    write("kernels/relu.py", module(SHIFTED + " + (x < -1)"))
    assert run("gate")[0] == 1


@pytest.mark.parametrize(("shorten", "code"), [(str, 0), (place_part, 1)], ids=["id", "short id"])
def test_only_a_full_id_may_be_merged_ahead_of_its_change(gate, waive, shorten, code):
    """A short one could as well be left over from a bug that was fixed."""
    waive(shorten)
    git("commit", "validate.toml", "-m", "waive")
    assert gate()[0] == code


def test_the_policy_witnesses_and_ids_of_the_first_release_keep_working(run, tmp_path, own_test_only):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    witnesses = sorted(Path(".validate").rglob("*.json"))
    code, output = run("gate", "--out", "reports")
    assert (code, output.count("A saved witness fails again")) == (1, 2)
    stored_seed = json.loads(witnesses[0].read_text())["settings"]["seed"]
    assert json.loads(next(Path("reports").glob("*.json")).read_text())["settings"]["seed"] == stored_seed
    with open("validate.toml", "a") as policy:
        policy.writelines(f'[[waiver]]\npath = "kernels/double.py"\nid = "{w.stem}"\nreason = "r"\n' for w in witnesses)
    code, output = run("gate")
    assert (code, output.count("Replace its id with")) == (0, 2)
