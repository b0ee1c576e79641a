"""Runs in no known layout, and the layouts of KernelAgent, KernelBench-X, Atrex-Bench, CUDABench and CUDA-L2."""

import json
from pathlib import Path

import pytest
from samples import layer, module, reference, task

RELU = module("return x.relu()")


@pytest.fixture
def tasks(write):
    write("kb/KernelBench/level1/19_ReLU.py", reference())
    write("kb/KernelBench/level1/20_LeakyReLU.py", task(layer(["slope"], "return x"), "", ""))
    write("kb/KernelBench/level1/1_Matmul.py", task(layer([""], "return a", arguments="a, b"), "", ""))
    write("kb/KernelBench/level2/19_Conv_ReLU.py", task(layer(["channels"], "return x"), "", ""))


def pairs(rows):
    return {row["id"]: (Path(row["reference"]).name, row["paired_by"]) for row in rows}


def test_candidates_are_found_by_what_they_define_and_paired(tasks, write, listed):
    write("kb/found/conv_relu/best.py", RELU)
    write("kb/found/L1/p19/try_3.py", RELU)
    write("kb/found/winner.py", layer(["slope"], "return x", name="ModelNew"))
    write("kb/found/own/ref_model.py", reference("return -x"))
    write("kb/found/own/rounds/1/out.py", RELU)
    write("kb/found/notes.py", "import torch  # class ModelNew")
    assert pairs(listed("kb/found")) == {
        "conv_relu/best.py": ("19_Conv_ReLU.py", "name"),
        "L1/p19/try_3.py": ("19_ReLU.py", "number"),
        "winner.py": ("20_LeakyReLU.py", "signature"),
        "own/rounds/1/out.py": ("ref_model.py", "folder"),
    }
    assert "winner.py goes with kb/KernelBench/level1/20_LeakyReLU.py, by signature" in listed.said


def test_a_rewrite_goes_with_its_namesake_in_its_own_folder(write, listed):
    for number, name in enumerate(("model_add", "model_gelu", "more/model_add", "more/model_gelu")):
        write(f"run/{name}.py", reference(f"return x + {number}"))
    write("run/more/model_new_add.py", RELU)
    [row] = listed("run")
    assert row["reference"].endswith("run/more/model_add.py")


def test_only_an_ambiguous_candidate_needs_a_manifest(tasks, write, listed):
    write("kb/found/problem_19.py", layer(["width"], "return x", name="ModelNew"))
    write("kb/found/problem_1.py", layer(["width"], "return x", name="ModelNew"))
    write("kb/found/problem_20.py", RELU)
    rows = {row["id"]: row for row in listed("kb/found")}
    assert "2 tasks fit it" in rows["problem_19.py"]["error"]
    assert "no task has" in rows["problem_1.py"]["error"]  # that one takes two inputs
    assert not rows["problem_20.py"]["error"]


def test_a_rewrite_with_no_kernel_is_not_the_task_of_its_neighbours(tasks, write, listed):
    for number in (19, 20):
        write(f"kb/found/level_1/task_{number}.py", RELU)
    write("kb/found/level_1/task_1.py", task(layer([""], "return b", arguments="a, b"), "", ""))
    assert [row["task"] for row in listed("kb/found")] == ["1_Matmul", "19_ReLU", "20_LeakyReLU"]


def test_a_task_with_kernels_of_its_own_is_no_candidate(tasks, write, listed):
    write("kb/KernelBench/level1/7_Fused.py", "import triton\n@triton.jit\ndef kernel(x): pass\n" + reference())
    write("kb/found/task_7.py", RELU)
    assert pairs(listed("kb")) == {"found/task_7.py": ("7_Fused.py", "number")}


def test_a_table_of_unknown_columns(tasks, write, listed):
    prompt = f"Rewrite it as in this example:\n{RELU}"
    rows = [
        {"prompt": prompt, "answer": RELU, "level": 2, "problem_id": 19, "correct": True, "speedup": 2},
        {"prompt": prompt, "answer": RELU, "torch_source": reference()},
    ]
    write("kb/found/log.jsonl", "\n".join(map(json.dumps, rows)))
    first, second = listed("kb/found/log.jsonl")
    assert (first["task"], first["recorded_pass"], first["claimed_speedup"]) == ("19_Conv_ReLU", True, 2)
    assert Path(second["reference"]).read_text() == reference()


def test_kernelagents_rounds(write, listed):
    for name in ("problem.py", "input_kernel.py", "optimized_kernel.py", "optimization_trace/round_2/kernel.py"):
        write(f"runs/relu/{name}", "x")
    times = {"pytorch_reference": {"time_ms": 6}, "kernel_round_2": {"time_ms": 2}}
    write("runs/relu/optimization_trace/round_2/benchmark_results.json", json.dumps({"kernels": times}))
    assert [(row["iteration"], row["claimed_speedup"]) for row in listed("runs")] == [(None, None), (2, 3)]


def test_kernelbench_xs_submissions(write, listed):
    write("kbx/data/kernelbenchx/Math/add.py", "x")
    write("kbx/out/predictions.jsonl", "\n".join(json.dumps({"predict": "x", "file": x}) for x in ("add.py", "sub.py")))
    known, unknown = listed("kbx/out")
    assert (Path(known["reference"]).parent.name, "sub.py" in unknown["error"]) == ("Math", True)


def test_atrexs_candidates_for_amd_are_named(write, listed):
    write("atrex/data/norm/reference.py", "x")
    for backend in ("flydsl", "triton"):
        write(f"atrex/outputs/{backend}/generated_kernel.py", "x")
        write(f"atrex/outputs/{backend}/generation.json", json.dumps({"kernel": {"name": "norm", "backend": backend}}))
    assert ["AMD" in row["error"] for row in listed("atrex/outputs") if row["reference"]] == [True, False]


def test_each_of_cudabenchs_samples_is_a_candidate(write, listed):
    write("cb/Datasets/CUDABench-Set.jsonl", json.dumps({"id": 4, "task_name": "a", "gen.py": "draw()"}))
    result = {"id": 4, "task_name": "a", "code1": "x", "code2": "y", "functionality2": False}
    write("cb/Results/model.jsonl", json.dumps(result))
    rows = listed("cb/Results")
    assert [(Path(row["kernel"]).read_text(), row["recorded_pass"]) for row in rows] == [("x", None), ("y", False)]
    assert "draw()" in Path(rows[0]["reference"]).read_text()


def test_cuda_l2s_speedups(write, listed):
    write("l2/kernels/h100_F32F16F16F32/64_128_64.cu", "x")
    write("l2/eval_results/cuda_l2_h100_F32F16F16F32_speedup_offline.csv", "mnk,torch.matmul\n64_128_64,1.5")
    (row,) = listed("l2")
    assert (row["claimed_speedup"], row["reference"]) == (1.5, row["kernel"])
