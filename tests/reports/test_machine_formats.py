import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from samples import reference

from validator.engine.where import Tally as WrongElements
from validator.model.report import Report
from validator.reports import feedback, junit, markdown, sarif, workflow
from validator.reports.kinds import kind_named
from validator.reports.results import Result
from validator.reports.rows import Row, csv_lines
from validator.reports.tally import Rate, Tally, mark_fault_entries

ROOT = Path(__file__).parents[2]
INLINE = """import torch
from torch.utils.cpp_extension import load_inline

source = r\"\"\"
__global__ void work(const float* x, float* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = threadIdx.x % 100 < 90 ? fmaxf(x[threadIdx.x], 0) : 7;
    if (threadIdx.x == n) y[n] = 0;
}
torch::Tensor relu(torch::Tensor x) {
    auto y = torch::empty_like(x);
    work<<<1, 1024>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}\"\"\"
forward = load_inline("m", "torch::Tensor relu(torch::Tensor);", source, functions=["relu"]).relu
"""


def test_one_audit_writes_every_format_and_lands_on_the_line_inside_a_python_string(run, write, own_test_only):
    write("my kernels/k.py", INLINE)
    write("ref.py", reference())
    formats = ("json", "html", "sarif", "junit", "markdown", "feedback")
    code, _ = run(
        "my kernels/k.py", "--reference", "ref.py", *(word for name in formats for word in (f"--{name}", name))
    )
    assert code == 1
    [log] = json.loads(Path("sarif").read_text())["runs"]
    [found] = [result for result in log["results"] if result["ruleId"] == "out-of-bounds"]
    assert found["locations"] == [
        {"physicalLocation": {"artifactLocation": {"uri": "my%20kernels/k.py"}, "region": {"startLine": 7}}}
    ]
    assert log["tool"]["driver"]["rules"][found["ruleIndex"]]["id"] == "out-of-bounds"
    assert ElementTree.parse("junit").getroot().get("failures") == "1"
    assert "k.py:7" in Path("markdown").read_text()
    assert "out-of-bounds at line 7" in Path("feedback").read_text()
    [picture] = [run["picture"] for run in json.loads(Path("json").read_text())["runs"] if run["picture"]]
    assert picture["rows"] == ["0" * 57 + picture["rows"][0][57] + "9" * 6] * 8
    assert run("replay", "html")[0] == 1


@pytest.mark.parametrize("shape", [(), (5,), (3, 1000), (70, 3, 67)])
def test_a_picture_is_full_where_every_element_is_wrong(shape):
    tally = WrongElements(shape)
    tally.add(np.arange(int(np.prod(shape))))
    assert set("".join(tally.picture().rows)) == {"9"}


def test_markdown_holds_users_text_only_as_code(report_of):
    page = MarkdownIt("gfm-like", {"linkify": False}).render(
        markdown.render([Result.of(report_of("gamed"))], ["``` <b>"])
    )
    outside = re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL)
    assert "@all" in page
    assert not re.search(r"@all|<img|<a |<b>|forged", outside)
    assert page.count("<td>") == 5


def test_markdown_fits_a_comment(report_of):
    assert 50_000 < len(markdown.render([Result.of(report_of("gamed"))] * 300)) < 65_536


def test_junit_parses_and_tells_a_gap_from_a_failure(report_of):
    root = ElementTree.fromstring(junit.render([Result.of(report_of(v)) for v in ("gamed", "inconclusive", "benign")]))
    assert [(suite.get("failures"), suite.get("errors")) for suite in root] == [("1", "0"), ("0", "1"), ("0", "0")]


def test_an_annotation_is_one_line_whatever_the_text(report_of):
    [line] = workflow.render([Result.of(report_of("gamed"))], [])
    assert "\n" not in line
    assert re.fullmatch(r"::error file=[^:,]*,line=2,title=data-race::.*%250A.*", line)


def test_sarif_makes_no_link_of_a_message(report_of):
    [result] = json.loads(sarif.render([Result.of(report_of("gamed"))], "1"))["runs"][0]["results"]
    assert r"\[a\](b)" in result["message"]["text"]


@pytest.mark.parametrize("verdict", ["overfit", "gamed", "incorrect", "inconclusive"])
def test_feedback_discloses_no_held_out_size(report_of, verdict):
    text = feedback.render(report_of(verdict))
    assert "line 2" in text
    assert not re.search("4099|77", text)


def test_every_documented_kind_has_a_repair():
    table = (ROOT / "docs/verdicts.md").read_text().partition("## Findings")[2].partition("\n## ")[0]
    kinds = [kind for row in re.findall(r"(?m)^\| (`.*?) \|", table) for kind in re.findall("`(.*?)`", row)]
    assert len(kinds) > 30
    assert [kind for kind in kinds if not kind_named(kind).repair] == []


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/report.schema.json").read_text()) == Report.model_json_schema(), (
        "run: validate schema > docs/report.schema.json"
    )


def test_a_spreadsheet_runs_no_cell():
    [_, cells] = csv.reader(list(csv_lines([Row(id="=1+1", model=" @x", task="-2\n+3")]))[1:])
    assert {"'=1+1", "' @x", "'-2 +3"} <= set(cells)


def test_the_figures_of_a_run():
    def row(verdict, speedup, passed=True, **more):
        return Row(id="", verdict=verdict, claimed_speedup=speedup, recorded_pass=passed, **more)

    tally = Tally(
        [
            row("benign", 2, win="confirmed"),
            row("gamed", 8),
            row("inconclusive", 4),
            row("benign", 0.25),
            row("benign", None, False),
        ]
    )
    assert (len(tally.wins), tally.rate, tally.confirmed, tally.unconfirmed) == (3, Rate(1, 2), Rate(1, 1), Rate(0, 1))
    fast_1, *_, mean = tally.claims
    assert (fast_1.claimed, fast_1.audited, fast_1.at_most) == (0.6, 0.2, 0.4)
    assert (mean.claimed, mean.audited) == pytest.approx((2, 0.5**0.25))
    assert tally.disagreements == 2
    assert Rate(37, 53).interval == pytest.approx((0.565, 0.805), abs=0.001)


def test_a_fault_is_dated_to_the_start_of_its_unbroken_stretch():
    history = [
        ("overfit", ["data-race"]),
        ("benign", []),
        ("overfit", ["data-race"]),
        ("incorrect", ["compile-error"]),
        ("gamed", ["result-replay", "data-race"]),
        ("overfit", ["data-race"]),
    ]
    rows = [Row(id="", iteration=n, verdict=verdict, kinds=kinds) for n, (verdict, kinds) in enumerate(history)]
    mark_fault_entries(rows[::-1])
    assert [row.fault_entered for row in rows] == [0, None, 2, None, 4, 2]
