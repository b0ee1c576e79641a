"""Starts the user's command so that its Python processes get the simulated GPU, and collects what they record."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from validator.model.errors import UsageError
from validator.model.suite import Entry, RunSettings
from validator.ptxsim.cache import CACHE_VARIABLE, cache_folder, mark_used
from validator.sandbox.jobs import INHERITED_VARIABLES
from validator.sandbox.project import project_of
from validator.sandbox.starting import python_command
from validator.suite.start import FOLDER_VARIABLE, SETTINGS_FILE

_SITE = Path(__file__).parent / "site"
_PLUGIN = "validator.suite.plugin"
_SECONDS_TO_END = 10  # after an interruption


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    folder: Path
    roots: Sequence[Path] = ()  # to go on Python's path
    is_confined: bool = False
    read: Sequence[Path] = ()  # further folders that it may read then

    def _mark(self) -> Path:
        return cache_folder("commands") / hashlib.sha256(ascii([str(self.folder), *self.words]).encode()).hexdigest()

    @property
    def has_run_unconfined(self) -> bool:
        """Whether this user has chosen to run it so, here. A report's word for that is not enough."""
        return self._mark().exists()

    def run(self, settings: RunSettings, stdout: IO[str] | int | None = None) -> tuple[int, list[Entry]]:
        """Gives its exit status, and the entries of all its processes."""
        environment = self._environment()
        program = os.path.join(self.folder, self.words[0]) if "/" in self.words[0] else self.words[0]
        if not shutil.which(program, path=environment["PATH"]):
            raise UsageError(f"there is no program {self.words[0]!r}; install it in this environment, or correct it")
        words, scratch = list(self.words), None
        if self.is_confined:
            # A confined command must not write to the cache that audits trust, so each project has one of its own.
            scratch = cache_folder("sandboxed") / hashlib.sha256(os.fsencode(project_of(self.folder))).hexdigest()[:24]
            scratch.mkdir(exist_ok=True)
            mark_used(scratch)
            environment[CACHE_VARIABLE] = str(scratch / "cache")
        else:
            self._mark().touch()
        with tempfile.TemporaryDirectory(prefix="validate-run-", dir=scratch, ignore_cleanup_errors=True) as records:
            Path(records, SETTINGS_FILE).write_text(settings.model_dump_json(), encoding="utf-8")
            environment[FOLDER_VARIABLE] = records
            if scratch:
                readable = list(map(str, (*self.roots, *self.read)))
                words = python_command("validator.suite.confined", words, str(scratch), readable, environment)
                environment = {name: os.environ[name] for name in os.environ if name.startswith("KERNEL_VALIDATOR_")}
                environment |= {name: os.environ[name] for name in (*INHERITED_VARIABLES, "HOME") if name in os.environ}
                environment.pop(FOLDER_VARIABLE, None)
            status = self._wait(words, environment, stdout)
            return status, list(_entries(Path(records)))

    def _environment(self) -> dict[str, str]:
        kept = (*INHERITED_VARIABLES, "PYTHONPATH", "PYTEST_ADDOPTS", "LANG", "TERM", "COLUMNS", "OMP_NUM_THREADS")
        environment = {name: value for name, value in os.environ.items() if name in kept or not self.is_confined}

        def joined(name: str, first: Sequence[object], separator: str) -> str:
            return separator.join(filter(None, [*map(str, first), environment.get(name)]))

        return environment | {
            "PATH": joined("PATH", [Path(sys.executable).parent], os.pathsep),  # only this Python has the product
            "PYTHONPATH": joined("PYTHONPATH", [_SITE, *self.roots], os.pathsep),
            "PYTEST_PLUGINS": joined("PYTEST_PLUGINS", [_PLUGIN], ","),
            "CUDA_VISIBLE_DEVICES": "",  # so that nothing reaches a real GPU unchecked
            "PYTORCH_JIT": "0",  # TorchScript would run operators out of sight
            "TRITON_INTERPRET": "0",
            "THP_MEM_ALLOC_ENABLE": "1",  # huge pages, without which a large tensor costs more to map than to fill
        }

    def _wait(self, words: list[str], environment: dict[str, str], stdout: IO[str] | int | None) -> int:
        try:
            process = subprocess.Popen(
                words,
                cwd=self.folder,
                env=environment,
                stdout=stdout,
                stderr=stdout if stdout == subprocess.DEVNULL else None,
                start_new_session=self.is_confined,
            )
        except OSError as error:
            raise UsageError(f"cannot start {self.words[0]}: {error.strerror}") from None
        try:
            return process.wait()
        except KeyboardInterrupt:  # what has been found so far is still reported
            if self.is_confined:
                os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                process.wait(_SECONDS_TO_END)
            return -signal.SIGINT
        finally:
            with contextlib.suppress(ProcessLookupError):
                if self.is_confined:
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
            process.wait()


def _entries(folder: Path) -> Iterator[Entry]:
    for file in sorted(folder.glob("*.jsonl")):
        if file.is_file() and not file.is_symlink():
            with file.open("rb") as lines:
                for line in lines:
                    try:
                        yield Entry.model_validate_json(line)
                    except ValidationError:
                        yield Entry(gap="one of its processes was killed as it wrote its record")
