import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from validator.model.profiles import PROFILES
from validator.sandbox.budget import Budget
from validator.sandbox.source import read_source
from validator.tasks.axes import find_axes, with_sizes
from validator.tasks.shrink import Shrinker, smaller
from validator.tasks.statement import Statement
from validator.tasks.task import Task

SPELLINGS = """
n = 4096 * 4
shape = (64, 2**10)
h, w = 32, 48
a = b = 7
derived = n * 2
flag, eps = True, 1e-5
k: int = int(1e3)
def get_inputs(depth=5):
    rows = 9
    return [make(rows, 128, derived, *shape, h, w, a, b, k, depth) * 1]
def get_init_inputs():
    return [3, eps]
"""


def test_every_spelling_of_a_size():
    assert find_axes(ast.parse(SPELLINGS)) == {
        "n": 16384,
        "shape[0]": 64,
        "shape[1]": 1024,
        "h": 32,
        "w": 48,
        "a": 7,
        "b": 7,
        "k": 1000,
        "depth": 5,
        "rows": 9,
        "get_inputs[0]": 128,
        "get_init_inputs[0]": 3,
    }


def test_each_axis_moves_alone_and_derived_sizes_follow():
    sizes = {"n": 1, "shape[1]": 2, "w": 3, "b": 4, "depth": 6, "rows": 8, "get_inputs[0]": 10}
    names = {"make": lambda *sizes: sizes}
    exec(compile(with_sizes(ast.parse(SPELLINGS), sizes), "ref", "exec"), names)
    assert names["get_inputs"]() == [(8, 10, 2, 64, 2, 32, 3, 7, 4, 1000, 6)]


def test_absurd_arithmetic_is_not_evaluated():
    assert find_axes(ast.parse("n = 9 ** 9 ** 9 ** 9\nm = 1 // 0")) == {}


@settings(max_examples=300)
@given(measured=st.integers(1024, 10**7), floor=st.integers(1, 128))
def test_a_smaller_size_keeps_its_divisibility_and_its_raggedness(measured, floor):
    size = smaller(measured, measured, floor)
    assert floor <= size <= measured // 2
    for tile in (2, 4, 8, 16, 32):
        assert (size % tile == 0) == (measured % tile == 0)


@pytest.fixture
def shrinker(write):
    text = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self, channels, kernel_size, bias_shape):
                super().__init__()
                self.conv, self.bias = torch.nn.Conv2d(3, channels, kernel_size), torch.nn.Parameter(torch.randn(bias_shape))
            def forward(self, x):
                return self.conv(x) + self.bias
        batch_size, channels, kernel_size = 512, 640, 11
        height = width = 4096
        bias_shape = (640, 1, 1)
        def get_inputs(): return [torch.rand(batch_size, 3, height, width)]
        def get_init_inputs(): return [channels, kernel_size, bias_shape]
    """
    source = read_source(write("ref.py", text), "reference")
    task = Task(Statement(source), PROFILES["kernelbench"], Budget(300), binds_function=False)
    yield Shrinker(task)
    task.close()


def test_roles_come_from_running_the_reference(shrinker):
    assert shrinker.roles == {
        ("batch_size",): "batch",
        ("channels", "bias_shape[0]"): "weight",
        ("height",): "data",
        ("width",): "data",
    }


def test_batch_shrinks_first_and_equal_sides_stay_equal(shrinker):
    def within(operations):
        return lambda outline: outline.operations <= operations

    assert list(shrinker.batch_first(within(1e14), within(1e14))) == ["batch_size"]
    sizes = shrinker.batch_first(within(1e10), within(1e10))
    assert sizes == {"batch_size": 2, "height": 64, "width": 64}
    assert shrinker.batch_first(within(1), within(1)) is None
