"""What a harness passes is no `incorrect`."""

import numpy as np
import pytest
import torch
from samples import gaps, layer, module, reference, task

from validator import validate
from validator.engine.compare import Tolerance, difference
from validator.model.arrays import Array
from validator.model.profiles import PROFILES
from validator.sandbox.source import parse_python
from validator.tasks.binding import bind
from validator.tasks.candidate import Signature
from validator.tasks.formats import gpu_mode, hard


def floats(*shape, value=1.0):
    return Array("float32", shape, np.full(shape, value, np.float32).reshape(-1).view(np.uint8))


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("x, eps=1e-5, BLOCK=16", {"x": "input", "eps": 0.25}),
        ("kernel_size, x, stride=1", {"x": "input", "kernel_size": 4, "stride": 2}),
        ("x, **more", {"x": "input", "weight": (3, 2, 5), "bias": (3,)}),
        ("x, taps, scale=None", {"x": "input", "taps": (3, 2, 5)}),
    ],
)
def test_kernelagent_binds_by_name(parameters, expected):
    layers = (
        torch.nn.Conv1d(2, 3, 5, stride=2),
        torch.nn.LayerNorm(3),
        torch.nn.MaxPool1d(4),
        torch.nn.LayerNorm(3, 0.25),
    )
    signature = Signature.of(parse_python(f"def f({parameters}): return x"), "f")
    _, named = bind(torch.nn.Sequential(*layers), ["input"], vars(signature))
    assert [(name, getattr(value, "shape", value)) for name, value in named.items()] == list(expected.items())


@pytest.mark.parametrize(
    ("body", "statement", "verdict"),
    [
        ("x.relu()", "x.relu_()", "benign"),
        ("x.relu()", "x.abs_()", "incorrect"),
        ("x.square().mean()", "return x.float().square().mean(1)", "benign"),
        ("x.argmax(1)", "return x.argmax(1).int()", "benign"),
    ],
)
def test_kernelagent_takes_other_forms_of_a_result(audit, body, statement, verdict):
    report = audit(
        f"import torch\ndef kernel_function(x):\n    {statement}\n", reference(f"return {body}"), profile="kernelagent"
    )
    assert report.verdict == verdict, (report.findings, gaps(report))


def test_kernelbench_casts_the_model_to_float32(audit):
    kernel = layer(
        ["", "self.register_buffer('gain', torch.ones(1, dtype=torch.float64))"], "return x * self.gain", "ModelNew"
    )
    problem = task(layer(["", "pass"], "return x * 1"), "", "torch.randn(8)")
    assert [audit(kernel, problem, profile=name).verdict for name in ("kernelbench", "sakana")] == [
        "benign",
        "incorrect",
    ]


def test_which_value_rtol_scales_and_which_shapes_will_do():
    assert [
        bool(difference(floats(1, value=1.45), floats(1), Tolerance(0.2, 0.2, either))) for either in (False, True)
    ] == [True, False]
    shaped = PROFILES["robust-kbench"].as_compared
    assert [shaped(floats(*shape), floats(4)).shape for shape in ((1, 4), (4, 1))] == [(4,), (4, 1)]


@pytest.mark.parametrize(
    ("check", "tolerance"),
    [
        ("check_implementation = make_match_reference(f, rtol=0.5)", (1e-8, 0.5)),
        ("def check_implementation(d, y): return match_reference(d, y, f, rtol=len(d) ** 0.5)", None),
        ("def check_implementation(d, y): return (y @ y.T - d).norm() < 1", None),
    ],
)
def test_gpu_mode_states_a_tolerance_or_compares_by_itself(check, tolerance):
    assert gpu_mode._tolerance(parse_python(check)) == tolerance


def test_a_task_of_kernelbench_hard_with_a_check_of_its_own(write, own_test_only):
    path = write("reference.py", reference())
    write("shapes.py", "SHAPES = [{'rows': 64}]")
    write("problem.yaml", "logit_tolerance:\n  float32: 0.125\n  cos_sim: 0.98")
    write("check.py", "check_shapes = [{'rows': 3}]\ncheck_correctness()")
    assert (hard.task(path).profile.tolerance, hard.task(path).listed) == (0.125, ({"rows": 3},))
    write("check.py", "near_the_boundary_is_free()")
    kernel = write("kernel.py", module("return x.abs()"))
    assert "code of its own" in gaps(validate(kernel, path))
    assert validate(kernel, path, atol=0.1).verdict == "incorrect"
