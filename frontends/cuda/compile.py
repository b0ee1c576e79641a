"""Compiles CUDA C++, and asks the real headers before it blames the candidate."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np

from validator.frontends.cuda import commands, real, thin
from validator.frontends.cuda.diagnostics import Complaint, first_complaint
from validator.frontends.cuda.stubs import source_of_stubs
from validator.frontends.cuda.toolchain import INCLUDE, toolchain
from validator.sandbox.build_request import INCLUDE_LINE, BuildRequest, BuildResult
from validator.sandbox.wire import Message

_TORCH_STANDARD = "c++20"  # what torch passes
_REAL_BUILDS_AT_ONCE = 2  # each takes up to 3 GB
_QUICK_STANDARD = "c++17"  # whose library headers parse in two thirds of the time


def build(request: BuildRequest, key: str, scratch: Path, before_arbiter: Callable[[], None]) -> Message:
    attempt = Build(request, scratch, key)
    complaint = attempt.thin()
    result = BuildResult(status="built") if complaint is None else attempt.without_arbiter(complaint)
    if result is None:
        before_arbiter()
        result = attempt.arbitrate()
    return Message(result.model_dump(), [np.fromfile(attempt.library, np.uint8)] if result.status == "built" else [])


class Build:
    def __init__(self, request: BuildRequest, scratch: Path, key: str) -> None:
        """The sources go in a folder named `key`, which is how line tables lead back to them."""
        self.request, self.scratch, self.tools = request, scratch, toolchain()
        self.root, self.library = scratch / key, scratch / "extension.so"
        self.failed_unit: str | None = None
        self._complaint: Complaint | None = None  # of that unit, with the thin headers
        for name, text in request.files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text, errors="replace")

    def _run(self, command: list[str]) -> Complaint | None:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        return first_complaint(done.stdout.decode(errors="replace"), str(self.root)) if done.returncode else None

    def thin(self, only: str | None = None) -> Complaint | None:
        """With `only`, just that unit is compiled."""
        folder = self.scratch / "thin"
        thin.write_headers(self.request, folder, self.tools.torch_include)
        headers = [f"-I{folder}", f"-I{INCLUDE}", f"-I{commands.PYTHON_INCLUDE}"]
        objects = {unit: str(self.scratch / f"{index}.o") for index, unit in enumerate(self.request.units)}

        def compile_unit(unit: str) -> Complaint | None:
            for standard in (_QUICK_STANDARD, _TORCH_STANDARD):
                command = commands.compile_command(self.tools, self.request, unit, self.root, headers, standard)
                if (complaint := self._run([*command, "-c", "-o", objects[unit]])) is None:
                    break
            return complaint

        if only:
            return compile_unit(only)
        with ThreadPoolExecutor(4) as pool:
            complaints = list(pool.map(compile_unit, objects))
        for unit, complaint in reversed(list(zip(objects, complaints, strict=True))):
            if complaint:
                self.failed_unit, self._complaint = unit, complaint
                return complaint
        return self._link(list(objects.values()))

    def _link(self, parts: list[str]) -> Complaint | None:
        openmp = ["-fopenmp"] if "-fopenmp" in self.request.cflags else []
        linked = [*parts, str(self.tools.runtime), *openmp]
        link = [self.tools.gxx, "-shared", "-fPIC", "-o", str(self.library)]
        complaint = self._run([*link, *linked])
        if complaint is None and (source := source_of_stubs(self.library, self.tools.runtime)):
            (stubs := self.scratch / "stubs.cpp").write_text(source)
            complaint = self._run([*link, str(stubs), *linked])
        return complaint

    def with_real_headers(self) -> Complaint | None:
        """It takes minutes, so it is only for what the thin ones lack."""
        folder = self.scratch / "patched"
        if header := real.write_patched_headers(self.tools, folder):
            return Complaint(f"torch {self.tools.torch_version} has changed {header}", "", 0)
        headers = [f"-I{folder}", *commands.real_includes(self.tools)]
        units = [*self.request.units, str(real.SHIM)]
        objects = [str(self.scratch / f"real{index}.o") for index in range(len(units))]

        def compile_unit(unit: str, output: str) -> Complaint | None:
            command = commands.compile_command(self.tools, self.request, unit, self.root, headers, _TORCH_STANDARD)
            return self._run([*command, "-c", "-o", output])

        with ThreadPoolExecutor(_REAL_BUILDS_AT_ONCE) as pool:
            complaint = next(filter(None, pool.map(compile_unit, units, objects)), None)
        return complaint or self._link([*objects, *real.libraries(self.tools)])

    def real(self, unit: str) -> Complaint | None:
        """Runs only the front end, which is where headers matter."""
        headers = commands.real_includes(self.tools)
        command = commands.compile_command(self.tools, self.request, unit, self.root, headers, _TORCH_STANDARD)
        return self._run(
            [*command, *(["--ptx", "-o", f"{self.scratch}/real.ptx"] if unit.endswith(".cu") else ["-fsyntax-only"])]
        )

    def _source_line(self, complaint: Complaint) -> str:
        lines = self.request.files.get(complaint.file, "").split("\n")
        return lines[complaint.line - 1] if 0 < complaint.line <= len(lines) else ""

    def _excused(self, complaint: Complaint) -> BuildResult | None:
        if lacking := complaint.this_machine_lacks(self._source_line(complaint)):
            return _undecided(f"this version lacks {lacking}", complaint)
        if self._may_build_for_its_own_gpu:
            return _undecided(
                f"it targets a newer GPU (see --arch), and does not build for sm_{self.request.arch}", complaint
            )
        return None

    @cached_property
    def _may_build_for_its_own_gpu(self) -> bool:
        """Unless each newer GPU that it names gives the same error."""
        is_device_code = str(self.failed_unit).endswith(".cu")
        for arch in commands.newer_targets(self.request) if is_device_code else ():
            there = Build(self.request.model_copy(update={"arch": arch}), self.scratch / f"sm_{arch}", self.root.name)
            if there.thin(self.failed_unit) != self._complaint:
                return True
        return False

    def without_arbiter(self, complaint: Complaint) -> BuildResult | None:
        if self.request.for_a_further_target:
            return _undecided(f"it does not build for sm_{self.request.arch}", complaint)
        if self.request.proof_build:
            return _undecided("its maths functions cannot be kept as calls", complaint)
        if self.failed_unit is None:
            twice = "multiple definition" in complaint.message
            message = complaint.message.replace("`kv_module_init'", "the module (PYBIND11_MODULE)")
            return (
                BuildResult(status="rejected", message=message) if twice else _undecided("it did not link", complaint)
            )
        if excuse := self._excused(complaint):
            return excuse
        if not self.request.for_torch and not any("torch" in text for text in self.request.files.values()):
            return _rejected(complaint)
        return _rejected(complaint) if complaint.is_header_independent(self._source_line(complaint)) else None

    def arbitrate(self) -> BuildResult:
        unit = self.failed_unit
        assert unit is not None
        complaint = self.real(unit)
        if complaint is None:
            failure = self.with_real_headers()
            return (
                _undecided("it does not build with the real torch headers here", failure)
                if failure
                else BuildResult(status="built")
            )
        if excuse := self._excused(complaint):
            return excuse
        # A first error in the candidate's own file shows that the headers above it did build.
        if not complaint.file and (broken := self._includes_alone(unit)):
            return _undecided("the real torch headers do not build on this machine", broken)
        return _rejected(complaint, f" (with the headers of torch {self.tools.torch_version})")

    def _includes_alone(self, unit: str) -> Complaint | None:
        probe = Path(unit).with_stem("includes_alone")
        included = INCLUDE_LINE.findall(self.request.files[unit])
        (self.root / probe).write_text("".join(f'#include "{header}"\n' for header in included))
        return self.real(str(probe))


def _rejected(complaint: Complaint, suffix: str = "") -> BuildResult:
    return BuildResult(status="rejected", message=complaint.message + suffix, file=complaint.file, line=complaint.line)


def _undecided(reason: str, complaint: Complaint) -> BuildResult:
    message = f"{reason}: {complaint.message}"
    return BuildResult(status="undecided", message=message, file=complaint.file, line=complaint.line)
