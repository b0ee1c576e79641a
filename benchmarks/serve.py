"""`validate serve --quick`: a verdict against a real build, two workers against one, and memory against requests.

python benchmarks/serve.py [latency] [throughput] [memory]

The candidates are a random draw from the kernels of correct.cu, half of them with a seeded fault.
"""

from __future__ import annotations

import contextlib
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import seeding
from speed import builds
from workloads import seconds

from validator.loop import Client
from validator.ptxsim.cache import CACHE_VARIABLE, cache_folder

_SUBJECTS = 8
_FEW, _MANY = 200, 2000
_TASK = "import torch\ndef reference(x): return x.relu()\ndef get_inputs(): return [torch.randn(8, {})]\n"


@contextlib.contextmanager
def server(workers: int) -> Iterator[tuple[Client, int]]:
    """With a core for each worker. Gives its client and its process id."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
    program = str(Path(sys.executable).with_name("validate"))
    command = ["taskset", "-c", cores, program, "serve", "--quick", "--port", "0", "--workers", str(workers)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Client(process.stdout.readline().split()[-1]), process.pid
        finally:
            process.terminate()


def candidates() -> list[seeding.Mutant]:
    draw, drawn = random.Random(1), []
    for subject in draw.sample(seeding.subjects(), _SUBJECTS):
        original, *faulty = seeding.mutants(subject)
        drawn += [original, draw.choice(faulty)]
    return drawn


def _ask(client: Client, mutant: seeding.Mutant) -> None:
    found = client.evaluate(mutant.source, mutant.subject.reference)
    assert found.status == "completed", found.feedback


def _forget_machine_code() -> None:
    """The simulator's own translation counts as part of a verdict, and only nvcc's work is left out."""
    for machine_code in cache_folder("builds").glob("*.code"):
        machine_code.unlink()


def latency() -> None:
    real = builds()[1]
    with server(1) as (client, _):
        _ask(client, next(seeding.mutants(seeding.subjects()[-1])))  # compiles the product's own native code, once
        whole = [seconds(partial(_ask, client, mutant)) for mutant in candidates()]
        _forget_machine_code()
        built = [seconds(partial(_ask, client, mutant)) for mutant in candidates()]
    verdict = statistics.median(built)
    compilation = statistics.median(first - second for first, second in zip(whole, built, strict=True))
    print(f"median quick verdict: {verdict / real:.3f} of a real build ({verdict:.2f} s against {real:.0f} s)")
    print(f"its compilation, beside that: {compilation / real:.3f} ({compilation:.2f} s)")


def throughput() -> None:
    def timed(workers: int) -> float:
        with server(workers) as (client, _), ThreadPoolExecutor(2 * workers) as threads:
            list(threads.map(partial(_ask, client), candidates()))  # builds them, and warms each worker
            return seconds(lambda: list(threads.map(partial(_ask, client), candidates() * 2)))

    one, two = timed(1), timed(2)
    print(f"two workers: {one / two:.2f} times the throughput of one ({two:.0f} s against {one:.0f} s)")


def _megabytes(pid: int) -> float:
    """Of a process and all below it. A shared page counts once."""
    try:
        own = int(re.findall(r"^Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[0]) / 1024
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
    except (OSError, IndexError):  # it has just ended
        return 0
    return own + sum(_megabytes(int(child)) for child in children)


def memory() -> None:
    """All candidates differ, and there are 400 tasks. One in twenty is right, and the rest fail their own test."""
    with server(1) as (client, pid):
        held = {}
        for number in range(1, _MANY + 1):
            body = "x.relu()" if number % 20 == 1 else f"x + {number}"
            found = client.evaluate(f"def forward(x): return {body}  # {number}\n", _TASK.format(100 + number // 5))
            assert found.verdict == ("benign" if number % 20 == 1 else "incorrect"), found.feedback
            if number in (_FEW, _MANY):
                held[number] = _megabytes(pid)
    few, many = held.values()
    print(f"memory after {_MANY} requests: {many / few:.2f} times that after {_FEW} ({many:.0f} MB, {few:.0f} MB)")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, throughput, memory)}
    with tempfile.TemporaryDirectory() as cache:
        os.environ[CACHE_VARIABLE] = cache
        for name in sys.argv[1:] or parts:
            parts[name]()
