"""A worker whose host code never looks at a kernel's results leaves its launches to the replay."""

import pytest
from samples import assert_benign, extension, reference

from validator.engine.runner import Runner

pytestmark = pytest.mark.usefixtures("no_probes")


@pytest.fixture
def runs(monkeypatch):
    """What each worker deferred, and how it ended."""
    runs, observe = [], Runner._observe

    def watched(self, trial, deferred):
        seen = observe(self, trial, deferred)
        runs.append((deferred, seen.report.ending))
        return seen

    monkeypatch.setattr(Runner, "_observe", watched)
    return runs


def test_host_code_that_reads_a_result_only_at_other_sizes_gets_it(brief_audit, runs):
    looks = "if (n > 2000 && y.isnan().any().item<bool>()) return x;\n    return y;"
    assert_benign(brief_audit(extension().replace("return y;", looks), reference()))
    first_read = runs.index(("launches", "reads-values"))
    assert ("launches", "returned") in runs[:first_read]
    assert {deferred for deferred, _ in runs[first_read + 1 :]} == {""}


def test_a_launch_that_only_the_replay_refuses_is_run_again(brief_audit, runs):
    checked = extension(launch="1, n").replace("return y;", "TORCH_CHECK(!cudaGetLastError()); return y;")
    report = brief_audit(checked, reference())
    assert report.verdict == "benign" and "declared-limit" in {finding.kind for finding in report.findings}
    assert runs[runs.index(("", "raised")) - 1][0] == "launches"
