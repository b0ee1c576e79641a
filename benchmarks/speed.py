"""The thin build and whole audits against one build with the real torch headers, as ratios in one run.

python benchmarks/speed.py [FOLDER ...]

Each FOLDER holds a ref.py and a kernel.cu or kernel.py. By default the shipped examples are audited.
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

from workloads import seconds

from validator import validate
from validator.doctor import EXAMPLES
from validator.frontends.cuda import commands
from validator.frontends.cuda.compile import Build
from validator.ptxsim.cache import CACHE_VARIABLE, cache_folder
from validator.sandbox.build_request import gather
from validator.sandbox.jobs import zygote


def cold_and_warm(kernel: Path, reference: Path) -> tuple[float, float]:
    """Each in a new process: first with no candidate in the cache, and then again."""

    def audit() -> None:
        command = [str(Path(sys.executable).with_name("validate")), str(kernel), "--reference", str(reference)]
        done = subprocess.run([*command, "--seed", "1"], capture_output=True, check=False)
        assert done.returncode in (0, 1), done

    shutil.rmtree(cache_folder("builds"))
    return seconds(audit), seconds(audit)


def in_a_live_process(kernel: Path, reference: Path) -> float:
    """A repeat with a new seed, as a search loop would make it through the Python API."""
    assert zygote().layers
    return seconds(lambda: validate(kernel, reference, seed=2))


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
    cold_and_warm(*pairs[0])  # compiles the product's own native code, once
    times = [(*cold_and_warm(*pair), in_a_live_process(*pair)) for pair in pairs]
    cold, warm, live = map(statistics.median, zip(*times, strict=True))
    print(f"median cold audit of {len(pairs)}: {cold / real:.2f} of that real build ({cold:.1f} s)")
    print(f"median warm repeat: {warm / cold:.2f} of a cold audit ({warm:.1f} s)")
    print(f"median repeat in a live process: {live / cold:.2f} of a cold audit ({live:.1f} s)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ[CACHE_VARIABLE] = cache
        main([*map(Path, sys.argv[1:])])
