"""Prints how many value trials of the softmax example run in a second. `speed.py` runs it on two versions.

python benchmarks/value_trials.py CHECKOUT
"""

from __future__ import annotations

import importlib
import sys
import time
from pathlib import Path

_WARM_UP, _TRIALS = 5, 60
_SIZES = {"batch_size": 8, "dim": 256}


def main(checkout: Path) -> None:
    sys.path.insert(0, str(checkout))
    prepare = importlib.import_module("validator.prepare")
    is_release = (checkout / "kernelrun").is_dir()
    examine = importlib.import_module("fuzz.examine" if is_release else "validator.engine.examine")
    model = importlib.import_module("reports.trial" if is_release else "validator.model.trial")
    examples = checkout / "validator" / "examples"
    with prepare.open_runner(examples / "softmax.cu", examples / "softmax_ref.py", None, 600, len) as runner:
        examiner = examine.Examiner(runner, prepare.tolerances(runner.task, None, None))
        for number in range(_WARM_UP + _TRIALS):
            if number == _WARM_UP:
                start = time.perf_counter()
            values = model.Values(pattern="signed", scale=1 + number / 100)
            tried = examiner.examine(model.Trial(sizes=_SIZES, seed=number, instructions=10**8, values=values), "probe")
            assert (tried.outcome.status if is_release else tried.outcome.result) in ("passed", "right")
        print(_TRIALS / (time.perf_counter() - start))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
