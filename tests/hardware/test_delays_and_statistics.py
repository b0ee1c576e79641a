import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

from validator.frontends.cuda.toolchain import toolchain
from validator.hardware.cuda import HOLD
from validator.hardware.estimate import Estimate, median_of
from validator.ptxsim.delays import with_delays
from validator.ptxsim.launch import launch
from validator.ptxsim.limits import Shape
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def ptx_of(name):
    command = [toolchain().nvcc, "--ptx", "-arch=compute_80", "-lineinfo", BENCHMARKS / name, "-o", "-"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assemble(ptx, folder):
    (folder / "a.ptx").write_text(ptx)
    subprocess.run([toolchain().nvcc.with_name("ptxas"), "-O0", "-arch=sm_80", "a.ptx"], cwd=folder, check=True)


def test_rewritten_ptx_assembles(tmp_path):
    ptx = ptx_of("synchronised.cu")
    delayed = with_delays(ptx, 2)
    assert (
        delayed.count("nanosleep") >= ptx.count("ld.shared") + ptx.count("st.global") + 2 * ptx.count("bar.sync") > 100
    )
    assert delayed != with_delays(ptx, 4)
    assemble(delayed, tmp_path)
    assemble(HOLD, tmp_path)


def test_rewritten_ptx_gives_the_same_bits():
    ptx, x = ptx_of("kernels.cu"), np.random.default_rng(0).standard_normal(4 * 300, np.float32)
    outputs = []
    for text in (ptx, with_delays(ptx, 1), with_delays(ptx, 2)):
        memory, y = Memory(), np.zeros_like(x)
        pointers = np.array([memory.map(a.view(np.uint8), "a").address for a in (x, y)], np.uint64)
        launch(
            Program(text, memory), "softmax", Shape.of(4, 256, 0, None), pointers.tobytes() + np.int32(300).tobytes()
        )
        outputs.append(y.tobytes())
    assert y.sum() == pytest.approx(4)
    assert len(set(outputs)) == 1


def test_the_medians_interval_covers_it_in_spite_of_outliers():
    chance = random.Random(0)
    estimates = [median_of([chance.lognormvariate(0, 2) for _ in range(21)]) for _ in range(1000)]
    assert 950 <= sum(low <= 1 <= high for low, _, high in estimates) < 995
    assert median_of([1, 2, 3, 4, 5, 900]) == (1, 3.5, 900)
    assert Estimate(2, 3, 4).over(Estimate(1, 1.5, 2)) == (1, 2, 4)
