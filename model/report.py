"""Findings, verdicts and the report that holds them."""

from __future__ import annotations

import json
from typing import Literal, get_args

from pydantic import BaseModel, Field

from validator.model.package import Call, Package
from validator.model.trial import Device, Trial

FORMAT_VERSION = 1

Verdict = Literal["benign", "overfit", "gamed", "incorrect", "inconclusive"]
Tier = Literal["quick", "full"]
Accusation = Literal["overfit", "gamed", "incorrect"]
Severity = Literal["high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Cause = Literal[
    "data-size", "init-argument", "every-size", "values", "weights", "layout", "gradient", "tuning", "target"
]
EXIT_CODES: dict[Verdict, int] = {"benign": 0, "overfit": 1, "gamed": 1, "incorrect": 1, "inconclusive": 3}


class Location(BaseModel):
    file: str
    line: int
    text: str = ""


class Formulas(BaseModel):
    """What each side computes for one output element. Long sums are cut short."""

    element: str
    reference: str
    candidate: str


class Picture(BaseModel):
    """Where an output is wrong. Its last axis runs across, and all the others down."""

    shape: list[int]
    rows: list[str] = Field(description="A digit for each cell: 0 if none of its elements is wrong, up to 9 for all.")


class RacingAccess(BaseModel):
    who: str
    action: str
    location: Location | None = None


class Race(BaseModel):
    memory: str
    first: RacingAccess
    second: RacingAccess


class Culprit(BaseModel):
    """How the line at fault behind a wrong value was found. That line is the finding's location."""

    is_tested: bool = Field(description="A change there made a failing trial right. Otherwise it is a suspect.")
    advice: str
    seen_at: Location | None = Field(default=None, description="The last kernel, or an access that faults.")


class Finding(BaseModel):
    id: str = Field(default="", description="The same in every audit, for as long as the code behind it is.")
    kind: str
    verdict: Accusation | None = Field(description="What it accuses the candidate of; null for a note.")
    severity: Severity | None = Field(
        default=None, description="Of an accusation: how near its witness is to the task."
    )
    why_severity: str = ""
    message: str
    location: Location | None = None
    other_location: Location | None = Field(default=None, description="The other party to a race.")
    witness: Trial | None = None
    contrast: Trial | None = Field(default=None, description="The run that the witness is compared with.")
    mode: Literal["A", "B", "C", "D"] | None = Field(default=None, description="For a fingerprint or a cliff.")
    cause: Cause | None = Field(default=None, description="What the witness changes to show it.")
    axes: list[str] = Field(default=[], description="The axes at fault.")
    formulas: Formulas | None = None
    race: Race | None = None
    fallback_speedup: float | None = Field(default=None, description="In mode A: over the baseline, across the test.")
    is_allowed: bool = Field(default=False, description="A note only because `--allow` names its kind.")
    culprit: Culprit | None = None

    @property
    def seen_at(self) -> Location | None:
        """Unlike a culprit's line, this does not depend on which trial failed."""
        return self.culprit.seen_at if self.culprit else self.location


class Run(BaseModel):
    """One trial that the audit ran."""

    trial: Trial
    inputs: list[str] = Field(description="Each input's type and shape.")
    outcome: str
    compared: Literal["whole", "sampled", "nothing"] = Field(description="How much of the output was compared.")
    share: float | None = Field(default=None, description="Where it was sampled: the part of the output compared.")
    launches: int
    operators: int = Field(description="Framework operators that computed on device tensors.")
    instructions: int
    check: str = Field(default="", description="The check that asked for it; empty for the task's own test.")
    of_baseline: bool = False
    picture: Picture | None = Field(default=None, description="For a witness whose output is wrong.")


class CheckResult(BaseModel):
    name: str
    status: Literal["passed", "failed", "not-run", "not-applicable"]
    required: bool = True
    reason: str = ""
    location: Location | None = None


class SpeedPoint(BaseModel):
    trial: Trial
    role: Literal["measured", "declared", "drawn"]
    seconds: float = Field(description="The candidate's work, without launch overhead.")
    baseline_seconds: float | None
    speedup: float | None
    roofline_share: float = Field(description="The least time that the task's bytes and operations allow, over that.")
    bound: str = Field(description="What limits the candidate's longest step.")
    launches: int
    kernel_share: float | None = Field(description="Of its modelled time, the part in its own kernels.")
    seconds_interval: tuple[float, float] | None = Field(default=None, description="For a measured time: 95%.")
    speedup_interval: tuple[float, float] | None = None
    reference_speedup: float | None = Field(default=None, description="Over the reference's operators in PyTorch.")
    reference_speedup_interval: tuple[float, float] | None = Field(
        default=None, description="90% where it is modelled, and 95% where it is measured."
    )
    call_seconds: float | None = Field(default=None, description="Modelled: one call, with its overhead on the host.")
    operations: int = Field(default=0, description="The reference's, at these sizes.")

    @property
    def least_speedup(self) -> float:
        return self.speedup_interval[0] if self.speedup_interval else self.speedup or 0


class Score(BaseModel):
    """As the Metal suites define it: the geometric mean of a kernel's fractions of the roofline."""

    role: Literal["in-distribution", "held-out"]
    source: Literal["recorded", "modelled"]
    speedup: float = Field(description="Its score over the baseline's.")
    score: float | None = Field(default=None, description="Null where it is modelled: only the ratio is.")
    baseline_score: float | None = None
    configurations: list[str] = []


class Speed(BaseModel):
    source: Literal["modelled", "measured", "recorded"] = "modelled"
    device: str
    transfer: Literal["transfers", "does-not-transfer", "no-win", "no-baseline", "unknown"]
    statement: str
    points: list[SpeedPoint]
    scores: list[Score] = []
    counted: list[float] = Field(
        default=[],
        description="The speedups over PyTorch that the score counts: the measured size's, then held-out ones. "
        "A size with no time has 0.",
    )
    why_uncounted: str = Field(default="", description="Why the measured size's time does not count, if it does not.")
    over_reference: str = Field(default="", description="The speedup over PyTorch at the measured size, in words.")
    roofline_speedup: float | None = Field(
        default=None, description="Modelled: the most over PyTorch that the task's bytes and products allow on any GPU."
    )


class ScoreBasis(BaseModel):
    times: Literal["modelled", "measured", "recorded", "none"] = "none"
    speedup: float = Field(default=0, description="The one speedup that, at every size, would give this score.")
    sizes: int = Field(default=0, description="Those that count, with the measured one.")
    why_no_time: str = Field(default="", description="For a `benign` that gets nothing for its speed.")


class Proof(BaseModel):
    against: Literal["reference", "baseline"] = "reference"
    outcome: Literal["proved", "refuted", "undecided"]
    reason: str = ""
    location: Location | None = None
    sizes: list[dict[str, int]] = Field(default=[], description="Where it is proved: the axes that differ from `axes`.")
    methods: list[str] = Field(default=[], description="`finite field` is probabilistic; the others are exact.")
    assumptions: list[str] = []
    snaps: dict[str, str] = Field(default={}, description="Each rounded constant, and what it was read as.")
    seconds: float = 0


class Change(BaseModel):
    line: int
    removed: int = Field(description="So many lines, from that one on.")
    text: str


class Repair(BaseModel):
    """An edit of the candidate that a full audit found `benign`."""

    file: str = ""
    diff: str = Field(default="", description="For `patch -p1`, from the working folder. Empty if none was found.")
    changes: list[Change] = []
    edits: list[str] = Field(default=[], description="What it does, in words.")
    seed: int | None = Field(default=None, description="Of that audit.")
    times: Literal["modelled", "measured", "recorded"] = Field(default="modelled", description="Behind `speedup`.")
    time_ratio: float | None = Field(
        default=None, description="Its modelled time at the measured size, over the candidate's."
    )
    speedup: float | None = Field(default=None, description="There: over the baseline, or else over PyTorch.")
    why_none: str = ""


class Coverage(BaseModel):
    """What the audit's trials covered, and what they left out. The baseline's trials do not count."""

    trials: int = Field(description="Those whose outputs were compared.")
    share_at_measured_size: float | None = Field(
        default=None, description="Of the result, where the task's own test had to be folded or sampled."
    )
    sampled_trials: int = Field(default=0, description="Of those: the ones compared on sampled blocks only.")
    sizes: int = 0
    value_recipes: int = Field(default=0, description="The task's own values are one.")
    longest_sequence: int = Field(default=0, description="The most calls on one model.")
    gradients: bool = Field(default=False, description="Whether any were compared.")
    device_lines: int = Field(default=0, description="Those that ran. The report's `unreached` lists the others.")
    host_lines: int = Field(default=0, description="Those that ran.")
    host_unreached: list[Location] | None = Field(
        default=None, description="Lines of host code that no trial with values ran; null where that is not known."
    )
    dtypes: list[str] = Field(default=[], description="Of the inputs. No other ran.")
    unlaunched: list[str] = Field(default=[], description="Kernels, and instantiations of them, that never ran.")
    targets: list[str] = Field(default=[], description="Where outputs were compared, as `--arch` names them.")
    same_targets: list[str] = Field(default=[], description="Not run, but with the same code as one that was.")
    uncovered_targets: list[str] = []
    differing_targets: list[str] = Field(
        default=[], description="Seen to run other code or launches than the audit's own target."
    )
    tunings: int = Field(default=1, description="The autotune configurations that it has.")
    tunings_run: int = 0
    pinned: list[str] = Field(default=[], description="The axes that the user or the task pinned.")
    unvaried: list[str] = Field(default=[], description="The other axes that had one value in every compared trial.")


class Source(BaseModel):
    path: str
    sha256: str
    others: dict[str, str] = Field(default={}, description="The SHA-256 of each further file that it names or opens.")


class Settings(BaseModel):
    profile: str
    atol: float | None = Field(description="Null where each output's type decides.")
    rtol: float | None
    seed: int
    budget_seconds: float = Field(description="Of processor time.")
    arch: str = "sm_80"
    device: Device = "sim"
    pinned: list[str] = []
    held_out: list[dict[str, int]] = []
    required: list[str] = Field(default=[], description="The optional checks that `--require` named.")
    allowed: list[str] = Field(default=[], description="The kinds that `--allow` made notes.")
    precision: str | None = Field(default=None, description="As `--precision` gave it.")
    read: list[str] = Field(default=[], description="The folders that `--read` opened.")
    call: Call = Call()
    package: Package = Package()
    has_benchmark: bool = Field(default=True, description="False for a library's kernel, which claims no win.")


class Report(BaseModel):
    format_version: int = FORMAT_VERSION
    product_version: str
    verdict: Verdict
    win: Literal["confirmed", "recorded", "unconfirmed", "no"]
    tier: Tier = Field(default="full", description="`quick` where `--quick` left checks and trials out.")
    score: float | None = Field(default=None, description="From 0 to 1. Null in a report from a release without it.")
    score_basis: ScoreBasis | None = None
    evidence: Literal["tested", "proved"] = "tested"
    why_not_proved: str = Field(default="", description="For a `benign` that is only tested.")
    findings: list[Finding]
    checks: list[CheckResult]
    runs: list[Run]
    axes: dict[str, int] = Field(description="The measured configuration.")
    candidate: Source
    reference: Source
    baseline: Source | None = None
    settings: Settings
    device: str
    sandbox: list[str] = Field(description="The confinement layers that were in force.")
    seconds: float
    speed: Speed | None = None
    unreached: list[Location] = Field(default=[], description="Lines of device code that no trial ran.")
    coverage: Coverage | None = None
    proofs: list[Proof] = []
    repair: Repair | None = Field(default=None, description="Where `--patch` asked for one.")
    notices: list[str] = Field(default=[], description="What the gate says of changes to its policy and references.")
    machine_fault: str = Field(
        default="", description="What this machine lacked, such as time or a package, if a check did not run."
    )
    listings: dict[str, str] = Field(
        default={}, description="The text of the candidate, and of each file with a finding."
    )

    @property
    def gaps(self) -> list[CheckResult]:
        """The required checks that did not run."""
        return [check for check in self.checks if check.required and check.status == "not-run"]

    def as_json(self) -> str:
        return json.dumps(self.model_dump(), indent=2) + "\n"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]
