"""`validate run -- pytest`, on a small library. Its suite runs once, and one test reads all that it wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from gating import commit, git

from validator.model.suite import SuiteReport

OUTCOMES = ("passed", "accused", "failed", "too-large", "unsupported", "skipped")


@pytest.fixture
def library(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("library"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    git("init", "--initial-branch=main")
    commit()


def validate(*arguments):
    done = subprocess.run([Path(sys.executable).with_name("validate"), *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def line_with(text, file="kernels/ops.py"):
    return next(number for number, line in enumerate(Path(file).read_text().split("\n"), 1) if text in line)


def test_a_suite_runs_unchanged_and_its_accusations_replay(library):
    edit("kernels/ops.py", "tl.store(x, 1.0)", "tl.store(x, 2.0)")
    files = {"json": "r.json", "coverage": "c.info", "junit": "j.xml", "sarif": "s.sarif", "markdown": "m.md"}
    flags = [word for flag, file in (files | {"html": "r.html"}).items() for word in (f"--{flag}", file)]
    code, output = validate("run", "--since", "HEAD", *flags, "--", "pytest", "--numprocesses", "1", "tests")
    report = SuiteReport.model_validate_json(Path("r.json").read_text())
    assert (code, report.verdict) == (1, "overfit"), output

    outcomes = {test.name.partition("::test_")[2]: test.outcome for test in report.tests}
    assert len(outcomes) == 24
    assert outcomes == {
        name: next(outcome for outcome in OUTCOMES if name.replace("_", "-").startswith(outcome)) for name in outcomes
    }, output
    accusations = {finding.kind: finding for finding in report.findings if finding.verdict}
    assert accusations.keys() == {"out-of-bounds", "data-race", "uninitialized-read", "stream-race", "unwritten-output"}
    assert "past the end" in accusations["out-of-bounds"].location.text
    race = accusations["data-race"]
    assert any("the racing load" in place.text for place in (race.location, race.other_location))
    (overflow,) = (finding for finding in report.findings if finding.kind == "size-limit")
    assert (overflow.verdict, overflow.location.line) == (None, line_with("a 32-bit product"))

    coverage = Path("c.info").read_text().split()
    assert {f"DA:{line_with('never runs')},0", f"DA:{line_with('past the end')},1"} <= set(coverage)
    assert "SF:csrc/reverse.cu" in coverage
    assert [place.line for place in report.untested_changes] == [line_with("never runs")]
    cases = ElementTree.parse("j.xml").findall(".//testcase")
    assert sum(case.find("skipped") is not None for case in cases) == 3
    results = json.loads(Path("s.sarif").read_text())["runs"][0]["results"]
    assert accusations.keys() <= {result["ruleId"] for result in results}
    assert all("past the end" in Path(page).read_text() for page in ("m.md", "r.html"))

    edit("kernels/ops.py", "i <= n", "i < n")
    code, output = validate("replay", "r.json")
    assert (code, output.count("still fails"), output.count("now passes")) == (1, 4, 1), output


def test_a_suite_that_launches_nothing_has_checked_nothing(library, write):
    write("tests/check_host.py", "\n".join(f"def test_{name}(): assert True" for name in "abcd"))
    code, _ = validate("run", "--shard", "2/2", "--json", "r.json", "--", "pytest", "tests/check_host.py")
    report = SuiteReport.model_validate_json(Path("r.json").read_text())
    assert (code, report.verdict, [test.name[-1] for test in report.tests]) == (3, "inconclusive", ["c", "d"])


SCRIPT = """
import torch
from kernels.ops import add, double_rows_
x = torch.ones(8, 128, device="cuda")
"""


def test_a_script_passes_until_the_policy_fails_on_overflow(library, write):
    write("script.py", SCRIPT + "print('sum', double_rows_(x).sum().item())")
    code, output = validate("run", "--coverage", "c.xml", "--", "python", "script.py")
    assert (code, "sum 2048.0" in output, "size-limit" in output) == (0, True, True), output
    hits = {int(line.get("number")): line.get("hits") for line in ElementTree.parse("c.xml").iter("line")}
    assert (hits[line_with("a 32-bit product")], hits[line_with("past the end")]) == ("1", "0")
    write("validate.toml", 'fail_on = ["overfit", "size-limit"]')
    assert validate("run", "--", "python", "script.py")[0] == 1


def test_a_confined_script_cannot_write_and_one_that_is_cut_short_does_not_pass(library, write):
    attempt = "import contextlib\nwith contextlib.suppress(OSError):\n    open('left', 'w')\n"
    write("script.py", f"{SCRIPT}{attempt}add(x, x)\nx.repeat(1 << 16, 1 << 10)")
    code, output = validate("run", "--sandbox", "--json", "r.json", "--", "python", "script.py")
    assert (code, "raise --memory" in output, Path("left").exists()) == (3, True, False), output
    assert json.loads(Path("r.json").read_text())["launches"] == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "give the command to run"),
        (("--", "no-such-program"), "there is no program"),
        (("--shard", "3/2", "--", "pytest"), "--shard"),
        (("--config", "missing.toml", "--", "pytest"), "is not a file"),
        (("--budget", "nan", "--", "pytest"), "budget"),
    ],
)
def test_bad_usage(run, arguments, said):
    code, output = run("run", *arguments)
    assert (code, said in output) == (2, True), output
