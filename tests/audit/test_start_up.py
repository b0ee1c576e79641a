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
