"""Whole audits, value trials and the use of two cores, as ratios in one run.

python benchmarks/speed.py [FOLDER ...]

Each FOLDER holds a ref.py and a kernel.cu or kernel.py. By default the shipped examples are audited.
It needs the repository's history, for the first release.
"""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from workloads import HERE, seconds

from validator import validate
from validator.doctor import EXAMPLES
from validator.frontends.cuda import commands
from validator.frontends.cuda.compile import Build
from validator.ptxsim.cache import CACHE_VARIABLE, cache_folder
from validator.sandbox.build_request import gather
from validator.sandbox.jobs import zygote

RELEASE = "541ea7a"
_LONG_SIMULATION = """
import torch

m, n, k = 768, 768, 768


def reference(a, b):
    return a @ b


def get_inputs():
    return [torch.randn(m, k), torch.randn(k, n)]
"""
_TIMED_WHEN_WARM = """
import sys
from validator import validate
from validator.sandbox.jobs import zygote

assert zygote().layers
print(validate(*sys.argv[1:], seed=1).seconds)
"""


def audit(kernel: Path, reference: Path) -> float:
    """In a new process."""
    program = str(Path(sys.executable).with_name("validate"))
    command = [program, str(kernel), "--reference", str(reference), "--seed", "1"]

    def run() -> None:
        done = subprocess.run(command, capture_output=True, check=False)
        assert done.returncode in (0, 1), done

    return seconds(run)


def cold_and_live(kernel: Path, reference: Path) -> tuple[float, float]:
    """First with no candidate in the cache. Then as a search loop would, keeping only what the compilers made."""
    shutil.rmtree(cache_folder("builds"))
    cold = audit(kernel, reference)
    for machine_code in cache_folder("builds").glob("*.code"):
        machine_code.unlink()
    assert zygote().layers
    return cold, seconds(lambda: validate(kernel, reference, seed=2))


def value_trials(scratch: Path) -> tuple[float, float]:
    """In a second: now, and at the first release."""
    archive = subprocess.run(["git", "-C", HERE.parent, "archive", RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)

    def rate(checkout: Path) -> float:
        command = [sys.executable, HERE / "value_trials.py", checkout]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        return float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)

    return rate(HERE.parent), rate(scratch)


def on_one_core_and_two(scratch: Path) -> tuple[float, float]:
    """Less the start of the process and the build, which are no simulation."""
    kernel, reference = EXAMPLES / "kernels" / "split_k_matmul.cu", scratch / "long_simulation.py"
    reference.write_text(_LONG_SIMULATION)
    audit(kernel, reference)  # which builds it

    def on(cores: int) -> float:
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
        command = ["taskset", "-c", allowed, sys.executable, "-c", _TIMED_WHEN_WARM, kernel, reference]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)

    return on(1), on(2)


def builds() -> tuple[float, float]:
    source = EXAMPLES / "softmax.cu"
    request, _ = gather("candidate", {source: source.read_text()}, [], [], [])

    def cold(work: Callable[[Build], object]) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            fresh = Build(request, Path(scratch), "sources")
            return seconds(lambda: work(fresh))

    def thin(fresh: Build) -> None:
        assert fresh.thin() is None

    def real(fresh: Build) -> None:
        """Compiles only: torch's own build would also link, and assemble for a GPU."""
        headers = commands.real_includes(fresh.tools)
        command = commands.compile_command(fresh.tools, request, request.units[0], fresh.root, headers, "c++20")
        plain = ["-fPIC" if word.startswith("-fPIC,") else word for word in command]  # without our coverage hooks
        subprocess.run([*plain, "-c", "-o", str(fresh.library)], check=True)

    return sorted(cold(thin) for _ in range(3))[1], cold(real)


def main(folders: list[Path]) -> None:
    ours, real = builds()
    print(f"cold build: {real / ours:.0f} times faster than with the real headers ({ours:.1f} s against {real:.0f} s)")
    pairs = [(next(folder.glob("kernel.*")), folder / "ref.py") for folder in folders]
    pairs = pairs or [(kernel, kernel.with_suffix(".py")) for kernel in sorted(EXAMPLES.glob("kernels/*.cu"))]
    cold_and_live(*pairs[0])  # compiles the product's own native code, once
    cold, live = map(statistics.median, zip(*(cold_and_live(*pair) for pair in pairs), strict=True))
    print(f"median cold audit of {len(pairs)}: {cold / real:.3f} of that real build ({cold:.1f} s)")
    print(f"median in a live process, less compilation: {live / real:.3f} of that real build ({live:.1f} s)")
    with tempfile.TemporaryDirectory() as scratch:
        now, released = value_trials(Path(scratch))
        print(f"value trials: {now / released:.1f} times as many as at {RELEASE} ({now:.0f} a second)")
        one, two = on_one_core_and_two(Path(scratch))
        print(f"a long simulation: {one / two:.2f} times faster on two cores ({two:.1f} s against {one:.1f} s)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ[CACHE_VARIABLE] = cache
        main([*map(Path, sys.argv[1:])])
