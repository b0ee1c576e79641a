"""How many seeded faults an audit finds, of those that pass the usual test: five trials of `allclose`.

python benchmarks/evidence.py OUT [KERNEL ...]

It takes over two hours of one core, and resumes in OUT. Both tests use a tolerance of 1e-2, as most searches did.
"""

from __future__ import annotations

import csv
import hashlib
import json
import multiprocessing
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import seeding

from validator.engine.observation import Observation
from validator.model.profiles import PROFILES
from validator.model.trial import Trial
from validator.prepare import open_runner

PROFILE = PROFILES["kernelbench-v0"]
TRIALS = 5


def _is_close(seen: Observation) -> bool:
    if seen.report.ending != "returned":
        assert seen.report.ending in ("raised", "stopped"), seen.report.message
        return False
    got, wanted, tolerance = seen.outputs[0][0].array, seen.solution.outputs[0][0], PROFILE.tolerance
    return got.shape == wanted.shape and np.allclose(got.values(), wanted.values(), tolerance, tolerance)


def passes_allclose(folder: Path) -> bool:
    """On a kind device: memory starts as zeros, a block's threads keep step, and a stray access does no harm."""
    if not (answer := folder / "allclose.json").exists():
        with open_runner(folder / "kernel.cu", folder / "ref.py", PROFILE.name, 600, lambda message: None) as runner:
            trials = (Trial(seed=seed, fill="zero", schedule="lockstep", instructions=10**8) for seed in range(TRIALS))
            answer.write_text(json.dumps(all(_is_close(runner.observe(trial)) for trial in trials)))
    return bool(json.loads(answer.read_text()))


def _written(mutant: seeding.Mutant, out: Path) -> Path:
    digest = hashlib.sha256((mutant.source + mutant.subject.reference).encode()).hexdigest()
    (folder := out / "kernels" / f"{mutant.subject.name}-{digest[:8]}").mkdir(parents=True, exist_ok=True)
    (folder / "kernel.cu").write_text(mutant.source)
    (folder / "ref.py").write_text(mutant.subject.reference)
    return folder


def _verdicts(folders: list[Path], out: Path) -> dict[str, str]:
    with (manifest := out / "manifest.csv").open("w", newline="") as file:
        rows = [(x.name, f"kernels/{x.name}/kernel.cu", f"kernels/{x.name}/ref.py") for x in folders]
        csv.writer(file).writerows([("id", "kernel", "reference"), *rows])
    command = [Path(sys.executable).with_name("validate"), "batch", manifest, "--out", out / "audit"]
    subprocess.run([*command, "--profile", PROFILE.name, "--seed", "1"], check=True, stdout=sys.stderr)
    results = map(json.loads, (out / "audit/results.jsonl").read_text().splitlines())
    return {result["id"]: result["verdict"] for result in results}


def main(out: Path, names: list[str]) -> None:
    subjects = [subject for subject in seeding.subjects() if subject.name in names or not names]
    mutants = {_written(mutant, out): mutant for subject in subjects for mutant in seeding.mutants(subject)}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        passing = [folder for folder, passes in zip(mutants, pool.map(passes_allclose, mutants), strict=True) if passes]
    verdicts = _verdicts(passing, out)
    accused = [folder for folder in passing if verdicts[folder.name] not in ("benign", "inconclusive")]
    columns = [Counter(mutants[folder].kind for folder in folders) for folders in (mutants, passing, accused)]
    print("| Fault | Seeded | Pass `allclose` | Of those, accused |\n| --- | --- | --- | --- |")
    for kind in sorted(columns[0], key=lambda kind: (kind == seeding.ORIGINAL, -columns[0][kind])):
        print(f"| {kind.capitalize()} |", *(f"{column[kind]} |" for column in columns))
    print("| All faults |", *(f"{column.total() - column[seeding.ORIGINAL]} |" for column in columns))
    for folder in passing:
        if verdicts[folder.name] != "benign" if mutants[folder].kind == seeding.ORIGINAL else folder not in accused:
            print(f"{folder.name}: {verdicts[folder.name]}: {mutants[folder].change or 'the original'}")


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
