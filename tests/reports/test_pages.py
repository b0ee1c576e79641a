import pytest

from validator.model.report import EXIT_CODES
from validator.replay import read_report
from validator.reports import html, overview
from validator.reports.rows import Row


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("verdict", EXIT_CODES)
def test_each_verdict_is_seen_at_once_and_hostile_text_stays_text(opened, report_of, verdict, width):
    page = opened(html.render(report_of(verdict)), width)
    assert page.locator(".badge").inner_text() == verdict.upper()
    assert page.locator(".reason").bounding_box()["y"] < 400
    assert "</script><img src=" in page.locator("#file0-2.hit").inner_text()
    assert "data-race" in page.locator("#file0-2 + .remark").inner_text()
    counts = [page.locator(part).count() for part in (".plot", ".picture path", ".timeline", ".cross")]
    assert counts == [2, 2 * (EXIT_CODES[verdict] == 1), 1, 1]  # only an accusation shows where the output is wrong


def test_it_follows_the_readers_colour_scheme(opened, report_of):
    pages = (opened(html.render(report_of("benign")), scheme=scheme) for scheme in ("light", "dark"))
    assert [page.evaluate("getComputedStyle(document.body).backgroundColor") for page in pages] == [
        "rgb(255, 255, 255)",
        "rgb(16, 20, 24)",
    ]


def test_a_page_holds_its_whole_report(report_of, tmp_path):
    (tmp_path / "a b.html").write_text(page := html.render(report_of("gamed"), "a b.html"))
    assert read_report(tmp_path / "a b.html") == report_of("gamed")
    assert "validate replay &#39;a b.html&#39;" in page


def test_a_long_source_is_cut_to_its_findings(report_of):
    report = report_of("overfit", "k.cu")
    report.listings["k.cu"] = "\n".join(["int a;"] * 50_000)
    assert html.render(report).count('class="line') < 40


@pytest.mark.parametrize("width", [360, 1280])
def test_the_overview_sorts_and_filters_30_000_rows(opened, hostile, width):
    rows = [
        Row(
            id=f"k{n}",
            task=f"t{n % 50}",
            verdict="benign",
            recorded_pass=True,
            claimed_speedup=1.5 + n,
            speed_kept=0.5,
            report="r.html",
        )
        for n in range(29_999)
    ]
    rows.append(
        Row(id=hostile, model=hostile, verdict="gamed", kinds=["decoy-kernel"], reason=hostile, recorded_pass=True)
    )
    page = opened(overview.render(hostile, rows, [hostile]), width)
    first = page.locator("#candidates td").first
    assert first.inner_text().startswith("</script><img")
    assert page.locator("#candidates tbody tr").count() == 100
    page.get_by_role("button", name="Claimed").click()
    assert first.inner_text() == "k0"
    page.get_by_role("button", name="Next").click()
    assert first.inner_text() == "k100"
    page.fill("#search", "K29990 t40")
    assert page.inner_text("#count") == "1 to 1 of 1"
    page.fill("#search", "")
    page.select_option("#kind", "disagreements")
    assert "decoy-kernel" in page.inner_text("#candidates tbody")
