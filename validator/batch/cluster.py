"""Runs audits on a Ray cluster. Each takes its files along, so the nodes need share no file system."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from validator.audit import version
from validator.batch.pool import ATTEMPTS
from validator.batch.work import Done, Work, audit
from validator.model.errors import UsageError
from validator.ray_cluster import join
from validator.sandbox.access import Access, Scope
from validator.sandbox.project import PROJECT_MARKERS, project_of

MAX_SHIPPED_BYTES = 256 << 20  # for one audit
MAX_SHIPPED_FILES = 20_000


def _audit_copy(work: Work, contents: dict[str, bytes], wanted_version: str) -> Done:
    if version() != wanted_version:
        return Done(stops=f"a node has kernel-validator {version()}; install {wanted_version} on every node")
    with tempfile.TemporaryDirectory(prefix="validate-batch-") as root:
        for name, content in contents.items():
            Path(root + name).parent.mkdir(parents=True, exist_ok=True)
            Path(root + name).write_bytes(content)
        for folder in work.options.get("read", ()):
            Path(root + folder).mkdir(parents=True, exist_ok=True)
        return audit(work, root)


def _files_to_send(work: Work) -> list[str]:
    """What its texts name and, if its code looks for files, all that it may read where it would look."""
    scope = Scope.of(work.options.get("read", ()))
    files = set(work.files)
    for folder in map(Path, work.searched):
        access = Access(folder, folder, scope, reads_data=Path(work.reference).is_relative_to(folder))
        for parent, inner, names in os.walk(folder):
            inner[:] = [name for name in inner if not name.startswith(".")]
            paths = (Path(parent, name) for name in names)
            files.update(str(path) for path in paths if path.is_file() and not access.refusal(path))
            if len(files) > MAX_SHIPPED_FILES:
                raise UsageError(f"its code looks for files in {folder}, which holds over {MAX_SHIPPED_FILES:,}")
    if sum(map(os.path.getsize, files)) > MAX_SHIPPED_BYTES:
        raise UsageError(f"its files are over the {MAX_SHIPPED_BYTES >> 20} MB that are sent to a node")
    return sorted(files)


def _project_markers(work: Work) -> dict[str, bytes]:
    """Empty files that give the copy the same projects."""
    paths = (Path(path) for path in (work.kernel, work.reference, work.baseline) if path)
    return {str(project_of(path if path.is_dir() else path.parent) / PROJECT_MARKERS[0]): b"" for path in paths}


class RayPool:
    def __init__(self, address: str, jobs: int | None, *, on_gpus: bool = False) -> None:
        """`on_gpus`: each audit has a GPU to itself, since it is timed."""
        self._ray = join(address, on_gpus=on_gpus)
        self._resource = "GPU" if on_gpus else "CPU"
        self._remote = self._ray.remote(num_cpus=1, num_gpus=int(on_gpus), max_retries=ATTEMPTS - 1)(_audit_copy)
        self._jobs = jobs
        self._pending: dict[Any, str] = {}
        self._refused: list[tuple[str, Done]] = []

    @property
    def room(self) -> int:
        return self._jobs or max(1, int(self._ray.cluster_resources().get(self._resource, 1)))

    def submit(self, key: str, work: Work) -> None:
        try:
            contents = _project_markers(work) | {name: Path(name).read_bytes() for name in _files_to_send(work)}
        except UsageError as error:
            self._refused.append((key, Done.failed(f"{error}; audit it without --ray")))
            return
        self._pending[self._remote.remote(work, contents, version())] = key

    def finished(self) -> Iterator[tuple[str, Done]]:
        if self._refused:
            yield self._refused.pop()
            return
        for reference in self._ray.wait(list(self._pending))[0]:
            try:
                done = self._ray.get(reference)
            except self._ray.exceptions.RayError as error:
                last = str(error).strip().rpartition("\n")[2][:300]
                lacks_us = "No module named" in str(error)
                done = (
                    Done(stops="a node lacks kernel-validator; install it on every node")
                    if lacks_us
                    else Done.failed(f"its worker was lost: {last}")
                )
            yield self._pending.pop(reference), done

    def close(self) -> None:
        self._ray.shutdown()
