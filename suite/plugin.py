"""The pytest plugin of `validate run`. It fails a test whose launch is accused, and skips one that cannot be run."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from validator.guest import imports
from validator.model.suite import Entry, Outcome, TestResult
from validator.reports.suite import describe_finding
from validator.suite.ledger import CannotRun, ledger

_OURS = "kernel_validator"  # an attribute of a report, which xdist carries from its worker
_LONGEST_REASON = 400


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    imports.come_first()


def pytest_configure(config: pytest.Config) -> None:
    ledger().is_under_pytest = True
    if not hasattr(config, "workerinput"):
        ledger().write(Entry(is_pytest=True))
        config.pluginmanager.register(_Results())


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    settings = ledger().settings
    if settings.only_tests is not None:
        items[:] = [item for item in items if item.nodeid in settings.only_tests]
    number, shards = settings.shard
    # By name, since another plugin may shuffle them. Neighbours share kernels, which a shard then compiles alone.
    names = sorted(item.nodeid for item in items)
    own = set(names[len(names) * (number - 1) // shards : len(names) * number // shards])
    items[:] = [item for item in items if item.nodeid in own]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    if isinstance(collector, pytest.Module):
        ledger().begin(collector.nodeid)
    report = (yield).get_result()
    if isinstance(collector, pytest.Module) and report.failed:
        call = getattr(report, "call", None)
        if gap := _gap(call.excinfo.value if call and call.excinfo else None, has_failed=True):
            _skip(report, str(collector.path), 0, gap)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    ledger().begin(item.nodeid)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    """It runs after every other plugin, so that no `xfail` hides an accusation."""
    report = (yield).get_result()
    test = ledger().test
    setattr(report, _OURS, {"launches": test.launches})
    if call.when == "setup" and report.passed:
        return
    if report.failed and call.excinfo and call.excinfo.errisinstance(AssertionError) and not test.gap:
        ledger().failed_an_assertion()
    if test.failures:
        findings = "\n\n".join(map(describe_finding, test.failures))
        if report.failed:
            report.sections.append(("the test's own failure", report.longreprtext))
        report.outcome = "failed"
        report.longrepr = findings
        vars(report).pop("wasxfail", None)
        getattr(report, _OURS).update(outcome="accused", reason=", ".join(found.id for found in test.failures))
    elif gap := _gap(call.excinfo.value if call.excinfo else None, has_failed=report.failed):
        _skip(report, str(item.path), (item.location[1] or 0) + 1, gap)
    test.failures = []
    test.gap = None


def _gap(error: BaseException | None, *, has_failed: bool) -> CannotRun | None:
    test = ledger().test
    if test.gap or isinstance(error, CannotRun):  # a fixture raises it again for each test that shares it
        return test.gap or (error if isinstance(error, CannotRun) else None)
    if error and has_failed and ledger().is_our_gap(error):
        return CannotRun("unsupported", f"it uses something that only a real GPU has ({error!r:.200})")
    if has_failed and test.reads_times and isinstance(error, AssertionError):
        return CannotRun("unsupported", "it fails after it has timed something, and times here are made up")
    return None


def _skip(report: Any, file: str, line: int, gap: CannotRun) -> None:
    report.outcome = "skipped"
    report.longrepr = (file, line, f"Skipped: not run on the simulated GPU: {gap.reason}")
    vars(report).pop("wasxfail", None)
    vars(report).setdefault(_OURS, {}).update(outcome=gap.outcome, reason=gap.reason)


class _Results:
    """In the process that sees every report, also that of a worker which has crashed."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._record(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._seconds[report.nodeid] = self._seconds.get(report.nodeid, 0) + report.duration
        if report.outcome in ("failed", "skipped") or (report.when == "call" and report.passed):
            self._record(report)

    def _record(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        ours = getattr(report, _OURS, {})
        outcome: Outcome = ours.get("outcome", report.outcome)
        result = TestResult(
            name=report.nodeid,
            outcome=outcome,
            reason=ours.get("reason", _reason_of(report))[:_LONGEST_REASON],
            launches=ours.get("launches", 0),
            seconds=round(self._seconds.get(report.nodeid, 0), 2),
        )
        ledger().write(Entry(test=result))


def _reason_of(report: pytest.CollectReport | pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message) if crash else report.longreprtext.strip().rpartition("\n")[2]
