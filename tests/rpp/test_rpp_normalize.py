"""RPP's normalize against float64 formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpp3d import Descriptor, describe, rpp
from rpp3d.kernels.reduce import groups

from support.buffers import Buffer, boxes, whole
from support.data import ARRANGEMENTS, arranged, assert_same_bits
from support.targets import raw_bytes


def normal(shape, dtype="f4", mean=30, std=10):
    return np.random.default_rng(0).normal(mean, std, shape).astype(dtype)


def reference(x, mask, mean=None, std=None, scale=1, shift=0):
    x, axes = x.astype("f8"), tuple(a for a in range(x.ndim) if mask >> a & 1)
    if not x.size:
        return x
    kept = [1 if a in axes else n for a, n in enumerate(x.shape)]
    mean = x.mean(axes, keepdims=True) if mean is None else mean[: np.prod(kept)].reshape(kept)
    if std is None:
        std = np.sqrt(((x - mean) ** 2).mean(axes, keepdims=True))
        std[std == 0] = np.inf
    else:
        std = np.where(std == 0, 1, std)[: np.prod(kept)].reshape(kept)
    return (x - mean) * scale / std + shift


def check(target, x, mask, roi=None, layout=None, dtype="f4", tolerance=1e-6, gap=3, offset=32):
    roi = whole(x) if roi is None else roi
    src = Buffer(target, x, layout, offset, gap)
    dst = Buffer.room(target, x.shape, dtype, layout, offset, gap)
    assert rpp.normalize(*src, *dst, mask, None, None, 3, 2, 0.5, roi) is dst.array
    dst.assert_holds([reference(box, mask, None, None, 2, 0.5) for box in boxes(x, roi)], tolerance)
    src.assert_unchanged()
    return dst.read()


@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_every_mask_with_each_samples_own_roi(target, axes):
    dims = np.array((3, 4, 5, 19)[-axes:])
    roi = [[*dims * 0 + 1, *dims - 1], [*dims * 0, *dims], [*dims * 0, *dims[:-1], 0]]
    for mask in range(1 << axes):
        check(target, normal((3, *dims)), mask, roi)
        check(target, normal((2, *dims)), mask, gap=0)


@pytest.mark.parametrize(
    ("dims", "mask"),
    [
        ((70, 1000), 3),  # one group in many parts
        ((30000, 3), 1),  # a few, interleaved
        ((1100, 300), 1),  # many, side by side
        ((20000, 2), 2),  # tiny ones
        ((600, 40, 3), 5),  # short runs
    ],
)
def test_large_and_small_groups_far_from_zero(target, dims, mask):
    x = normal((2, *dims), mean=1e6, std=1)
    roi = [whole(x)[0], [1] * len(dims) + [min(n - 1, 5) for n in dims]]
    assert_same_bits(check(target, x, mask, roi, gap=0), check(target, x, mask, roi, gap=0))


def test_the_mask_counts_axes_as_the_descriptor_lists_them(target):
    check(target, normal((2, 3, 4, 5, 3)), 0b0111, layout="NDHWC")


def test_more_samples_than_fit_in_the_arguments(target):
    check(target, normal((40, 3, 5)), 2)


def test_indices_of_64_bits(target, monkeypatch):
    monkeypatch.setattr(groups, "_NARROW_BYTES", 0)
    check(target, normal((1, 3, 2, 4, 5001)), 0b1101)


def test_offsets_that_split_an_element(target):
    check(target, normal((2, 5, 9)), 1, [(1, 1, 2, 3), (0, 0, 5, 9)], offset=3)


@pytest.mark.parametrize(
    ("src", "dst", "tolerance"), [("u1", "f4", 1e-6), ("f2", "f2", 1e-3), ("f8", "f8", 1e-12)]
)
def test_dtypes(target, src, dst, tolerance):
    check(target, normal((2, 6, 40), src, 100), 2, dtype=dst, tolerance=tolerance)


def test_integer_results_round_and_saturate(target):
    src, dst = Buffer(target, np.int8([[-100, 1, 3, 100]])), Buffer.room(target, (1, 4), "i1")
    rpp.normalize(*src, *dst, 1, 0, 2, 0, 3, 0, (0, 4))
    dst.assert_holds(np.int8([[-128, 2, 4, 127]]))


@pytest.mark.parametrize("compute", [0, 1, 2])
@pytest.mark.parametrize(("dims", "mask"), [((3, 4, 5), 2), ((3, 40000), 2)])
def test_given_statistics_are_shared_and_never_changed(target, compute, dims, mask):
    x = normal((2, *dims))
    roi = [whole(x)[0], [1] * len(dims) + [n - 1 for n in dims]]
    count = x[0].size // dims[1]
    mean, std = np.arange(count, dtype="f4") + 20, np.arange(count, dtype="f4")
    dst = Buffer.room(target, x.shape, "f4")
    rpp.normalize(*Buffer(target, x), *dst, mask, mean, std, compute, 3, -1, roi)
    used = (None if compute & 1 else mean, None if compute & 2 else std)
    dst.assert_holds([reference(box, mask, *used, 3, -1) for box in boxes(x, roi)], 1e-6)
    assert std.tolist() == (mean - 20).tolist() == list(range(count))


@pytest.mark.parametrize("compute", [0, 1, 2])
@pytest.mark.parametrize(("dims", "mask"), [((3, 4, 5), 2), ((3, 40000), 2), ((3, 4), 3)])
def test_each_sample_may_have_its_own_statistics(target, compute, dims, mask):
    x = normal((2, *dims))
    roi = [[1] * len(dims) + [n - 1 for n in dims], whole(x)[0]]
    count = np.prod([n for axis, n in enumerate(dims) if not mask >> axis & 1], dtype=int)
    mean, std = normal((2, 2, count))
    for means, stds in ((mean, std.ravel()), (mean[0], std), (mean.ravel(), 3)):
        dst = Buffer.room(target, x.shape, "f4")
        rpp.normalize(*Buffer(target, x), *dst, mask, means, stds, compute, 3, -1, roi)
        used = [
            [None] * 2 if compute & bit else np.resize(values, (2, count))
            for bit, values in ((1, means), (2, stds))
        ]
        expected = zip(boxes(x, roi), *used, strict=True)
        dst.assert_holds([reference(box, mask, m, s, 3, -1) for box, m, s in expected], 1e-6)


def test_a_constant_group_gives_shift_and_nan_stays_in_its_group(target):
    x = np.float32([[[0.1] * 3, [1, np.nan, 3], [1, np.inf, 3], [-1, -1, 2]]])
    desc, dst = Descriptor(x.shape, "f4"), target.put(np.zeros_like(x))
    rpp.normalize(target.put(x), desc, dst, desc, 2, None, None, 3, 2**0.5, 5, whole(x))
    expected = [[5] * 3, [np.nan] * 3, [np.nan] * 3, [4, 4, 7]]
    np.testing.assert_array_equal(target.get(dst)[0], expected)


def test_dst_may_be_src(target):
    x, roi = normal((2, 6, 9)), [(1, 2, 3, 4), (0, 1, 6, 8)]
    both = Buffer(target, x)
    rpp.normalize(*both, *both, 1, None, None, 3, 1, 0, roi)
    both.assert_holds([reference(box, 1) for box in boxes(x, roi)], 1e-6)


@settings(max_examples=30)
@given(
    st.tuples(*[st.sampled_from([1, 2, 3, 17])] * 4),
    st.integers(0, 15),
    st.sampled_from(list(ARRANGEMENTS)),
    st.sampled_from([32, 64, 128, 256]),
)
def test_any_strides_and_block_size(target, dims, mask, arrangement, threads):
    x = arranged(normal((2, *dims)), arrangement)
    src, dst = target.upload(raw_bytes(x)), Buffer.room(target, x.shape, "f4")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "block_threads", lambda *_: threads)
        groups._plan.cache_clear()
        rpp.normalize(src, describe(x, None), *dst, mask, None, None, 3, 1, 0, whole(x))
    dst.assert_holds([reference(sample, mask) for sample in x], 1e-6)
