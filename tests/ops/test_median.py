import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import rpp3d

from support.data import assert_same_bits

sides = st.tuples(*[st.integers(1, 5)] * 3)


def reference(x, size, border="symmetric", fill=0):
    """Sorts each box of the padded volume, which holds for any dtype and any size of volume."""
    widths = [(n // 2, (n - 1) // 2) for n in size]
    padded = np.pad(
        x, widths, border, **({"constant_values": fill} if border == "constant" else {})
    )
    boxes = np.lib.stride_tricks.sliding_window_view(padded, size).reshape(*x.shape, -1)
    return np.sort(boxes)[..., boxes.shape[-1] // 2]


@given(
    st.tuples(st.integers(1, 10), st.integers(1, 19), st.integers(1, 40)),
    sides | st.just((3, 3, 3)),
    st.sampled_from(["symmetric", "reflect", "edge", "wrap", "constant"]),
    st.sampled_from([2, 10**6]),
)
def test_any_size_and_border(target, shape, size, border, levels):
    x = np.random.default_rng(shape).integers(-levels, levels, shape).astype("f4") / 7
    got = rpp3d.median_filter(target.put(x), size, border=border, fill=0.5)
    assert_same_bits(target.get(got), reference(x, size, border, 0.5))


@pytest.mark.parametrize(("size", "dtype"), [(7, "f4"), (15, "f4"), ((15, 2, 9), "f8")])
def test_large_boxes_match_scipy(target, size, dtype):
    x = np.random.default_rng(0).normal(size=(9, 10, 18)).astype(dtype)
    got = target.get(rpp3d.median_filter(target.put(x), size))
    assert_same_bits(got, scipy.ndimage.median_filter(x, size))


@pytest.mark.parametrize(
    ("dtype", "top"), [("bool", 1), ("u1", 255), ("i4", 2**31 - 1), ("i8", 2**52)]
)
def test_integers_stay_exact(target, dtype, top):
    x = (top - np.random.default_rng(0).integers(0, min(top + 1, 50), (4, 5, 9))).astype(dtype)
    assert_same_bits(target.get(rpp3d.median_filter(target.put(x))), reference(x, (3, 3, 3)))


@pytest.mark.parametrize("size", [(3, 3, 3), (1, 2, 2)])
def test_infinities_and_nan_are_sorted_to_the_ends(target, size):
    values = np.array([-np.inf, -3e38, -1, 1e-45, 3e38, np.inf, np.nan], "f4")
    x = np.random.default_rng(0).choice(values, (5, 6, 7))
    np.testing.assert_array_equal(
        target.get(rpp3d.median_filter(target.put(x), size)), reference(x, size)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size is 0 along D; it must be from 1 to 15"),
        ({"size": (3, 16, 3)}, "size is 16 along H"),
        ({"size": 2.5}, "size"),
        ({"border": "mirror"}, "border is 'mirror'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(rpp3d.Error, match=message):
        rpp3d.median_filter(np.zeros((3, 3, 3)), **options)
