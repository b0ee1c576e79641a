import subprocess
import sys

_HELP = """
import sys
from validator.cli import main
sys.argv = ["validate", "--help"]
try:
    main()
except SystemExit as end:
    print("exit", end.code, "torch" in sys.modules)
"""


def test_help_does_not_import_torch():
    printed = subprocess.run([sys.executable, "-c", _HELP], capture_output=True, text=True, check=True).stdout
    assert "--reference" in printed and printed.endswith("exit 0 False\n")


_OWN_NAMES = """
import fuzz, model, reports.mine, tasks.mine
import validator
assert (fuzz.MINE, model.MINE, reports.mine.MINE, tasks.mine.MINE) == (1, 1, 1, 1)
"""


def test_a_users_own_modules_neither_break_us_nor_are_hidden(write, tmp_path):
    for name in ("fuzz.py", "model.py", "reports/mine.py", "tasks/mine.py"):
        write(name, "MINE = 1")
    done = subprocess.run([sys.executable, "-c", _OWN_NAMES], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
