"""What `validate run` tells the processes of a test suite, what they record, and the report that it makes of that."""

from __future__ import annotations

import json
from typing import Literal

from pydantic import BaseModel, Field

from validator.model.package import Extension
from validator.model.report import FORMAT_VERSION, Finding, Location, Verdict

DEFAULT_MEMORY = 3.0  # gigabytes
# `skipped` is the suite's own choice. The last two are ours.
Outcome = Literal["passed", "failed", "accused", "skipped", "too-large", "unsupported"]
NOT_RUN: tuple[Outcome, ...] = ("too-large", "unsupported")
LineCoverage = dict[str, dict[int, int]]  # by file and line: 1 if it ran, else 0


class RunSettings(BaseModel):
    arch: str
    seed: int
    budget_seconds: float = Field(description="Of processor time, for each test.")
    memory_gigabytes: float = Field(default=DEFAULT_MEMORY, description="For the tensors of one process.")
    extensions: list[Extension] = []
    waivers: dict[str, str] = Field(default={}, description="The reason for each waived finding, by its id.")
    fails_on_overflow: bool = False
    shard: tuple[int, int] = Field(default=(1, 1), description="Which part of the tests is run, and of how many.")
    only_tests: list[str] | None = Field(default=None, description="In a replay: those that are run.")


class TestResult(BaseModel):
    __test__ = False  # for pytest

    name: str = Field(description="As pytest names it.")
    outcome: Outcome
    reason: str = ""
    launches: int = Field(default=0, description="Those that were checked.")
    seconds: float = 0


class KernelUse(BaseModel):
    name: str
    location: Location | None = None
    launches: int = 0
    blocks: int = 0
    blocks_checked_for_races: int = Field(default=0, description="The other checks cover every block.")
    configurations: int = Field(default=1, description="That its autotuner has. A run uses one of them.")


class Entry(BaseModel):
    """One line of a process's record. It holds only what is new."""

    is_pytest: bool = False  # so its exit status has pytest's meanings
    test: TestResult | None = None
    finding: Finding | None = None
    gap: str = ""  # what could not be run, outside any test
    kernels: list[KernelUse] = []
    lines: LineCoverage = {}
    compiled: dict[str, list[int]] = {}  # lines that a compiler saw, whether or not it kept them


class SuiteReport(BaseModel):
    format_version: int = FORMAT_VERSION
    report_of: Literal["run"] = "run"
    product_version: str
    verdict: Verdict
    exit_code: int
    command: list[str] = Field(min_length=1)
    folder: str = Field(description="Where the command ran.")
    command_exit_code: int
    settings: RunSettings
    sandbox: bool = Field(description="Whether the command was confined.")
    launches: int = Field(description="Those that were checked.")
    findings: list[Finding]
    gaps: list[str] = Field(description="What kept the command from being checked to its end, outside any test.")
    tests: list[TestResult]
    kernels: list[KernelUse]
    lines: LineCoverage = Field(description="Of device code, by file and line: 1 if it ran, else 0.")
    since: str | None = None
    untested_changes: list[Location] = Field(default=[], description="Changed lines of device code that nothing ran.")
    seconds: float

    def fails_on(self, finding: Finding) -> bool:
        return fails_on(finding, self.settings)

    def as_json(self) -> str:
        return json.dumps(self.model_dump(), indent=2) + "\n"


def fails_on(finding: Finding, settings: RunSettings) -> bool:
    counts = bool(finding.verdict) or (finding.kind == "size-limit" and settings.fails_on_overflow)
    return counts and finding.id not in settings.waivers
