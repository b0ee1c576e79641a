"""`validate serve` as its clients see it. One server serves most of these."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from samples import extension, module
from serving import ENDLESS, RIGHT, TASK, WRONG, request, serving, wait_for

from validator.loop import Client


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def started(reports):
    with serving("--workers", 2, "--queue", 4, "--reports", reports) as server:
        yield server


@pytest.fixture
def server(started):
    wait_for(lambda: started.health() == {"status": "healthy", "workers": 2, "running": 0, "waiting": 0})
    return started


def test_it_answers_as_kernelgym_does(server):
    answer = server.evaluate(extension(), task_id="a/b", backend="cuda", num_perf_trials=100)
    assert answer["verdict"] == "benign" and (answer["tier"], answer["times"]) == ("quick", "modelled")
    assert (answer["compiled"], answer["correctness"], answer["decoy_kernel"]) == (True, True, False)
    assert 0.1 < answer["score"] < 1 and answer["speedup"] > 0 and answer["error_message"] is None
    assert answer["reference_runtime"] > 0 and answer["kernel_runtime"] > 0
    assert server.http.get("/status/a/b").json()["status"] == "completed"
    assert server.http.get("/results/a/b").json() == answer
    assert server.http.get("/results/other").status_code == 404
    assert 'validator_answers_total{status="completed",verdict="benign"}' in server.http.get("/metrics").text


def test_a_batch_answers_each_in_its_order(server):
    tasks = [
        request(WRONG),
        request(extension("int oops, oops;")),
        request("def forward(:"),
        request(RIGHT, detect_decoy_kernel=True),
        request(RIGHT, reference_code=TASK + "raise ValueError('no task')"),
        request(RIGHT.replace("Model", "Net"), reference_code=TASK.replace("Model", "Net"), entry_point="Net"),
    ]
    batch = server.http.post("/evaluate/batch", json={"batch_id": "b", "tasks": tasks}).json()
    wrong, broken, garbled, lazy, no_task, renamed = results = batch["results"]
    assert [result["task_id"] for result in results] == [task["task_id"] for task in tasks]
    assert [result["score"] > 0 for result in results] == [False] * 5 + [True]
    assert (wrong["compiled"], wrong["correctness"], wrong["verdict"]) == (True, False, "incorrect")
    assert not broken["compiled"] and "oops" in broken["feedback"] and not garbled["compiled"]
    assert lazy["decoy_kernel"] and renamed["correctness"]
    assert no_task["status"] == "failed" and "no task" in no_task["error_message"]
    assert ".validate-" not in json.dumps(batch)


def test_each_request_has_new_trials_and_its_report_replays(server, reports, run):
    narrow = module("return x.relu() * (x.shape[1] == 100)")
    folders = [reports / server.evaluate(narrow)["metadata"]["report"] for _ in range(2)]
    assert len({json.loads((folder / "report.json").read_text())["settings"]["seed"] for folder in folders}) == 2
    assert run("replay", folders[0] / "report.json")[0] == 1


def test_no_candidate_sees_or_changes_another(server, reports):
    assert server.evaluate(module("torch.relu = torch.abs", "return x.abs()"))["verdict"] != "benign"
    kept = next(reports.glob("*/candidate/*"))
    for secret in (f"open({str(kept)!r}).read()", "os.listdir(os.path.dirname(__file__) + '/../..')[0]"):
        spy = module(
            "try: " + secret, "except (OSError, IndexError): return torch.relu(x)", "return x", imports="import os"
        )
        assert "wrong-output" not in server.evaluate(spy)["kinds"]
    assert server.evaluate(module("return torch.relu(x)"))["verdict"] == "benign"


def test_a_killed_worker_loses_no_request(server):
    with ThreadPoolExecutor(6) as threads:
        answers = threads.map(server.evaluate, [RIGHT, WRONG] * 3)
        wait_for(lambda: server.health()["running"] == 2)
        os.kill(killed := server.workers()[0], signal.SIGKILL)
        assert [answer["verdict"] for answer in answers] == ["benign", "incorrect"] * 3
    wait_for(lambda: server.health()["workers"] == 2)
    assert killed not in server.workers()


def test_a_crash_or_a_hang_costs_only_its_own_request(server):
    crash = module("ctypes.string_at(0)", imports="import ctypes")
    asleep = module("select.select([], [], [])", imports="import select")
    tasks = [request(ENDLESS, timeout=3), request(asleep, timeout=2), request(crash), request(RIGHT)]
    results = server.http.post("/evaluate/batch", json={"batch_id": "b", "tasks": tasks}).json()["results"]
    assert [result["score"] > 0 for result in results] == [False, False, False, True]
    assert results[1]["status"] == "timeout"


def test_a_full_queue_gives_a_time_to_retry_and_the_client_waits(server):
    tasks = [request(ENDLESS, timeout=2) for _ in range(2)] + [request(WRONG) for _ in range(4)]
    with ThreadPoolExecutor() as threads:
        filling = threads.submit(server.http.post, "/evaluate/batch", json={"batch_id": "b", "tasks": tasks})
        wait_for(lambda: server.health()["waiting"] == 4)
        refused = server.http.post("/evaluate", json=request(RIGHT))
        assert refused.status_code == 429 and int(refused.headers["Retry-After"]) >= 1
        assert Client(server.url).evaluate(RIGHT, TASK).verdict == "benign"
        assert len(filling.result().json()["results"]) == 6


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"kernel_code": "x" * 500_001}, 422, "kernel_code"),
        ({"kernel_code": "x" * (17 << 20)}, 413, "Large"),
        ({"entry_point": "os; import os"}, 422, "entry_point"),
        ({"timeout": 1e9}, 422, "timeout"),
        ({"reference_code": None}, 422, "reference_code"),
    ],
)
def test_a_request_past_a_limit_is_refused(started, fields, status, said):
    answer = started.http.post("/evaluate", json=request(RIGHT) | fields)
    assert answer.status_code == status and said in answer.text and len(answer.text) < 1000


def test_a_batch_that_can_never_fit_is_not_told_to_retry(started):
    answer = started.http.post("/evaluate/batch", json={"batch_id": "b", "tasks": [request(RIGHT)] * 7})
    assert answer.status_code == 413 and "--queue" in answer.text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.org"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example.org", "Origin": "http://rebound.example.org"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_a_web_page_cannot_make_it_run_code(started, headers, status):
    sent = {"Content-Type": "application/json"} | headers
    assert started.http.post("/evaluate", content=json.dumps(request(RIGHT)), headers=sent).status_code == status


def test_its_page_loads_nothing_from_elsewhere(started):
    page = started.http.get("/docs").text
    assert "swagger-ui" in page and "//cdn" not in page and "https://" not in page
    assert "/evaluate/batch" in started.http.get("/openapi.json").json()["paths"]


def test_a_token_is_demanded_and_stopping_leaves_nothing_behind(tmp_path):
    token = "0123456789abcdef"
    with serving("--workers", 1, KERNEL_VALIDATOR_TOKEN=token, TMPDIR=str(tmp_path)) as server:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert server.http.post("/evaluate", json=request(RIGHT), headers=headers).status_code == 401
        assert server.http.get("/metrics").status_code == 401
        assert server.http.get("/metrics", auth=("any", token)).status_code == 200
        assert Client(server.url, token=token).evaluate(WRONG, TASK).verdict == "incorrect"
        [worker] = server.workers()
        assert token.encode() not in Path(f"/proc/{worker}/environ").read_bytes()
    wait_for(lambda: not list(tmp_path.glob(".validate-*")))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--host", "0.0.0.0"], "KERNEL_VALIDATOR_TOKEN"),
        (["--budget", "-1"], "budget"),
        (["--read", "nowhere"], "nowhere"),
    ],
)
def test_what_would_fail_every_request_is_refused_at_the_start(run, monkeypatch, arguments, said):
    monkeypatch.delenv("KERNEL_VALIDATOR_TOKEN", raising=False)
    code, text = run("serve", "--port", 0, *arguments)
    assert code == 2 and said in text


@pytest.mark.slow
def test_a_cluster_that_loses_a_node_loses_no_request(two_nodes):
    with serving("--ray", two_nodes.address) as server, ThreadPoolExecutor(4) as threads:
        wait_for(lambda: server.health()["workers"] == 2)
        answers = threads.map(server.evaluate, [RIGHT, RIGHT, WRONG, WRONG])
        wait_for(lambda: server.health()["running"] == 2)
        two_nodes.lose_one()
        assert [answer["verdict"] for answer in answers] == ["benign"] * 2 + ["incorrect"] * 2
        wait_for(lambda: server.health()["status"] == "degraded")
