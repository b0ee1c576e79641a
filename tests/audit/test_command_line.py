import json
import subprocess
import sys
from pathlib import Path

import pytest
from samples import extension, module, reference

from validator.model.report import FORMAT_VERSION, Report
from validator.replay import read_report


@pytest.fixture
def command(tmp_path, write):
    write("ref.py", reference())
    write("good.cu", extension())
    write("good.py", module("return torch.relu(x)"))

    def command(*arguments, **options):
        program = Path(sys.executable).with_name("validate")
        done = subprocess.run(
            [program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False, **options
        )
        assert "Traceback" not in done.stderr
        return done

    return command


def test_report_exit_code_and_replay_until_repaired(command, run, write, tmp_path):
    write("kernel.cu", extension("if (i < n) y[i] = fmaxf(x[i], 0) + (x[i + 1] > 99);  // \x1b[2J [red]x[/red]"))
    done = command("kernel.cu", "--reference", "ref.py", "--json", "report.json", "--seed", "5")
    assert done.returncode == 1
    for words in ("OVERFIT", "out-of-bounds", "kernel.cu:4", "seed 5", "[red]x[/red]", "float32[8x100]"):
        assert words in done.stdout
    assert "\x1b" not in done.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["format_version"], report["verdict"]) == (FORMAT_VERSION, "overfit")
    assert run("replay", "report.json")[0] == 1
    assert run("replay", "report.json", "--kernel", "good.cu")[0] == 0


def test_json_on_stdout_is_only_json(command):
    done = command("--reference", "ref.py", "good.py", "--json", "-", "--baseline", "good.cu", "--quick")
    assert (done.returncode, Report.model_validate_json(done.stdout).baseline.path) == (0, "good.cu")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.cu --reference ref.py", "absent.cu does not exist"),
        ("good.cu --reference /dev", "not a file"),
        ("ref.py --reference good.cu", "swapped"),
        ("ref.py --reference good.py", "swapped"),
        ("ref.py --reference ref.py", "same file"),
        ("notes.txt --reference ref.py", "unknown form"),
        ("bare.cu --reference ref.py", "PYBIND11_MODULE"),
        ("empty.py --reference ref.py", "empty"),
        pytest.param(f"{'x' * 300}.cu --reference ref.py", "too long", id="a name that is too long"),
        ("good.cu", "--reference"),
        ("good.cu --reference ref.py --json nowhere/report.json", "cannot write"),
        ("good.cu --reference ref.py --json ref.py", "overwrite"),
        ("good.cu --reference ref.py --held-out rows", "NAME=INTEGER"),
        ("good.cu --reference ref.py --pin row", "did you mean rows"),
        ("good.cu --reference ref.py --budget nan", "positive"),
        ("replay ref.py", "not a report"),
    ],
)
def test_usage_errors(command, write, arguments, words):
    write("notes.txt", "hello")
    write("bare.cu", "__global__ void k() {}")
    write("empty.py", "")
    done = command(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_doctor_names_what_is_missing(command, run, own_test_only):
    code, healthy = run("doctor")
    assert (code, "missing" in healthy, "known-good" in healthy) == (0, False, True)
    broken = command("doctor", env={"PATH": "/nonexistent", "COLUMNS": "200"})
    assert broken.returncode == 2
    assert "apt install g++" in broken.stdout


def test_the_schema_describes_the_report(command):
    assert {"verdict", "findings", "format_version"} <= set(json.loads(command("schema").stdout)["properties"])


def test_a_stored_version_1_report_opens_whole():
    path = Path(__file__).with_name("report_v1.json")
    assert read_report(path).model_dump(exclude_unset=True) == json.loads(path.read_text())
