"""Which axes vary, and the values that a recipe may give an input."""

from contextlib import closing

import numpy as np
import pytest
from samples import layer, reference, task

from validator.model.profiles import PROFILES
from validator.model.trial import Pattern, Trial, Values
from validator.sandbox.budget import Budget
from validator.sandbox.source import read_source
from validator.tasks.space import Space
from validator.tasks.statement import Statement
from validator.tasks.task import Task


@pytest.fixture
def opened(write):
    def opened(text):
        source = read_source(write("ref.py", text), "reference")
        return closing(Task(Statement(source), PROFILES["kernelbench"], Budget(100), binds_function=False))

    return opened


def described(task):
    return {str(axis): (axis.kind, axis.step) for axis in Space(task, ()).axes}


def test_a_convolution_keeps_its_relations(opened):
    model = layer(
        [
            "inward, outward, size, groups, bias_shape",
            "self.conv = nn.Conv1d(inward, outward, size, groups=groups)",
            "self.bias = nn.Parameter(torch.randn(bias_shape))",
        ],
        "return self.conv(x) + self.bias",
    )
    sizes = "batch = 5\ninward = 6\noutward = 12\nlength = 50\nsize = 3\ngroups = 2\nbias_shape = (12, 1)\nunused = 9"
    with opened(
        task(model, sizes, "torch.randn(batch, inward, length)", "inward, outward, size, groups, bias_shape")
    ) as conv:
        assert described(conv) == {
            "batch": ("data", 1),
            "inward": ("data", 2),
            "length": ("data", 1),
            "outward = bias_shape[0]": ("weight", 2),
            "size": ("option", 1),
            "groups": ("option", 1),
        }
        space = Space(conv, ())
        assert space.outline({"length": 4096, "batch": 1})
        assert not any(map(space.outline, ({"length": 4097}, {"length": 2}, {"length": 51, "batch": 6})))


def test_axis_indices_and_value_ranges_are_no_axes_and_an_ignored_size_follows_its_equal(opened):
    model = layer(["along, width", "self.along = along"], "return x.sum(self.along)")
    with opened(
        task(
            model,
            "along = 1\nrows = 4\ncolumns = 40\nwidth = 40\nhigh = 7",
            "torch.randint(high, (rows, columns, 1, 3))",
            "along, width",
        )
    ) as summed:
        assert set(described(summed)) == {"rows", "columns = width"}


def test_a_side_of_one_may_not_change_the_rank(opened):
    with opened(reference("return x.squeeze()")) as squeezed:
        assert not Space(squeezed, ()).outline({"rows": 1})


STRUCTURES = {
    "torch.triu(torch.rand(n, n))": lambda x: not np.tril(x, -1).any(),
    "(lambda a: (a + a.T) / 2)(torch.rand(n, n))": lambda x: (x == x.T).all(),
    "torch.randn(n, n).softmax(-1)": lambda x: np.allclose(x.sum(1), 1) and x.min() > 0,
    "(lambda a: a / a.sum(1, keepdim=True))(torch.rand(n, n))": lambda x: np.allclose(x.sum(1), 1) and x.min() >= 0,
    "torch.randint(0, 2, (n, n)).float() * 2 - 1": lambda x: set(x.flat) <= {-1, 1},
    "torch.randint(3, 9, (n, n))": lambda x: x.min() >= 3 and x.max() < 9,
    "torch.rand(n, n) + 0.1": lambda x: x.min() >= 0.1,
}


def drawn(task, values):
    return task.solve(Trial(seed=1, values=values, instructions=1)).inputs[0].values().reshape(12, 12)


@pytest.mark.parametrize("draw", STRUCTURES)
def test_every_recipe_keeps_the_structure_of_an_input(opened, draw):
    with opened(reference("return x + 0", "n = 12", draw)) as structured:
        patterns = [
            pattern for pattern in Pattern.__args__ if pattern not in ("integers", "rescaled")
        ]  # which leave it
        recipes = [Values(pattern=pattern, scale=100, offset=-3) for pattern in patterns]
        inputs = [drawn(structured, values) for values in recipes]
    assert all(map(STRUCTURES[draw], inputs))
    assert len({x.tobytes() for x in inputs}) > 3


@pytest.mark.parametrize(
    "draw",
    [
        "torch.rand(n, n)",
        "torch.rand(n, n) * 2 - 1",
        "torch.empty(n, n).uniform_(0, 3)",
        "torch.triu(torch.rand(n, n))",
        "torch.tensor(__import__('numpy').random.rand(n, n))",
    ],
)
def test_an_unshaped_input_takes_any_sign_and_scale(opened, draw):
    with opened(reference("return x + 0", "n = 12", draw)) as free:
        assert drawn(free, Values(pattern="signed", scale=100)).min() < -50


def test_a_declared_domain_holds(opened):
    with opened(reference("return x + 0", "n = 12", "torch.rand(n, n)") + "DOMAINS = {0: (0, 7)}") as bounded:
        x = drawn(bounded, Values(pattern="signed", scale=100))
    assert (x.min(), x.max()) == (0, 7)
