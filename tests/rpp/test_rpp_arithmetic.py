"""RPP's scalar calls, its noise and its logarithms."""

import numpy as np
import pytest
from scipy import stats

from rpp3d import Descriptor, rpp

from support.buffers import Buffer, boxes, volume_boxes, whole
from support.data import assert_same_bits, in_layout

ROI = [(2, 1, 0, 17, 3, 4), (0, 0, 1, 19, 5, 2), (1, 1, 1, 0, 2, 2)]
A, B = np.float32([80, -0.5, 2]), np.float32([5, 300, 1])


def normal(shape):
    return np.random.default_rng(0).normal(0, 100, shape).astype("f4")


@pytest.mark.parametrize(
    ("name", "values", "formula"),
    [
        ("fused_multiply_add_scalar", (A, B), lambda x, a, b: x * a + b),
        ("add_scalar", (A,), np.add),
        ("subtract_scalar", (A,), np.subtract),
        ("multiply_scalar", (A,), np.multiply),
    ],
)
def test_scalar_calls_do_not_clamp(target, layout, name, values, formula):
    x = in_layout(normal((3, 3, 4, 5, 19)), layout)
    dst = Buffer.room(target, x.shape, "f4", layout)
    getattr(rpp, name)(*Buffer(target, x, layout), *dst, *values, ROI, "XYZWHD")
    samples = zip(volume_boxes(x, ROI, layout), *values, strict=True)
    if len(values) == 1:  # one rounding, so one right answer
        dst.assert_holds([formula(*sample) for sample in samples])
    else:
        dst.assert_holds([formula(box.astype("f8"), *rest) for box, *rest in samples], 1e-4)


@pytest.mark.parametrize("offset", [32, 3])
def test_dst_may_be_src_at_any_offset(target, offset):
    x = normal((3, 2, 4, 5, 19))
    both = Buffer(target, x, "NCDHW", offset)
    rpp.add_scalar(*both, *both, 1, ROI, "XYZWHD")
    both.assert_holds([box + np.float32(1) for box in volume_boxes(x, ROI, "NCDHW")])
    both, at_origin = Buffer(target, x, "NCDHW", offset), [(0, 0, 0, *row[3:]) for row in ROI]
    rpp.add_scalar(*both, *both, 1, at_origin, "XYZWHD")
    both.assert_holds([box + np.float32(1) for box in volume_boxes(x, at_origin, "NCDHW")])


def add_noise(target, x, mean, std, seed=1, layout="NCDHW"):
    roi, x = (0, 0, 0, *x.shape[:1:-1]), in_layout(x, layout)
    desc, dst = Descriptor(x.shape, x.dtype, layout), target.put(np.zeros_like(x))
    rpp.gaussian_noise_voxel(target.put(x), desc, dst, desc, mean, std, seed, roi, "XYZWHD")
    return target.get(dst)


def test_noise_has_each_samples_distribution(target):
    x = normal((2, 2, 8, 24, 25))
    added = add_noise(target, x, [0, -40], [1, 7]) - x
    for sample, mean, std in zip(added, (0, -40), (1, 7), strict=True):
        assert stats.kstest((sample.ravel() - mean) / std, "norm").pvalue > 1e-3


def test_fault_8_each_slice_channel_and_sample_has_its_own_noise(target):
    slices = add_noise(target, np.zeros((2, 2, 4, 50, 50), "f4"), 0, 1).reshape(16, -1)
    assert np.abs(np.corrcoef(slices) - np.eye(16)).max() < 0.09  # 4.5 standard errors


def test_noise_depends_on_the_seed_and_not_on_the_layout(target):
    x = np.zeros((2, 3, 4, 5, 6), "f4")
    first = add_noise(target, x, 0, 1)
    assert_same_bits(add_noise(target, x, 0, 1, layout="NDHWC"), in_layout(first, "NDHWC"))
    assert (add_noise(target, x, 0, 1, seed=2**32 - 1) != first).all()


def test_noise_on_uint8_is_in_units_of_255_and_saturates(target):
    x = np.full((3, 1, 8, 24, 25), 100, "u1")
    y = add_noise(target, x, [0.2, 1, -1], [0.04, 0.01, 0])
    np.testing.assert_allclose((y[0].mean(), y[0].std()), (151, 10.2), atol=0.5)
    assert (y[1].min(), y[2].max()) == (255, 0)


def test_noise_stays_in_its_region(target):
    x = normal((3, 2, 4, 5, 19))
    dst = Buffer.room(target, x.shape, "f4", "NCDHW")
    rpp.gaussian_noise_voxel(*Buffer(target, x, "NCDHW"), *dst, 3, 0, 1, ROI, "XYZWHD")
    dst.assert_holds([box + 3 for box in volume_boxes(x, ROI, "NCDHW")], 1e-6)


def log(x):
    x = np.abs(x.astype("f8") + 128 * (x.dtype == "i1"))
    return np.log(np.where(x == 0, 2.0**-149, x))


@pytest.mark.parametrize("dims", [(19,), (5, 19), (4, 5, 19), (3, 4, 5, 19)])
def test_logarithms_of_one_to_four_axes(target, dims):
    x = normal((2, *dims))
    roi = [whole(x)[0], [1] * len(dims) + [n - 2 for n in dims]]
    for function, formula in ((rpp.log, log), (rpp.log1p, lambda v: np.log1p(np.abs(v)))):
        dst = Buffer.room(target, x.shape, "f4")
        function(*Buffer(target, x), *dst, roi)
        dst.assert_holds([formula(box) for box in boxes(x, roi)], 1e-6)


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.uint8([0, 1, 255]), "f4"),
        (np.int8([-128, -127, 0, 127]), "f4"),
        (np.float16([0, -2, 6e-8]), "f2"),
        (np.float32([0, -0.0, 1e-45, -1e-40, -np.inf, np.nan]), "f4"),
        (np.float64([0, -1e-44, 3]), "f8"),
    ],
)
def test_log_at_the_edges(target, x, dtype):
    dst = Buffer.room(target, (1, len(x)), dtype)
    rpp.log(*Buffer(target, x[None]), *dst, (0, len(x)))
    dst.assert_holds([log(x)], 1e-3 if dtype == "f2" else 1e-6)


def test_log1p_of_int16(target):
    x, dst = np.int16([[-32768, -1, 0, 32767]]), Buffer.room(target, (1, 4), "f4")
    rpp.log1p(*Buffer(target, x), *dst, (0, 4))
    dst.assert_holds(np.log1p(np.abs(x.astype("f8"))), 1e-6)
