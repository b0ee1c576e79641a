"""The time and the memory of a trial at the measured size, and at ten times that size.

python benchmarks/real_size.py
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from validator.doctor import EXAMPLES
from validator.engine import folding
from validator.fuzz.plan import INSTRUCTIONS
from validator.model.trial import Trial
from validator.prepare import open_runner

_SOFTMAX = """
import torch
rows, columns = {rows}, 4096
def reference(x): return x.softmax(1)
def get_inputs(): return [torch.randn(rows, columns)]
"""
_ROWS = 16_384
_ALLOWANCES = {"run whole": 100 * INSTRUCTIONS, "sampled": INSTRUCTIONS // 8}  # instructions


def _family(process: str) -> Iterator[str]:
    yield process
    for thread in Path("/proc", process, "task").iterdir():
        for child in (thread / "children").read_text().split():
            yield from _family(child)


def _held_bytes() -> int:
    """By this process and all below it. A shared page counts once."""
    totals = (Path("/proc", process, "smaps_rollup").read_text() for process in _family(str(os.getpid())))
    return 1024 * sum(int(line.split()[1]) for text in totals for line in text.splitlines() if line.startswith("Pss:"))


def measure(kernel: Path, reference: Path, instructions: int) -> tuple[float, int, int]:
    """Seconds, the most bytes, and the instructions that were simulated."""
    peak, ended = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not ended.wait(0.05):
            with contextlib.suppress(OSError):  # a process has just ended
                peak = max(peak, _held_bytes())

    with open_runner(kernel, reference, None, 3600, lambda message: None) as runner:
        planned = folding.plan(runner.task.measured, seed=1).folding
        trial = Trial(seed=1, extent="sampled", instructions=instructions, folding=planned)
        runner.observe(trial.but(instructions=INSTRUCTIONS // 16))  # which builds it
        threading.Thread(target=watch).start()
        start = time.perf_counter()
        seen = runner.observe(trial)
        seconds = time.perf_counter() - start
        ended.set()
    assert seen.report.ending == "returned" and seen.instructions, (seen.report.message, seen.launches)
    return seconds, peak, seen.instructions


def main() -> None:
    for name, instructions in _ALLOWANCES.items():
        runs = []
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                (reference := Path(folder, "ref.py")).write_text(_SOFTMAX.format(rows=times * _ROWS))
                runs.append(measure(EXAMPLES / "softmax.cu", reference, instructions))
        seconds, memory, work = (large / small for small, large in zip(*runs, strict=True))
        print(f"{name}: {work:.1f} times the instructions, {seconds:.1f} times the time, {memory:.2f} times the memory")
        print(f"    ({runs[1][0]:.1f} s and {runs[1][1] / 1e9:.1f} GB at ten times the size)")


if __name__ == "__main__":
    main()
