"""What an audit is of, as digests: so that the same files get the same seed, and are not audited twice."""

from __future__ import annotations

import hashlib
import hmac
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from validator.sandbox.access import NO_SCOPE, Scope
from validator.sandbox.project import real
from validator.sandbox.source import SOURCE_SUFFIXES, read_source
from validator.tasks.dependencies import access_of_candidate, access_of_task, digest, files_of_candidate, files_of_task
from validator.tasks.formats.registry import read_candidate, read_task
from validator.tasks.metal.search import record_of
from validator.tasks.metal.suite import files_of_suite, is_metal

SECRET_VARIABLE = "VALIDATE_SECRET"


@dataclass(frozen=True)
class Content:
    """Of the files that a candidate and its task name. Either may open others too."""

    candidate: str
    task: str
    candidate_files: list[Path]
    task_files: list[Path]

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys([*self.candidate_files, *self.task_files]))

    def seed(self, changed_files: Collection[Path] = ()) -> int:
        """With a secret in the environment, an author cannot work out the held-out trials."""
        secret = os.fsencode(os.environ.get(SECRET_VARIABLE, ""))
        message = self.candidate + self.task
        if secret:
            # A report shows its seed. So an edit must change it, also in a file that the kernel does not name.
            unnamed = set(changed_files) - set(map(real, self.files))
            message += "".join(digest(file) for file in sorted(unnamed) if file.suffix.lower() in SOURCE_SUFFIXES)
        return int.from_bytes(hmac.digest(secret, message.encode(), "sha256")[:6], "big") % 10**9


def content_of(kernel: Path, reference: Path, scope: Scope = NO_SCOPE) -> Content:
    if is_metal(kernel):
        record = record_of(kernel)
        candidate_files = [read_source(kernel, "candidate").path, *(record.files if record else [])]
        task_files = files_of_suite(reference)
    else:
        statement = read_task(reference, scope, is_to_run=False)
        candidate = read_candidate(kernel, statement, scope=scope)
        candidate_files = files_of_candidate(candidate, access_of_candidate(candidate, statement, scope))
        task_files = files_of_task(statement, access_of_task(statement, scope))
    task = _digest_of(task_files) + (scope.call.model_dump_json() if scope.call else "")
    return Content(_digest_of(candidate_files), task, candidate_files, task_files)


def _digest_of(files: list[Path]) -> str:
    return hashlib.sha256(" ".join(map(digest, files)).encode()).hexdigest()
