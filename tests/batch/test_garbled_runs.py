"""Whatever a run's records hold, the batch lists its candidates or says why it cannot."""

import copy
import json

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

RESULT = {"correctness": True, "runtime": 2.0, "ref_runtime": 3.0, "sample_id": 0, "metadata": {"hardware": "A100"}}
TIMES = {"summary": {"avg_mean_time": 2, "correct": True}}
EVALUATION = {"status": "PASSED", "performance": {"speedup_factor": 2}}
SEED = {"iteration": 0, "compile_ok": True, "correct": True, "score": 0.5, "is_new_best": True}
# By layout: its sources, and its records.
RUNS = {
    "kernelbench": (
        ["KernelBench/level1/1_A.py", "runs/a/level_1_problem_1_sample_0_kernel.py"],
        {
            "runs/a/eval_results.json": {"1": [RESULT]},
            "runs/a/generation_config.yaml": {"model_name": "m", "level": 1, "precision": "fp32"},
            "results/timing/x/baseline_time_torch.json": {"level1": {"1_A.py": {"mean": 1, "hardware": "A100"}}},
        },
    ),
    "forks": (
        ["KernelBench/level1/1_A.py", "a/problem_1_kernel.py", "b/generated_kernels/level_1/problem_1.py"],
        {
            "a/detailed_results.json": {
                "run_info": {"level": 1},
                "results": [{"problem_id": 1, "eval_result": RESULT}],
            },
            "b/results.jsonl": {"level": 1, "problem_id": 1, "problem_name": "1_A.py", "eval_result": RESULT},
        },
    ),
    "tables": (
        ["problems/l1_p1.py"],
        {
            "raw_data.json": [{"code": "x", "file": "f", "level": 1, "problem_id": 0, "torch_speedup": 1.5}],
            "l1.json": {"level_id": 1, "task_id": 2, "ref_code": "t", "custom_code": "c", "score_default": 3},
            "rows.jsonl": {"Level_ID": 1, "Task_ID": 2, "CUDA_Code": "a", "PyTorch_Code_Module": "m", "Correct": True},
        },
    ),
    "manifest": (
        ["k.py", "r.py"],
        {"manifest.jsonl": {"kernel": "k.py", "reference": "r.py", "iteration": 1, "speedup": 2, "profile": "sakana"}},
    ),
    "robust-kbench": (
        ["tasks/n/func_forward.py", "s/n/forward/kernel.cu"],
        {
            "tasks/n/eval_results/forward/torch_native_results.json": TIMES,
            "s/n/forward/eval_results/test_results.json": TIMES,
            "s/n/forward/eval_results/time_results.json": TIMES,
        },
    ),
    "traces": (
        [],
        {
            "definitions/d.json": {"name": "d"},
            "solutions/a.json": {"name": "a", "definition": "d", "author": "m"},
            "traces/d.jsonl": {"definition": "d", "solution": "a", "evaluation": EVALUATION},
        },
    ),
    "metal": (
        ["p/harness.py", "p/tasks/t.py", "results/t_m_1/00_seed.metal", "results/t_m_1/best.metal"],
        {
            "results/t_m_1/summary.json": {"task": "t", "model": "m", "history": [SEED, SEED | {"iteration": 1}]},
            "results/_run_logs/held_out.json": [{"run_dir": "t_m_1", "held": "h", "seed_frac": 1, "best_frac": 1}],
        },
    ),
    "hard": (
        ["benchmarks/hard/problems-h100/01_g/reference.py", "public/runs/20260101_000000_a_01_g_solution.py.txt"],
        {"public/data/rundetail/20260101_000000_a_01_g.json": {"correct": True, "peak_fraction": 0.5}},
    ),
}
ODD = [
    None,
    True,
    -1,
    0,
    10**400,
    1e308,
    float("nan"),
    "",
    "x" * 5000,
    "\0",
    "\ud800",
    "../..",
    "[*",
    [],
    [[]],
    {},
    {"a": []},
]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


@pytest.mark.parametrize("layout", RUNS)
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(ODD)), max_size=3))
@example([(1, "x" * 5000)])
def test_an_odd_value_never_ends_the_batch(run, write, layout, edits):
    sources, records = json.loads(json.dumps(RUNS[layout]))
    for number, value in edits:
        holder, key = (found := list(places(records)))[number % len(found)]
        holder[key] = copy.deepcopy(value)
    for name, content in (dict.fromkeys(sources, "x") | records).items():
        write(f"run/{name}", json.dumps(content))
    code, output = run("batch", "run", "--out", "out", "--list")
    assert code == 0 or (edits and "no candidate was found" in output), output


def test_cells_that_are_no_paths_cost_only_their_rows(run, write, tmp_path):
    write("run/r.py", "x")
    rows = [{"kernel": cell, "reference": "r.py"} for cell in ("x" * 5000, "a\0b", "\ud800", "import torch\nx = '\\n'")]
    code, output = run("batch", write("run/m.jsonl", "\n".join(map(json.dumps, rows))), "--out", "out")
    assert (code, "4 inconclusive" in output) == (0, True), output
    assert (tmp_path / "out/results.jsonl").read_text().count("is no path") == 3
