import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rpp3d
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.kernels.reduce.percentile import CPU_BLOCK_VOXELS, GPU_BLOCK_VOXELS

from support.data import ARRANGEMENTS, arranged, in_layout, noise
from support.targets import DTYPES

Q = [0, 0.5, 50, 99.5, 100]


def reference(x, q):
    """Of each channel of a sample or a batch, with q last."""
    found = np.percentile(x.astype(float), q, axis=(-3, -2, -1))
    return np.moveaxis(found, 0, -1) if np.ndim(q) else found


def check(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected.astype(got.dtype), 4 * np.finfo(got.dtype).eps)


def normal(*shape):
    return np.random.default_rng(shape).normal(3, 100, shape).astype("f4")


def several_blocks(target):
    """A size whose last block is not full."""
    return (GPU_BLOCK_VOXELS if target.gpu else CPU_BLOCK_VOXELS) // 1000 + 9, 25, 41


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(">f4")], ids=str)
def test_every_dtype_over_its_whole_range(target, dtype):
    x = noise((1, 1, *several_blocks(target)), dtype)
    with np.errstate(invalid="ignore"):
        x[~(abs(x.astype(float)) < 1e300)] = 0
    got = target.get(rpp3d.percentile(target.put(x), [1, 62.3]))
    is_narrow = dtype.itemsize <= 2 or dtype.name == "float32"
    assert got.dtype == ("f4" if is_narrow else "f8")
    check(got, reference(x, [1, 62.3]))


def test_both_layouts_and_any_number_of_percentiles(target, layout):
    x = normal(2, 3, 5, 6, 7)
    given = target.put(in_layout(x, layout))
    for q in (25, [25], Q, []):
        got = rpp3d.percentile(given, q, layout=layout)
        assert type(got) is type(given)
        check(target.get(got), reference(x, q))


def test_a_sample_a_bare_volume_and_volumes(target):
    x = normal(2, 5, 6, 7)
    volume = rpp3d.Volume(target.put(x))
    check(target.get(rpp3d.percentile(target.put(x), Q)), reference(x, Q))
    check(target.get(rpp3d.percentile(target.put(x[0]), Q)), reference(x[0], Q))
    check(target.get(rpp3d.percentile(target.put(x[0]), 30)), reference(x[0], 30))
    check(target.get(rpp3d.percentile(volume, 30)), reference(x, 30))
    check(target.get(rpp3d.percentile([volume] * 3, 30)), reference(np.stack([x] * 3), 30))


def test_a_list_with_large_small_and_empty_samples(target):
    large = several_blocks(target)
    x = [normal(2, 1, 1, 1), normal(2, *large), normal(2, 3, 4, 5), normal(2, *large[::-1])]
    got = target.get(rpp3d.percentile(target.put([*x, normal(2, 0, 4, 5)]), [2, 98]))
    check(got[:-1], np.stack([reference(sample, [2, 98]) for sample in x]))
    assert np.isnan(got[-1]).all()


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_views(target, name):
    if "reversed" in name and not target.any_strides:
        pytest.skip("PyTorch cannot hold such a view")
    x = normal(1, 2, *several_blocks(target))
    check(target.get(rpp3d.percentile(target.put(arranged(x, name)), 40)), reference(x, 40))


def test_misaligned_memory(target):
    x, whole = normal(1, 2, 3, 4, 5), np.zeros(500, np.uint8)
    part = whole[1:481].view("f4").reshape(x.shape)
    part[...] = x
    check(target.get(rpp3d.percentile(target.window(whole, part)[1], 40)), reference(x, 40))


@pytest.mark.parametrize("is_large", [False, True])
def test_air_zeros_nan_and_infinity(target, is_large):
    x = normal(1, 5, *(several_blocks(target) if is_large else (12, 6, 7)))
    air, with_nan, zeros, _, infinite = x[0]
    air[2:], with_nan[-1, -1, -1], zeros[...] = -1024, np.nan, 0
    x[0, 3, 1:] = 0
    infinite[0, 0, :2] = np.inf, -np.inf
    got = target.get(rpp3d.percentile(target.put(x), [0, 50, 97, 100]))
    check(got[:, :4], reference(x[:, :4], [0, 50, 97, 100]))
    check(got[0, 4], np.array([-np.inf, *reference(infinite, [50, 97]), np.inf]))
    got = target.get(rpp3d.percentile(target.put(x), 30, nonzero=True))
    assert np.isnan(got[0, 1:3]).all()
    check(got[0, 3], reference(x[0, 3, :1], 30))


def test_more_planes_than_the_arguments_hold(target):
    x = normal(20, 3, 2, 3, 4)
    check(target.get(rpp3d.percentile(target.put(x), [10, 90])), reference(x, [10, 90]))


@given(
    arrays.arrays(
        "f4",
        arrays.array_shapes(min_dims=3, max_dims=3),
        elements=st.floats(-(2.0**100), 2.0**100, width=32),
    ),
    st.lists(st.floats(0, 100), min_size=1, max_size=3),
)
def test_any_values_and_percentiles(target, x, q):
    got, expected = target.get(rpp3d.percentile(target.put(x), q)), reference(x, q)
    np.testing.assert_allclose(got, expected.astype("f4"), 3e-7, 1e-15 * abs(x).max() + 2e-45)


def test_an_empty_batch():
    assert rpp3d.percentile(normal(0, 2, 3, 4, 5), Q).shape == (0, 2, 5)
    assert rpp3d.percentile([], Q) == []


def test_bad_arguments():
    x = normal(2, 3, 4, 5)
    for q in (-1, [50, 100.5], np.nan, [[1, 2]], np.zeros(1025)):
        with pytest.raises(ArgumentError, match=r"^q "):
            rpp3d.percentile(x, q)
    with pytest.raises(ArgumentTypeError, match="q must be"):
        rpp3d.percentile(x, True)
    with pytest.raises(ArgumentError, match="from 1 to 2 channels"):
        rpp3d.percentile([x, x[:1]], 50)
    with pytest.raises(ArgumentError, match="no other layout"):
        rpp3d.percentile(rpp3d.Volume(x), 50, layout="NDHWC")
