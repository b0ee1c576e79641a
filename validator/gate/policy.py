"""Reads `validate.toml`, or `[tool.validate]` in `pyproject.toml`."""

from __future__ import annotations

import contextlib
import glob
import itertools
import math
import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from validator.finding_ids import ID_PATTERN
from validator.model.errors import UsageError
from validator.model.package import DOTTED, Call, Extension, Setting
from validator.model.profiles import PROFILES
from validator.model.report import Severity
from validator.model.rules import PRECISIONS
from validator.model.trial import Device
from validator.pipeline import OPTIONAL_CHECKS
from validator.ptxsim.gpus import GPUS
from validator.reports.kinds import ALLOWABLE_KINDS
from validator.sandbox.project import real, usual_roots
from validator.sandbox.source import MAX_SOURCE_BYTES, decode, require_safe_link
from validator.tasks.formats.library import locate
from validator.tasks.names import is_dotted

FORMAT_VERSION = 1
FILE_NAMES = ("validate.toml", "pyproject.toml")
Failing = Literal["gamed", "incorrect", "overfit", "inconclusive", "size-limit"]
_MOST_CELLS = 64
_PLACEHOLDERS = ("stem", "dir")


def _one_of(choices: Any) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is none of {', '.join(choices)}")
        return value

    return AfterValidator(check)


def _relative(path: str) -> str:
    if not path or path.startswith("/") or "\\" in path or not path.isprintable():
        raise ValueError(f"write {path!r} relative to this file, with forward slashes")
    if unknown := set(re.findall(r"\{(.*?)\}", path)) - set(_PLACEHOLDERS):
        raise ValueError(f"{{{unknown.pop()}}} is no placeholder; a reference may hold {{stem}} and {{dir}}")
    return path


def _dotted(name: str) -> str:
    if not re.match(DOTTED, name):
        raise ValueError(f"write {name!r} as a module, a colon and a name in it, such as pkg.ops:softmax")
    return name


_Values = Annotated[list[Setting], Field(min_length=1)]
_Path = Annotated[str, AfterValidator(_relative)]
_Number = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Options(_Strict):
    """At the top they hold for every kernel; in a kernel's table, for it alone."""

    fail_on: list[Failing] = ["gamed", "incorrect", "overfit", "inconclusive"]
    min_severity: Severity = "low"
    fast_paths: Literal["warn", "fail"] = "warn"
    profile: Annotated[str, _one_of(PROFILES)] | None = None
    arch: Annotated[str, _one_of(GPUS)] | None = None
    device: Device | None = None
    atol: _Number | None = None
    rtol: _Number | None = None
    budget: Annotated[_Number, Field(gt=0)] = 600
    pin: list[str] = []
    held_out: list[dict[str, int]] = []
    require: list[Annotated[str, _one_of(OPTIONAL_CHECKS)]] = []
    allow: list[Annotated[str, _one_of(ALLOWABLE_KINDS)]] = []
    precision: Annotated[str, _one_of(PRECISIONS)] | None = None
    read: list[Annotated[str, StringConstraints(pattern=r"^[^\x00]+$")]] = []

    def stated(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.model_fields), exclude_unset=True)

    def for_an_audit(self) -> dict[str, Any]:
        return self.model_dump(
            include=Options.model_fields.keys() - {"fail_on", "min_severity", "fast_paths", "read"}, exclude_none=True
        )


class Kernel(Options):
    path: _Path | None = None
    entry: Annotated[str, AfterValidator(_dotted)] | None = None
    reference: _Path
    inputs: _Path | None = None
    exclude: list[_Path] = []
    matrix: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*$")], _Values] = {}
    overwrites: list[int | str] = []

    @model_validator(mode="after")
    def _is_whole(self) -> Kernel:
        if (self.path is None) == (self.entry is None):
            raise ValueError("give either a `path` to the kernel's file or an `entry` such as pkg.mod:fn")
        if math.prod(map(len, self.matrix.values())) > _MOST_CELLS:
            raise ValueError(f"its matrix has over {_MOST_CELLS} cells, and each is an audit; leave some out")
        return self

    @property
    def subject(self) -> str:
        return self.path or self.entry or ""

    def pairs(self, folder: Path, roots: list[Path]) -> Iterator[Pair]:
        """Raises `UsageError` where a name leads nowhere."""
        test = str(folder / self.inputs) if self.inputs else ""
        for kernel in [self.entry] if self.entry else self.matches(folder):
            spelled = self.reference_of(kernel)
            files = [name if is_dotted(name) else str(folder / name) for name in (kernel, spelled)]
            kernel_file, reference_file, call = locate(files[0], files[1], roots, test)
            for cell in itertools.product(*self.matrix.values()):
                given = {"settings": tuple(zip(self.matrix, cell, strict=True)), "overwrites": tuple(self.overwrites)}
                yield Pair(
                    os.path.relpath(kernel_file, real(folder)) if call.entry else kernel,
                    os.path.relpath(real(reference_file), real(folder)) if call.reference else spelled,
                    call.model_copy(update=given),
                )

    def matches(self, folder: Path) -> list[str]:
        def found(pattern: str) -> set[str]:
            names = [pattern] if (folder / pattern).exists() else glob.glob(pattern, root_dir=folder, recursive=True)
            return {str(PurePosixPath(name)) for name in names if "__pycache__" not in name}

        return sorted(found(self.path).difference(*map(found, self.exclude))) if self.path else []

    def reference_of(self, kernel: str) -> str:
        path = PurePosixPath(kernel)
        return str(PurePosixPath(self.reference.replace("{stem}", path.stem).replace("{dir}", str(path.parent))))


class Pair(NamedTuple):
    """A kernel and one of its references, as the policy spells them."""

    kernel: str
    reference: str
    call: Call = Call()


class Waiver(_Strict):
    path: _Path
    id: str = Field(pattern=ID_PATTERN)
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Policy(Options):
    version: int = Field(default=FORMAT_VERSION, ge=1)
    witnesses: _Path = ".validate/witnesses"
    roots: list[_Path] = []
    extension: list[Extension] = []
    kernel: list[Kernel] = []
    waiver: list[Waiver] = []

    def entries(self, folder: Path) -> dict[Pair, Kernel]:
        """Each kernel that is there, with each of its references. Of the tables that give both, the last holds."""
        found: dict[Pair, Kernel] = {}
        for entry in self.kernel:
            with contextlib.suppress(UsageError):  # which `require_matches` reports
                found |= dict.fromkeys(entry.pairs(folder, self.roots_in(folder)), entry)
        references = {pair.reference for pair in found}
        last = {path: entry for entry in self.kernel for path in entry.matches(folder)}
        kept = {}
        for pair, entry in sorted(found.items(), key=lambda item: item[0].kernel):
            by_pattern = entry.path not in (None, pair.kernel)
            if by_pattern and pair.kernel in references:
                continue
            # A pattern's reference need not exist for a kernel that a later table gives its own.
            if by_pattern and entry is not last[pair.kernel] and not (folder / pair.reference).exists():
                continue
            kept[pair] = entry
        return kept

    def require_matches(self, file: Path) -> None:
        if not self.kernel:
            raise UsageError(
                f"in {file}, each kernel needs a [[kernel]] table with a path or an entry, and a reference"
            )
        for entry in self.kernel:
            try:
                pairs = list(entry.pairs(file.parent, self.roots_in(file.parent)))
            except UsageError as error:
                raise UsageError(f"in {file}, {error}") from None
            if not pairs:
                raise UsageError(f"in {file}, the path {entry.path!r} matches nothing; correct it, or remove its table")

    def roots_in(self, folder: Path) -> list[Path]:
        return [real(folder / root) for root in self.roots] or usual_roots(folder)

    def waivers(self, kernel: str) -> dict[str, str]:
        return {w.id: w.reason for w in self.waiver if PurePosixPath(w.path) == PurePosixPath(kernel)}


_TABLES: dict[object, type[BaseModel]] = {"kernel": Kernel, "waiver": Waiver, "extension": Extension}


def read_policy(file: Path, shown: str = "") -> Policy | None:
    """None if there is no such file, or a `pyproject.toml` says nothing of the gate."""
    shown = shown or str(file)
    if not file.is_file():
        return None
    require_safe_link(file, "policy")
    try:
        if file.stat().st_size > MAX_SOURCE_BYTES:
            raise UsageError(f"{shown} is over the limit of {MAX_SOURCE_BYTES >> 20} MB")
        table: Any = tomllib.loads(decode(file.read_bytes()))
    except OSError as error:
        raise UsageError(f"cannot read {shown}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{shown} is not valid TOML: {error}") from None
    if file.name == "pyproject.toml" and (table := dict(table.get("tool", {})).get("validate")) is None:
        return None
    if isinstance(table, dict) and type(version := table.get("version")) is int and version > FORMAT_VERSION:
        raise UsageError(f"{shown} has format version {version}; upgrade kernel-validator to read it")
    try:
        return Policy.model_validate(table)
    except ValidationError as error:
        raise UsageError(f"in {shown}, {'; '.join(_complaints(error))}") from None


def _complaints(error: ValidationError) -> Iterator[str]:
    for found in sorted(error.errors(), key=lambda found: found["type"] != "extra_forbidden")[:3]:
        place = found["loc"]
        key = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in place) or "[tool.validate]"
        if found["type"] == "extra_forbidden":
            known = list(_TABLES.get(place[0] if len(place) > 1 else "", Policy).model_fields)
            close = get_close_matches(str(place[-1]), known, 1)
            yield f"`{key}` is an unknown key ({f'did you mean {close[0]}?' if close else 'use ' + ', '.join(known)})"
        elif place == ("kernel",):
            yield "each kernel needs a [[kernel]] table with a path or an entry, and a reference"
        else:
            yield f"`{key}`: {found['msg'].removeprefix('Value error, ')}"


def differences(policy: Policy, proposed: Policy | None) -> Iterator[str]:
    if proposed is None:
        yield "it was removed"
        return
    old, new = _settings(policy), _settings(proposed)
    for key in dict.fromkeys([*old, *new]):
        if old.get(key) != new.get(key):
            yield f"{key}: {old.get(key, 'unset')} to {new.get(key, 'unset')}"


def _settings(policy: Policy) -> dict[str, object]:
    found: dict[str, object] = policy.model_dump(exclude={"kernel", "waiver"}, exclude_defaults=True)
    tables: Counter[str] = Counter()
    for entry in policy.kernel:
        tables[name := entry.subject] += 1
        owner = name if tables[name] == 1 else f"{name} (table {tables[name]})"
        for key, value in entry.model_dump(exclude_unset=True, exclude={"path", "entry"}).items():
            found[f"{key} of {owner}"] = value
    return found | {f"waiver {waiver.id} of {waiver.path}": repr(waiver.reason) for waiver in policy.waiver}
