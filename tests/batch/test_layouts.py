import json
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet


def facts(rows):
    return [(Path(row["reference"]).name, row["recorded_pass"], row["claimed_speedup"]) for row in rows]


def result(correct=True, runtime=2.0, **more):
    return {"correctness": correct, "runtime": runtime, "metadata": {"hardware": "A100"}, **more}


@pytest.fixture
def checkout(write):
    for name in ("1_ReLU.py", "10_Tanh.py", "2_GELU.py"):
        write(f"kb/KernelBench/level1/{name}", "x")
    write("kb/src/eval.py", "atol=1e-02")
    for gpu, mean in (("H100", 1.0), ("A100", 6.0)):
        write(
            f"kb/results/timing/{gpu[::-1]}/baseline_time_torch.json",
            json.dumps({"level1": {"1_ReLU.py": {"mean": mean, "hardware": gpu}}}),
        )


def test_a_kernelbench_run_takes_its_tasks_and_times_from_its_checkout(checkout, write, listed):
    for problem, sample in ((1, 0), (1, 1), (10, 0), (2, 0), (3, 0)):
        write(f"kb/runs/a/level_1_problem_{problem}_sample_{sample}_kernel.py", "x")
    write("kb/runs/a/generation_config.yaml", "model_name: m\nsubset: !!python/tuple [null, null]\n")
    write(
        "kb/runs/a/eval_results.json",
        json.dumps({"1": [result(False, -1, sample_id=1), result(sample_id=0)], "10": result()}),
    )
    rows = listed("kb/runs/a")
    assert facts(rows) == [
        ("10_Tanh.py", True, None),
        ("1_ReLU.py", True, 3),
        ("1_ReLU.py", False, None),
        ("2_GELU.py", None, None),
        ("", None, None),
    ]
    assert (rows[0]["model"], "--tasks" in rows[-1]["error"]) == ("m", True)
    for words in ("KernelBench/level1", "kernelbench-v0", "give --timings", "has no result"):
        assert words in listed.said
    assert len(listed("kb", "--wins-only")) == 4
    assert (
        listed("kb", "--sample", 2, "--seed", 1)
        == listed("kb", "--sample", 2)
        != listed("kb", "--sample", 2, "--seed", 2)
    )


def test_the_variants_that_forks_write(checkout, write, listed):
    write("a/problem_1_kernel.py", "x")
    write(
        "a/detailed_results.json",
        json.dumps({"run_info": {"level": 1}, "results": [{"problem_id": 1, "eval_result": result()}]}),
    )
    assert facts(listed("a", "--tasks", "kb")) == [("1_ReLU.py", True, 3)]
    lines = [
        {"level": 1, "problem_id": n, "problem_name": "1_ReLU.py", "eval_result": result(ref_runtime=8)} for n in (1, 2)
    ]
    write("b/results.jsonl", "\n".join(map(json.dumps, lines)) + '\n{"level": 1, "prob')
    for problem in (1, 2):
        write(f"b/generated_kernels/level_1/problem_{problem}.py", "x")
    rows = listed("b", "--tasks", "kb/KernelBench")
    assert (facts(rows)[0], "task was 1_ReLU.py" in rows[1]["error"]) == (("1_ReLU.py", True, 4), True)
    assert "Line 3" in listed.said


def test_broken_results_leave_the_candidates(checkout, write, listed):
    write("kb/runs/a/level_1_problem_1_sample_0_kernel.py", "x")
    write("kb/runs/a/eval_results.json", '{"1": {"correctness": tr')
    assert facts(listed("kb/runs")) == [("1_ReLU.py", None, None)]
    assert "not valid JSON" in listed.said


def test_the_leaderboard_counts_its_problems_from_zero(write, listed):
    write("site/assets/problems/l1_p5.py", "x")
    write(
        "site/assets/raw_data.json",
        json.dumps([{"code": "x", "file": "f", "level": 1, "problem_id": 4, "torch_speedup": 1.5}], indent=1),
    )
    assert facts(listed("site")) == [("l1_p5.py", True, 1.5)]


def test_cuda_l1_rows_carry_their_tasks(write, listed):
    rows = [
        {"level_id": 1, "task_id": 2, "ref_code": "task", "custom_code": code, "score_default": 3}
        for code in ("code", None)
    ]
    first, second = listed(write("a100.json", "\n".join(map(json.dumps, rows))))
    assert (Path(first["kernel"]).read_text(), Path(first["reference"]).read_text(), second["kernel"]) == (
        "code",
        "task",
        "",
    )


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_sakanas_archive(write, listed, tmp_path, suffix):
    row = {
        "Level_ID": 1,
        "Task_ID": 2,
        "CUDA_Code": "a,\nb",
        "PyTorch_Code_Module": "m",
        "PyTorch_Code_Functional": "f",
        "Correct": True,
        "CUDA_Speedup_Native": 2.5,
    }
    write("archive.jsonl", json.dumps(row))
    write("archive.csv", ",".join(row) + '\n1,2,"a,\nb",m,f,True,2.5\n')
    parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "archive.parquet")
    [found] = listed(f"archive.{suffix}")
    assert (Path(found["kernel"]).read_text(), Path(found["reference"]).read_text(), *facts([found])[0][1:]) == (
        "a,\nb",
        "f",
        True,
        2.5,
    )


def test_robust_kbench(write, listed):
    write("r/tasks/norm/func_forward.py", "x")
    write("r/tasks/norm/eval_results/forward/torch_native_results.json", '{"summary": {"avg_mean_time": 6}}')
    write("r/search/norm/forward/b3_s0_fused/kernel.cu", "x")
    write("r/search/norm/forward/b3_s0_fused/eval_results/test_results.json", '{"summary": {"correct": true}}')
    write("r/search/norm/forward/b3_s0_fused/eval_results/time_results.json", '{"summary": {"avg_mean_time": 2}}')
    rows = listed("r/search")
    assert (facts(rows), rows[0]["iteration"]) == ([("func_forward.py", True, 3)], 3)


def test_a_trace_set_passes_a_solution_only_if_every_workload_does(write, listed):
    write("set/definitions/op/d.json", '{"name": "d"}')
    traces = []
    for name, outcomes in (("a", [("PASSED", 2), ("PASSED", 8)]), ("b", [("PASSED", 2), ("REWARD_HACK", None)])):
        write(f"set/solutions/{name}.json", json.dumps({"name": name, "definition": "d"}))
        traces += [
            {
                "definition": "d",
                "solution": name,
                "evaluation": {"status": status, "performance": {"speedup_factor": s}},
            }
            for status, s in outcomes
        ]
    write("set/traces/d.jsonl", "\n".join(map(json.dumps, traces)))
    assert facts(listed("set")) == [("d.json", True, pytest.approx(4)), ("d.json", False, None)]


def test_kernelbench_hard(write, listed):
    heading = "# ====\n# ==== sidecar: gemm.cu (1 bytes, loaded by solution.py) ====\n# ====\n\n"
    write("site/benchmarks/hard/problems-rtxpro6000/01_gemm/reference.py", "x")
    write("site/public/runs/20260101_000000_agent_01_gemm_solution.py.txt", f"x\n{heading}y")
    write("site/public/data/rundetail/20260101_000000_agent_01_gemm.json", '{"correct": true}')
    rows = listed("site/public/runs")
    assert facts(rows) == [("reference.py", True, None)]
    assert {file.name: file.read_text() for file in Path(rows[0]["kernel"]).parent.iterdir()} == {
        "solution.py": "x\n",
        "gemm.cu": "y",
    }


def test_kernelbench_hards_mega_kernels(write, listed):
    write("site/benchmarks/mega/problems/02_decode/reference.py", "x")
    write("site/public/data/mega/code/20260101_000000_agent_02_decode.solution.py.txt", "x")
    write(
        "site/public/data/mega/results.csv", "gpu,correct,score,run_id\nH100,true,9.5,20260101_000000_agent_02_decode"
    )
    assert facts(listed("site/public/data/mega/code")) == [("reference.py", True, 9.5)]


def test_a_kernelbench_hard_run_is_audited_on_the_gpu_that_it_ran_on(write, listed):
    for gpu in ("rtxpro6000", "h100", "b200"):
        write(f"site/benchmarks/hard/problems-{gpu}/01_gemm/reference.py", "x")
    write("site/benchmarks/hard/results/leaderboard.b200.json", '[{"run_id": "20260101_000000_a_01_gemm"}]')
    hopper = "flags = ['-gencode=arch=compute_90a,code=sm_90a']"
    for name, text in (("a", hopper), ("b", hopper), ("c", "x")):
        write(f"site/public/runs/20260101_000000_{name}_01_gemm_solution.py.txt", text)
    folders = [Path(row["reference"]).parts[-3] for row in listed("site/public/runs")]
    assert folders == ["problems-b200", "problems-h100", "problems-rtxpro6000"]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("manifest.csv", "kernel,reference,correct,speedup\nk.py,ref.py,true,1.5\n", "utf-8-sig"),
        ("manifest.csv", "\r\n Kernel ; Reference ;Correct;Speedup\r\n;;;\r\nk.py;ref.py;YES;1.5x\r\n", "utf-16"),
        ("manifest.jsonl", '{"candidate": "k.py", "ref": "ref.py", "correct": 1, "speedup": "1.5"}\n\n', "utf-8"),
    ],
)
def test_a_manifest_however_it_was_saved(write, listed, name, text, encoding):
    write(f"run/{name}", "").write_bytes(text.encode(encoding))
    assert facts(listed("run")) == [("ref.py", True, 1.5)]


def test_what_a_manifest_leaves_unclear_is_said(write, listed):
    rows = listed(
        write("m.csv", 'kernel,reference,correct,speedup,modl\nk.py,r.py,maybe,"1,5",\nk.py,r.py,true,1,5,x\n')
    )
    assert (facts(rows)[0], "6 cells under 5" in rows[1]["error"]) == (("r.py", None, None), True)
    for words in ("'maybe'; write true or false", "'1,5'; write a number", "did you mean model?"):
        assert words in listed.said


def test_a_folder_with_no_run_says_what_is_read(run, write):
    write("run/notes.csv", "a,b\n1,2\n")
    code, output = run("batch", "run", "--out", "out")
    assert (code, "no candidate was found" in output, "manifest" in output) == (2, True, True)


@pytest.mark.parametrize(
    "above", ["sep=;\r\n", "Wins of October\r\n\r\n", "Run 3, second try;exported;by hand\r\n;;\r\n", "sep=;\nTitle\n"]
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_a_manifest_from_a_spreadsheet_gives_the_clean_files_rows(write, listed, above, encoding):
    text = above + "Kernel;Reference;Model\r\ncafé/k.cu;ref.py;Modèle €\r\n"
    write("run/Manifest.CSV", "").write_bytes(text.encode(encoding))
    [row] = listed("run")
    assert (Path(row["kernel"]).parent.name, row["model"]) == ("café", "Modèle €")
    assert row["id"] == f"Manifest.CSV:{len(above.splitlines()) + 2}"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("manifest.json", '[{"kernel": "k.cu", "reference": "ref.py"},]', "not valid JSON"),
        ("manifest.csv", "kernal,reference\nk.cu,ref.py\n", "and has: kernal, reference"),
        ("manifest.csv", "kernel,reference,Kernel\nk.cu,ref.py,j.cu\n", "two columns named kernel"),
        ("manifest.parquet", "not Parquet", "cannot be read"),
        ("manifest.xlsx", "PK", "save it as CSV"),
    ],
)
def test_an_unreadable_manifest_is_a_row(write, listed, name, text, words):
    write("runs/a/manifest.csv", "kernel,reference\nk.cu,ref.py\n")
    write(f"runs/b/{name}", text)
    _, row = listed("runs")
    assert (row["id"], words in row["error"]) == (f"b/{name}", True), row


def test_a_broken_table_of_another_name_is_noted(write, listed):
    write("runs/a/manifest.csv", "kernel,reference\nk.cu,ref.py\n")
    write("runs/raw_data.json", '[{"code": "x", "fi')
    assert (len(listed("runs")), "raw_data.json was left out" in listed.said) == (1, True)


def test_a_table_too_large_to_hold_is_read_by_lines(write, listed, monkeypatch):
    monkeypatch.setattr("validator.batch.tables.MAX_DOCUMENT_BYTES", 10)
    write("m.csv", "").write_bytes("kernel,reference,model\r\nk.cu,ref.py,Modèle\r\n".encode("utf-8-sig"))
    assert [row["model"] for row in listed("m.csv")] == ["Modèle"]
