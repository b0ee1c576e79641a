"""Starts a Python process that runs this copy of the product."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from validator.sandbox.project import PACKAGE, is_installed

# The package is named by its folder, so nothing on the path can stand in for it. Its `__init__` is left out, since
# that imports the whole judge.
_PROGRAM = """
import importlib, json, sys, types
package, path, module, arguments = json.loads(sys.argv.pop())
sys.path += [entry for entry in path if entry not in sys.path]
sys.modules["validator"] = types.ModuleType("validator")
sys.modules["validator"].__path__ = [package]
importlib.import_module(module).main(*arguments)
"""


def python_command(module: str, *arguments: object) -> list[str]:
    """The command that calls a module's `main`. Its path has the installed packages, and none of the user's folders."""
    path = [entry for entry in sys.path[1:] if entry and is_installed(Path(entry))]
    return [sys.executable, "-P", "-s", "-c", _PROGRAM, json.dumps([str(PACKAGE), path, module, arguments])]
