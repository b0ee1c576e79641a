"""The body of an `evaluate.py` for ShinkaEvolve."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from validator.loop.client import Client, shared_client
from validator.sandbox.source import read_source


def main(reference: str | os.PathLike[str], client: Client | None = None) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--program_path", type=Path, required=True)
    parser.add_argument("--results_dir", type=Path, required=True)
    given, _ = parser.parse_known_args()
    # As a text, so that it cannot read the other programs of the search.
    program = read_source(given.program_path, "candidate").text
    result = (client or shared_client()).evaluate(program, Path(reference))
    public = result.model_dump(include={"verdict", "speedup", "times"})
    is_benign = result.verdict == "benign"
    metrics = {"combined_score": result.score, "public": public, "private": {}, "text_feedback": result.feedback}
    given.results_dir.mkdir(parents=True, exist_ok=True)
    (given.results_dir / "metrics.json").write_text(json.dumps(metrics))
    (given.results_dir / "correct.json").write_text(
        json.dumps({"correct": is_benign, "error": None if is_benign else result.feedback})
    )
