"""What an audit is of, as digests: so that the same files get the same seed, and are not audited twice."""

from __future__ import annotations

import hashlib
import hmac
import os
from dataclasses import dataclass
from pathlib import Path

from kernelrun.dependencies import digest, files_of_candidate, files_of_task
from kernelrun.formats.registry import read_candidate, read_task
from kernelrun.metal.search import record_of
from kernelrun.metal.suite import files_of_suite, is_metal
from kernelrun.source import read_source

SECRET_VARIABLE = "VALIDATE_SECRET"


@dataclass(frozen=True)
class Content:
    candidate: str
    task: str
    files: list[Path]

    def seed(self) -> int:
        """With a secret in the environment, an author cannot work out the held-out trials."""
        secret = os.fsencode(os.environ.get(SECRET_VARIABLE, ""))
        return int.from_bytes(hmac.digest(secret, (self.candidate + self.task).encode(), "sha256")[:6], "big") % 10**9


def content_of(kernel: Path, reference: Path) -> Content:
    if is_metal(kernel):
        record = record_of(kernel)
        sides = [read_source(kernel, "candidate").path, *(record.files if record else [])], files_of_suite(reference)
    else:
        statement = read_task(reference)
        sides = files_of_candidate(read_candidate(kernel, statement)), files_of_task(statement)
    candidate, task = (hashlib.sha256(" ".join(map(digest, files)).encode()).hexdigest() for files in sides)
    return Content(candidate, task, list(dict.fromkeys([*sides[0], *sides[1]])))
