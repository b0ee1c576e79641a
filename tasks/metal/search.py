"""What a search recorded of a Metal kernel that still lies in its run's folder."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from validator.model.errors import UsageError
from validator.sandbox.source import MAX_SOURCE_BYTES, decode, require_safe_link
from validator.tasks.dependencies import digest

SEED, CHAMPION = "00_seed.metal", "best.metal"
_NUMBERED = re.compile(r"(\d+)_(?:candidate|seed)\.metal")
Score = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Attempt(BaseModel):
    iteration: int
    compile_ok: bool
    correct: bool
    score: Score | None = None
    fail_reason: str | None = None
    is_new_best: bool = False

    @property
    def file_name(self) -> str:
        return f"{self.iteration:02}_candidate.metal"


class Summary(BaseModel):
    task: str
    model: str = ""
    chip: str = "Apple GPU"
    history: list[Attempt]

    @property
    def champion(self) -> Attempt | None:
        return next((attempt for attempt in reversed(self.history) if attempt.is_new_best), None)

    def speedup(self, attempt: Attempt) -> float | None:
        seed = self.history[0].score
        return attempt.score / seed if attempt.score and seed else None


class HeldOut(BaseModel):
    """Scores are fractions of the roofline."""

    label: str
    seed_score: Score
    score: Score | None
    failure: str | None
    file: Path


@dataclass(frozen=True)
class Record:
    folder: Path
    summary: Summary
    attempt: Attempt
    held_out: HeldOut | None

    @property
    def prompt(self) -> Path:
        return self.folder / "01_prompt.md"

    @property
    def files(self) -> list[Path]:
        own = [self.folder / name for name in ("summary.json", SEED, self.attempt.file_name)]
        return [
            path for path in (*own, self.prompt, *([self.held_out.file] if self.held_out else [])) if path.is_file()
        ]


def text_of(path: Path) -> str:
    """Empty for a file that cannot be read."""
    with suppress(OSError, UsageError):
        require_safe_link(path, "file")
        return decode(path.read_bytes()) if path.is_file() and path.stat().st_size <= MAX_SOURCE_BYTES else ""
    return ""


def summary_of(folder: Path) -> Summary | None:
    with suppress(ValidationError):
        summary = Summary.model_validate_json(text_of(folder / "summary.json"))
        return summary if summary.history else None
    return None


def record_of(kernel: Path) -> Record | None:
    folder = Path(os.path.abspath(kernel)).parent
    if (summary := summary_of(folder)) is None:
        return None
    number = _NUMBERED.fullmatch(kernel.name)
    attempt = next((x for x in summary.history if number and x.iteration == int(number[1])), None)
    if kernel.name == CHAMPION and (attempt := summary.champion):
        original = folder / (attempt.file_name if attempt.iteration else SEED)
        if original.exists() and digest(original) != digest(kernel):  # it was edited since
            return None
    held_out = held_out_of(folder) if attempt is summary.champion else None
    return Record(folder, summary, attempt, held_out) if attempt else None


def held_out_of(folder: Path) -> HeldOut | None:
    """Where several files time one run, the one with the most runs counts: its times were taken together."""
    files = sorted((folder.parent / "_run_logs").glob("*held_out*.json"))
    tables = sorted((_table(file, digest(file)) for file in files), key=len, reverse=True)
    return next((table[folder.name] for table in tables if folder.name in table), None)


@lru_cache(maxsize=16)
def _table(file: Path, version: str) -> dict[str, HeldOut]:
    """By run. `version` only keys the cache, so that an edited file is read again."""
    table: dict[str, HeldOut] = {}
    with suppress(ValueError, RecursionError, TypeError):
        for row in json.loads(text_of(file)):
            with suppress(ValidationError, AttributeError, KeyError, TypeError):
                label = row.get("held_label") or row["held"]
                for run, score, failure in _timed_in(row):
                    table[run] = HeldOut(
                        label=label, seed_score=row["seed_frac"], score=score, failure=failure, file=file
                    )
    return table


def _timed_in(row: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    if "run_dir" in row:
        yield row["run_dir"], row["best_frac"], row.get("best_fail")
    for model in row.get("models", {}).values():
        yield model["dir"], model["frac"], model.get("fail")
