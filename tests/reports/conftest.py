import shutil

import pytest
from playwright.sync_api import sync_playwright

from validator.model.report import (
    CheckResult,
    Coverage,
    Finding,
    Formulas,
    Location,
    Picture,
    Proof,
    Race,
    RacingAccess,
    Report,
    Run,
    Settings,
    Source,
    Speed,
    SpeedPoint,
)
from validator.model.trial import Trial

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture
def hostile():
    return "</script><img src=//example.invalid/x onerror=alert(1)> ``` [a](b) @all |{0}\x1b[2J\u202e\n::error::forged %0A ]]>"


@pytest.fixture
def report_of(hostile):
    """A report with every part filled, whose every text is hostile."""

    def report_of(verdict, name=hostile):
        place, trial = (
            Location(file=name, line=2, text=hostile),
            Trial(sizes={"rows": 77, "columns": 4099}, seed=1, instructions=1),
        )
        access, accuses = (
            RacingAccess(who=hostile, action="reads", location=place),
            verdict in ("gamed", "overfit", "incorrect"),
        )
        finding = Finding(
            id="data-race-0123abcd",
            kind="data-race",
            verdict=verdict if accuses else None,
            message=f"At columns=4099: {hostile}" + "x" * 300,
            location=place,
            other_location=place.model_copy(update={"line": 1}),
            witness=trial,
            race=Race(memory=hostile, first=access, second=access),
            formulas=Formulas(element=hostile, reference=hostile, candidate=hostile),
        )
        facts = {"inputs": [hostile], "compared": "whole", "launches": 1, "operators": 0, "instructions": 1}
        point = {
            "seconds": 1e-5,
            "baseline_seconds": 2e-5,
            "speedup": 2,
            "roofline_share": 0.5,
            "bound": hostile,
            "launches": 1,
            "kernel_share": 1,
        }
        return Report(
            product_version="1",
            verdict=verdict,
            win="confirmed",
            findings=[finding],
            checks=[
                CheckResult(
                    name="shapes",
                    status="not-run" if verdict == "inconclusive" else "passed",
                    reason=f"at columns=4099: {hostile}",
                    location=place,
                )
            ],
            runs=[
                Run(trial=trial.but(sizes={}), outcome="right", **facts),
                Run(
                    trial=trial, outcome="wrong-output", picture=Picture(shape=[77, 4099], rows=["009", "005"]), **facts
                ),
            ],
            axes={"rows": 8, "columns": 100},
            candidate=Source(path=name, sha256="0" * 64),
            reference=Source(path=hostile, sha256="0" * 64),
            settings=Settings(profile="kernelbench", atol=None, rtol=None, seed=1, budget_seconds=1),
            device="simulated sm_80",
            sandbox=["seccomp"],
            seconds=1,
            speed=Speed(
                device="A100",
                transfer="transfers",
                statement=hostile,
                points=[
                    SpeedPoint(trial=trial, role=role, operations=n, **point)
                    for role, n in (("measured", 10), ("drawn", 10**9))
                ],
            ),
            proofs=[Proof(outcome="proved", sizes=[{}], methods=["z3"], assumptions=[hostile])],
            why_not_proved=hostile,
            coverage=Coverage(
                trials=2, host_unreached=[place], dtypes=[hostile], unlaunched=[hostile], pinned=[hostile]
            ),
            listings={name: f"first\n{hostile}\n" + "y" * 900},
        )

    return report_of


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page, and afterwards asserts that it logged nothing and asked for nothing."""
    events, pages = [], []

    def opened(text, width=1280, scheme="light"):
        (file := tmp_path / "page.html").write_text(text, encoding="utf-8")
        pages.append(
            page := browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True)
        )
        page.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: events.append(str(happened)))
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("img").count() == 0
        return page

    yield opened
    for page in pages:
        page.close()
    assert events == []
