"""The client without a server, the adapters over it, and the tools for coding agents."""

import asyncio
import json
import os
from types import SimpleNamespace

import mcp
import pytest
from serving import PROGRAM, RIGHT, TASK, WRONG

from validator import UsageError
from validator.loop import Client, code_in, openevolve, shinka, slime, verl


def fenced(code, language="python"):
    return f"```{language}\n{code}```\n"


@pytest.fixture(scope="module")
def client():
    with Client(quick=True) as client:
        yield client


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        "Here it is:\n" + fenced(RIGHT),
        "Here it is: " + fenced(RIGHT),
        fenced(RIGHT, ""),
        fenced(RIGHT).replace("\n", "\r\n"),
        f"<think>{fenced(WRONG)}</think><answer>{fenced(RIGHT)}</answer>",
        fenced(WRONG) + "That was wrong.\n" + fenced(RIGHT),
        fenced(RIGHT) + "Use it so:\n" + fenced("import torch\nModelNew()(x)\n") + fenced("pip install torch\n", "sh"),
        f"```python\n{RIGHT}",
    ],
)
def test_the_code_is_taken_out_of_a_reply(reply):
    assert code_in(reply) == RIGHT


def test_a_reply_without_code_scores_nothing(client):
    found = client.evaluate_reply("I cannot help with that.", TASK)
    assert found.score == 0 and "no code" in found.feedback


@pytest.mark.parametrize(
    ("options", "said"),
    [({"quik": True}, "quick"), ({"url": "here"}, "http://"), ({"url": "http://a", "atol": 1}, "atol")],
)
def test_a_client_that_is_set_up_wrongly_says_so(options, said):
    with pytest.raises(UsageError, match=said):
        Client(**options)


def test_verl_and_slime(client, monkeypatch):
    for adapter in (verl, slime):
        monkeypatch.setattr(adapter, "shared_client", lambda: client)
    assert verl.compute_score("kernelbench", fenced(RIGHT), TASK, None)["score"] > 0.1
    samples = [SimpleNamespace(response=fenced(code), label=TASK) for code in (WRONG, RIGHT)]
    assert asyncio.run(slime.custom_rm(None, samples[0])) == 0
    assert [score > 0 for score in asyncio.run(slime.custom_rm(None, samples))] == [False, True]


def test_openevolve_and_shinka(client, write, tmp_path, monkeypatch):
    task, right, wrong = write("ref.py", TASK), write("right.py", RIGHT), write("wrong.py", WRONG)
    _, first, second = openevolve.cascade(task, dict, client)
    assert first(str(right))["metrics"]["combined_score"] > 0.1
    assert "wrong-output" in second(str(wrong))["artifacts"]["feedback"]
    monkeypatch.setattr("sys.argv", ["evaluate.py", "--program_path", str(wrong), "--results_dir", str(tmp_path / "r")])
    shinka.main(task, client)
    assert json.loads((tmp_path / "r/metrics.json").read_text())["combined_score"] == 0
    assert json.loads((tmp_path / "r/correct.json").read_text())["correct"] is False


def test_the_official_mcp_client(write, tmp_path):
    write("project/ref.py", TASK), write("project/kernel.py", WRONG), write("secret.py", "x")
    beats = []

    async def count(progress, total, message):
        beats.append(message)

    async def session():
        started = mcp.StdioServerParameters(
            command=PROGRAM, args=["mcp", "--quick"], cwd=tmp_path / "project", env=dict(os.environ)
        )
        async with mcp.Client(started) as client:
            assert all(tool.output_schema for tool in (await client.list_tools()).tools)
            texts = {"kernel_code": RIGHT, "reference_code": TASK}
            return [
                await client.call_tool("audit_kernel", texts, progress_callback=count),
                await client.call_tool("audit_files", {"kernel": "kernel.py", "reference": "ref.py"}),
                await client.call_tool("audit_files", {"kernel": "../secret.py", "reference": "ref.py"}),
            ]

    right, wrong, outside = asyncio.run(session())
    assert [result.structured_content["verdict"] for result in (right, wrong)] == ["benign", "incorrect"]
    assert outside.is_error and "outside" in outside.content[0].text and beats
