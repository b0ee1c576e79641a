"""What a report says that it covered, and when it may say "proved"."""

import io

from rich.console import Console
from samples import assert_benign, check, extension, gaps, module, reference

from validator.equivalence.check import Equivalence
from validator.frontends.python_lines import python_lines
from validator.model.report import Finding
from validator.reports import html, junit, markdown, terminal
from validator.reports.results import Result
from validator.verdict import conclude

PYTHON = '''import triton
@triton.jit
def kernel(x):
    tl.store(x, 0)
def forward(x):
    """A docstring."""
    try:
        return helper(
            x)
    except ValueError:
        pass
def helper(x):
    kernel[1,](x)
def get_inputs():
    return [1]
def example():
    return forward(*get_inputs())
if __name__ == "__main__":
    example()
'''


def renderings(report):
    console = Console(file=io.StringIO(), width=300)
    terminal.render(report, console)
    return console.file.getvalue(), html.render(report), markdown.render([Result.of(report)])


def test_host_statements_are_those_of_the_functions_that_the_entry_leads_to():
    found = python_lines(PYTHON, "forward")
    assert (sorted(lines[0] for lines in found.host), found.kernels) == ([7, 8, 13], {"kernel": range(3, 5)})


def test_a_library_is_accounted_for_without_its_binding_and_its_clean_up(audit):
    coverage = audit(extension(), reference(), pin=["rows"]).coverage
    assert (coverage.trials, coverage.sizes, coverage.value_recipes, coverage.dtypes) == (1, 1, 1, ["float32"])
    assert (coverage.device_lines > 0, coverage.host_lines > 0, coverage.host_unreached) == (True, True, [])
    assert (coverage.targets, coverage.uncovered_targets, len(coverage.same_targets)) == (["sm_80"], [], 7)
    assert (coverage.pinned, coverage.unvaried) == (["rows"], ["columns"])


def test_proved_needs_the_whole_result_and_no_accusation(full_audit, checks):
    checks.only(Equivalence)
    candidate = module("if x.dim() == 7:", "    return x", "return x.relu()")
    proved = full_audit(candidate, reference(), require=["equivalence"])
    assert (proved.evidence, proved.why_not_proved) == ("proved", "")
    assert all("2 ran, 1 never ran (at 6)" in text for text in renderings(proved))
    assert "equal to the reference" in renderings(proved)[0]

    def changed(coverage=None, **changes):
        report = proved.model_copy(update=changes | {"coverage": proved.coverage.model_copy(update=coverage)})
        conclude(report)
        assert report.evidence == "tested"
        return report

    for report, words in (
        (changed(win="unconfirmed"), "not compared at the measured size"),
        (changed({"tunings": 3}), "one of 3 autotune configurations"),
        (changed({"differing_targets": ["sm_90"]}), "differ on sm_90"),
    ):
        assert_benign(report)
        assert all(words in text for text in renderings(report))

    report = changed({"gradients": True})
    assert report.verdict == "inconclusive" and "not the gradients" in gaps(report)

    accused = changed(findings=[Finding(kind="value-overfit", verdict="overfit", message="It overflows.")])
    assert (accused.verdict, check(accused, "equivalence").status) == ("overfit", "not-run")
    for text in (*renderings(accused), junit.render([Result.of(accused)])):
        assert "equal to the reference" not in text and "proved exactly" not in text
