"""How a batch scales: time and the judge's memory against candidates, and two jobs against one.

python benchmarks/batch.py [FEW [MANY]]

The candidates differ, and all raise on their own test, so that the audits are short and the batch's own costs show.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TASK = "import torch\ndef reference(x): return x.relu()\ndef get_inputs(): return [torch.randn(8, {})]\n"


def peak_megabytes(pid: int) -> float:
    """Of a process and its workers, which judge; not of the sandboxed processes below them."""
    try:
        workers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        statuses = [Path(f"/proc/{process}/status").read_text() for process in (pid, *workers)]
    except OSError:
        return 0
    return sum(int(size) for status in statuses for size in re.findall(r"VmHWM:\s*(\d+)", status)) / 1024


def timed(count: int, jobs: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(count):
            (folder := Path(scratch, "run", str(number))).mkdir(parents=True)
            (folder / "ref.py").write_text(TASK.format(100 + number // 5))
            (folder / "kernel.py").write_text(f"def forward(x): raise ValueError({number})\n")
        command = [Path(sys.executable).with_name("validate"), "batch", "run", "--out", "out", "--jobs", str(jobs)]
        started, peak = time.monotonic(), 0.0
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, peak_megabytes(process.pid))
                time.sleep(0.1)
        assert Path(scratch, "out/results.jsonl").read_text().count('"verdict": "incorrect"') == count
        return time.monotonic() - started, peak


def main(few: int = 50, many: int = 500) -> None:
    (short, small), (long, large), (shared, _) = timed(few, 1), timed(many, 1), timed(many, 2)
    print(f"{many / few:g} times the candidates: {long / short:.1f} times the time ({short:.0f} s, {long:.0f} s)")
    print(f"the judge's memory: {large / small:.2f} times ({small:.0f} MB, {large:.0f} MB)")
    print(f"two jobs: {long / shared:.2f} times as fast as one")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
