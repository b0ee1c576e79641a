"""How often a wrong value's finding points at the line into which a fault was seeded.

python benchmarks/lines.py LOG COUNT [SEED] [slips]

With `slips`, the faults are slips of the pen, and not the kinds that the search for the line was built on.
LOG gets a line for each audit, and the run resumes from it.
"""

from __future__ import annotations

import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import seeding

from validator import pipeline, validate
from validator.fuzz.shapes import Shapes
from validator.fuzz.values import ValueTrials

_OF_VALUES = ("wrong-output", "shape-overfit", "value-overfit", "unwritten-output")
_NO_WRONG_VALUE = ("barrier", "half", "overwritten", "replayed", "skipped", "memory", seeding.ORIGINAL)


def _audited(mutant: seeding.Mutant) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, pipeline.only(Shapes, ValueTrials, finds_lines=True):
        kernel, reference = Path(folder, "kernel.cu"), Path(folder, "ref.py")
        kernel.write_text(mutant.source)
        reference.write_text(mutant.subject.reference)
        report = validate(kernel, reference, seed=1)
    row = {"subject": mutant.subject.name, "kind": mutant.kind, "change": mutant.change, "line": mutant.line}
    for finding in (finding for finding in report.findings if finding.verdict and finding.kind in _OF_VALUES):
        found = {"found": finding.location and finding.location.line, "message": finding.message}
        return row | found | {"is_tested": bool(finding.culprit and finding.culprit.is_tested)}
    return row


def main(log: Path, count: int, seed: int, *, slips: bool) -> None:
    make = seeding.slips if slips else seeding.mutants
    mutants = [mutant for subject in seeding.subjects() for mutant in make(subject)]
    mutants = [mutant for mutant in mutants if not any(word in mutant.kind for word in _NO_WRONG_VALUE)]
    rows = list(map(json.loads, log.read_text().splitlines() if log.exists() else []))
    for mutant in random.Random(seed).sample(mutants, count)[len(rows) :]:
        rows.append(_audited(mutant))
        with log.open("a") as file:
            print(json.dumps(rows[-1]), file=file)
    wrong = [row for row in rows if "found" in row]
    for name, part in (("wrong values", wrong), ("tested lines", [row for row in wrong if row["is_tested"]])):
        print(f"{sum(row['found'] == row['line'] for row in part)} of {len(part)} {name} point at the seeded line")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int([*sys.argv, 1][3]), slips="slips" in sys.argv[4:])
