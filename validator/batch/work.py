"""One audit of a batch, as a worker runs it."""

from __future__ import annotations

import json
import shutil
import tempfile
from dataclasses import dataclass, field
from typing import Any

from validator.audit import validate
from validator.model.errors import UsageError
from validator.model.report import Report
from validator.ptxsim.cache import cache_folder
from validator.reports import html
from validator.reports.rows import Audited
from validator.tasks import memo

_LEAST_FREE_BYTES = 32 << 20


@dataclass(frozen=True)
class Work:
    kernel: str
    reference: str
    baseline: str | None
    files: list[str]  # all that those name
    task_digest: str
    page: str  # where its report will lie
    options: dict[str, Any]
    searched: list[str] = field(default_factory=list)  # folders in which its code may look for further files


@dataclass(frozen=True)
class Done:
    audited: dict[str, Any] = field(default_factory=dict)
    report: str = ""
    page: str = ""
    machine_fault: bool = False
    read: dict[str, str] = field(default_factory=dict)  # the digest of each file that it named or opened
    stops: str = ""  # a fault of the machine, which would spoil every later audit too

    @classmethod
    def failed(cls, reason: str) -> Done:
        return cls(Audited(reason=reason).model_dump())


def audit(work: Work, root: str = "") -> Done:
    """`root` is a folder that holds a copy of the files, each under its full path."""
    memo.share(work.task_digest)
    try:
        baseline = work.baseline and root + work.baseline
        options: dict[str, Any] = work.options | {"read": [root + folder for folder in work.options.get("read", ())]}
        text = validate(root + work.kernel, root + work.reference, baseline=baseline, **options).as_json()
        report = Report.model_validate(json.loads(text.replace(root, "")))
        sources = filter(None, (report.candidate, report.reference, report.baseline))
        done = Done(
            Audited.of(report).model_dump(),
            report.as_json(),
            html.render(report, work.page),
            machine_fault=bool(report.machine_fault),
            read={file: known for source in sources for file, known in source.others.items()},
        )
    except UsageError as error:
        done = Done.failed(str(error).replace(root, ""))
    except Exception as error:
        done = Done.failed(f"a bug in kernel-validator: {error!r:.300}")
    for folder in (tempfile.gettempdir(), cache_folder("builds")):
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            return Done(stops=f"the disk that holds {folder} is full")
    return done
