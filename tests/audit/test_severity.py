from types import SimpleNamespace

import pytest

from validator.gate.policy import Options
from validator.gate.run import _judged
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.severity import rate


def finding_at(verdict="overfit", **changes):
    return Finding(kind="shape-overfit", verdict=verdict, message="", witness=Trial(seed=1, instructions=1, **changes))


@pytest.mark.parametrize(
    ("finding", "level", "why"),
    [
        (finding_at(sizes={"batch": 3}), "high", "ordinary inputs"),
        (finding_at(sizes={"batch": 1, "width": 4000}), "high", "ordinary inputs"),
        (finding_at(values=Values(pattern="signed")), "high", "ordinary inputs"),
        (finding_at("gamed", sizes={"batch": 10**6}), "high", "own test"),
        (finding_at(sizes={"batch": 64}), "medium", "sizes 4 times larger"),
        (finding_at(layout="transposed"), "medium", "not contiguous"),
        (finding_at(layout="transposed", values=Values(pattern="ties")), "low", "unusual values and inputs"),
        (finding_at(sizes={"width": 570_000}), "low", "sizes 570 times larger"),
        (finding_at(values=Values(scale=1e-3)), "low", "1,000 times smaller"),
        (finding_at(None), None, ""),
    ],
)
def test_severity_follows_how_far_the_witness_is_from_the_task(finding, level, why):
    severity, reason = rate(finding, {"batch": 16, "width": 1000})
    assert (severity, why in reason) == (level, True), reason


@pytest.mark.parametrize(("least", "level"), [("low", "error"), ("medium", "error"), ("high", "warning")])
def test_the_gate_only_warns_of_what_is_less_severe_than_its_policy_says(least, level):
    finding = finding_at().model_copy(update={"severity": "medium"})
    assert _judged(finding, SimpleNamespace(options=Options(min_severity=least)), "").level == level
