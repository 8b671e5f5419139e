import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d import ROI, Descriptor

from support.data import ARRANGEMENTS, arranged, noise
from support.targets import raw_bytes


@given(st.lists(st.integers(1, 5), min_size=2, max_size=5), st.sampled_from(["u1", "f2", "f8"]))
def test_dense_strides_are_numpys(dims, dtype):
    array, descriptor = np.empty(dims, dtype), Descriptor(dims, dtype, offset_bytes=3)
    assert descriptor.strides == tuple(s // array.itemsize for s in array.strides)
    assert descriptor.required_bytes == array.nbytes + 3
    assert descriptor.dtype == array.dtype
    descriptor.check_fits(array.nbytes + 3)
    with pytest.raises(rpp3d.Error, match=f"needs a buffer of {array.nbytes + 3} bytes"):
        descriptor.check_fits(array.nbytes + 2)


def test_row_pitch_pads_w(layout):
    padded = np.empty([{"W": 16}.get(letter, 3) for letter in layout], "u1")
    view = padded[tuple(slice(3) for _ in layout)]
    descriptor = Descriptor(view.shape, "uint8", layout, row_pitch=16)
    assert descriptor.strides == view.strides
    assert descriptor.required_bytes == len(raw_bytes(view))


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_description_rebuilds_the_array(target, arrangement):
    x = arranged(noise((2, 3, 4, 5, 6), "i2"), arrangement)
    d = rpp3d.describe(target.put(x), "NCDHW")
    rebuilt = np.ndarray(d.dims, d.dtype, raw_bytes(x), d.offset_bytes, [2 * s for s in d.strides])
    np.testing.assert_array_equal(rebuilt, x)
    assert d.required_bytes == len(raw_bytes(x))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (((3,), "f4"), {}, "2 to 5 dims"),
        (((3, -1), "f4"), {}, r"dims\[1\] is -1"),
        (((3, 1.5), "f4"), {}, "must be an integer"),
        (((3, 3), "c8"), {}, "complex64"),
        (((3, 3), None), {}, "dtype is None"),
        (((3, 3), "f4", "NCDHW"), {}, "3 to 5 dims"),
        (((3, 3, 3), "f4", "NHWC"), {}, "layout"),
        (((3, 3), "f4", None, (1,)), {}, "one for each"),
        (((3, 3), "f4", None, (-3, 1), 20), {}, "at least 24"),
        (((3, 3), "f4", None, None, -4), {}, "offset_bytes is -4"),
        (((3, 3), "f4"), {"row_pitch": 2}, "at least 3"),
        (((3, 3), "f4", None, (3, 1)), {"row_pitch": 4}, "only one"),
        (((2**40, 2**40), "f4"), {}, r"2\*\*63"),
    ],
)
def test_bad_descriptors(arguments, options, message):
    with pytest.raises(rpp3d.Error, match=message):
        Descriptor(*arguments, **options)


def test_rpps_forms_are_ordered_w_h_d():
    roi = ROI.from_xyzwhd([[1, 2, 3, 4, 5, 6]])
    assert (roi.start.tolist(), roi.size.tolist()) == ([[3, 2, 1]], [[6, 5, 4]])
    assert ROI.from_ltfrbb([[1, 2, 3, 4, 6, 8]]) == roi


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ROI((-1, 0, 0), 1), "inside its volume"),
        (lambda: ROI(0, (1, -1, 1)), "size holds -1"),
        (lambda: ROI(0, (1.5, 1, 1)), "integers"),
        (lambda: ROI((0, 0), 1), r"shape \(2,\)"),
        (lambda: ROI([(0, 0, 0)] * 2, [(1, 1, 1)] * 3), r"\(2, 3\)"),
        (lambda: ROI((2**70, 0, 0), 1), "must be from"),
        (lambda: ROI.from_xyzwhd([0, 0, 0, 1, 1]), r"\(N, 6\)"),
        (lambda: ROI.from_ltfrbb([5, 0, 0, 1, 1, 1]), "size holds -3"),
    ],
)
def test_bad_rois(make, message):
    with pytest.raises(rpp3d.Error, match=message):
        make()


def test_values_keep_their_own_copy_and_pickle():
    start = np.array([1, 2, 3])
    roi, descriptor = ROI(start, 2), Descriptor((2, 3, 4), "bfloat16", "NDHWC")
    start[0] = 9
    assert pickle.loads(pickle.dumps((roi, descriptor))) == (ROI((1, 2, 3), 2), descriptor)


@pytest.mark.parametrize(("dims", "dtype"), [(np.array(5), "f4"), ((2, 2), "f4,(")])
def test_what_numpy_stumbles_over_gets_an_error_of_ours(dims, dtype):
    with pytest.raises(rpp3d.Error, match=r"dims must be a sequence|dtype is f4"):
        Descriptor(dims, dtype)
