import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d

from support.contract import Contract, Op
from support.data import assert_same_bits, noise


class TestContract(Contract):
    OPS = tuple(
        Op(
            f"concat-{axis}",
            lambda x, rows, axis=axis, **k: rpp3d.concat([x, x], axis, **k),
            lambda s, n, axis=axis: np.concatenate([s, s], "CDHW".index(axis)),
            lambda x, **k: rpp3d.concat([x, None], "C", **k),
        )
        for axis in "CW"
    )


@given(data=st.data())
def test_any_axis_is_numpys_concatenate(target, data):
    shape = [2, 2, 3, 4, 8][data.draw(st.integers(0, 2)) :]
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    parts = []
    for seed, length in enumerate(data.draw(st.lists(st.integers(0, 5), min_size=1, max_size=3))):
        shape[axis] = length
        parts.append(noise(tuple(shape), "f4", seed))
    got = rpp3d.concat([target.put(part) for part in parts], axis)
    assert_same_bits(target.get(got), np.concatenate(parts, axis))


def test_the_inputs_may_change_places_in_out():
    x = noise((4, 1, 2, 3, 4), "f4")
    expected = np.roll(x, 1, 0)
    assert_same_bits(rpp3d.concat([x[3:], x[:3]], "N", out=x), expected)


X = np.zeros((2, 1, 3, 4, 5), "f4")


@pytest.mark.parametrize(
    ("arrays", "axis", "message"),
    [
        (X, 0, "pass a list of arrays"),
        ([], 0, "at least one array"),
        ([X, X[..., :4]], "C", r"arrays\[1\] has shape \(2, 1, 3, 4, 4\).*only C may differ"),
        ([X, X[:1]], "C", "only C may differ"),
        ([X, X.astype("f8")], 0, "float64.*float32"),
        ([X, X[0]], 1, "4-D.*5-D"),
        ([list(X), list(X[:1])], 0, "a list of 1 .*a list of 2"),
        ([list(X), []], 0, "an empty list"),
        ([X, X], -6, "axis -6 is out of range"),
    ],
)
def test_errors(arrays, axis, message):
    with pytest.raises(rpp3d.Error, match=message):
        rpp3d.concat(arrays, axis)
