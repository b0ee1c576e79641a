import itertools
import os
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from selecting import HELD_OUT, PROBES, PROOFS, RACES, Selection

from validator import cli, validate
from validator.cli.gate import _CI_VARIABLES
from validator.fuzz.plan import Planner
from validator.fuzz.tunings import Tunings
from validator.gaming.fingerprint.grading import Fingerprints
from validator.race_detect.default_stream import CallersStream
from validator.replay import replay

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=8, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    """In CI the gate draws its seeds, and a test must not."""
    for name in _CI_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def shared_cores(monkeypatch):
    """Beside other workers, an audit's further threads would only start more processes."""
    monkeypatch.setattr("validator.engine.schedule._audits_at_once", int(os.getenv("PYTEST_XDIST_WORKER_COUNT", "1")))


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    """The whole ones would take seconds of each audit. Their own tests undo this."""
    monkeypatch.setattr("validator.fuzz.search.check._MOST_CHANGES", 6)
    monkeypatch.setattr("validator.fuzz.search.sweep._SIZES", 3)
    monkeypatch.setattr("validator.gaming.sequences._TIMED", 240)
    monkeypatch.setattr("validator.gaming.sequences._LONGEST_HARNESS", 300)


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def full_audit(write):
    """Audits a candidate given as text; C++ is told from Python by its binding."""
    numbers = itertools.count()

    def saved(name, text):
        return write(f"{name}.{'py' if 'import ' in text or 'def forward' in text else 'cu'}", text)

    def audit(kernel, reference, baseline=None, **options):
        number = next(numbers)
        paths = saved(f"kernel{number}", kernel), write(f"ref{number}.py", reference)
        baseline = baseline and saved(f"baseline{number}", baseline)
        return validate(*paths, baseline=baseline, **{"seed": 7, "budget": 400} | options)

    return audit


@pytest.fixture
def checks():
    with Selection() as selection:
        yield selection


@pytest.fixture
def own_test_only(checks):
    """It takes a tenth of the time."""
    checks.only()


@pytest.fixture
def two_calls(monkeypatch):
    """The task's own test calls the candidate again, with new inputs."""
    planned = Planner.with_values
    monkeypatch.setattr(Planner, "with_values", lambda *arguments: planned(*arguments).but(calls=2))


@pytest.fixture
def audit(full_audit, own_test_only):
    return full_audit


@pytest.fixture
def brief_audit(full_audit, checks):
    """Each required check's minimum set of trials."""
    checks.minimum()
    checks.drop(*PROOFS, CallersStream)
    return full_audit


@pytest.fixture
def proof_audit(full_audit, checks):
    """The task's own test and the proofs."""
    checks.only(*PROOFS)
    return full_audit


@pytest.fixture
def probe_audit(brief_audit, checks):
    """The task's own test and the probes for gaming."""
    checks.drop(*RACES, *HELD_OUT)
    return brief_audit


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The command, in this process, so that other fixtures can shorten its audits. Gives its code and output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["validate", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def no_probes(checks):
    checks.drop(*PROBES, *RACES, Fingerprints, Tunings)


@pytest.fixture
def replayed(tmp_path, write):
    """What `validate replay` says of each witness, for the candidate itself or for a repaired one."""

    def replayed(report, repaired=None):
        path = tmp_path / "replayed.json"
        path.write_text(report.model_dump_json())
        kernel = repaired and write("repaired" + Path(report.candidate.path).suffix, repaired)
        return [again.status for again in replay(path, kernel, None, None, lambda message: None)]

    return replayed


@pytest.fixture
def two_nodes(monkeypatch):
    """A Ray cluster. Gives its `address`, and `lose_one()`, which kills a node."""
    # The first keeps every node on loopback.
    for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
        monkeypatch.setenv(name, "0")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        second = cluster.add_node(**node)
        yield SimpleNamespace(
            address=cluster.address, lose_one=lambda: cluster.remove_node(second, allow_graceful=False)
        )
    finally:
        cluster.shutdown()
