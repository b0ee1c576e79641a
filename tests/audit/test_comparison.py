import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from validator.engine.compare import Tolerance, default_tolerance, difference
from validator.model.arrays import Array
from validator.model.names import plain_name


def array(values, dtype="float64"):
    data = np.array(values, dtype)
    return Array(dtype, data.shape, data.reshape(-1).view(np.uint8))


@settings(max_examples=200)
@given(st.lists(st.tuples(*[st.floats(width=32) | st.floats(1, 1.05)] * 2), min_size=1, max_size=8))
def test_it_agrees_with_numpy(pairs):
    got, wanted = zip(*pairs, strict=True)
    found = difference(array(got), array(wanted), Tolerance(0.01, 0.01))
    close = np.isclose(got, wanted, 0.01, 0.01, equal_nan=True)
    assert (found and (found.wrong, found.index)) == (None if close.all() else ((~close).sum(), close.argmin()))


def test_large_integers_are_compared_exactly():
    assert difference(array([2**62 + 1], "int64"), array([2**62], "int64"), Tolerance(0, 0)).wrong == 1


def test_the_default_tolerance_follows_the_narrowest_type():
    single, half = array([1], "float32"), array([1], "float16")
    assert [default_tolerance(single, [single]), default_tolerance(single, [half])] == [1e-4, 1e-2]
    assert default_tolerance(array([1], "int32"), [half]) == 0


@pytest.mark.parametrize(
    ("mangled", "name"),
    [("_Z4workPKfPfl", "work"), ("_ZN2ns5scaleIfEEvPT_", "scale"), ("plain", "plain"), ("_ZZ4workPfiE5tile2", "tile2")],
)
def test_names_are_shown_as_written(mangled, name):
    assert plain_name(mangled) == name
