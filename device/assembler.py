"""Asks ptxas what each kernel would take on a real device."""

from __future__ import annotations

import re
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

_KERNEL = re.compile(r"Compiling entry function '(\S+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL)
_MODULES_KEPT = 64


@lru_cache(_MODULES_KEPT)
def registers_and_spills(ptxas: str, ptx: str, most_registers: int = 0, entry: str = "") -> dict[str, tuple[int, int]]:
    """By kernel, or for one `entry`; empty if ptxas refuses the module."""
    target = next(iter(re.findall(r"\.target (sm_\w+)", ptx)), "sm_80")
    command = [ptxas, "-v", f"-arch={target}", "module.ptx", "-o", "module.cubin"]
    command += [f"--maxrregcount={most_registers}"] if most_registers else []
    command += [f"--entry={entry}"] if entry else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.ptx").write_text(ptx)
        listing = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace").stderr
    return {name: (int(registers), int(spilled)) for name, spilled, registers in _KERNEL.findall(listing)}
