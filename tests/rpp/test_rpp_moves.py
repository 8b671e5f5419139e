"""RPP's flip_voxel, slice, transpose and concat, and the faults that RPP's flip has had."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpp3d import Descriptor, rpp

from support.buffers import Buffer, boxes, volume_boxes, whole
from support.data import assert_same_bits, in_layout, noise

FLAGS = np.array(list(itertools.product((0, 1), repeat=3)), np.uint32)  # W, H, D


def flipped(x, flags, roi, layout):
    w = 3 if layout == "NCDHW" else 2
    pairs = zip(volume_boxes(x, roi, layout), flags, strict=True)
    return [np.flip(box, tuple(w - np.flatnonzero(row))) for box, row in pairs]


def check_flip(target, shape, flags, roi=None, layout="NCDHW", dtype="f4", room=None, gap=0):
    x = in_layout(noise(shape, dtype), layout)
    roi = [(0, 0, 0, *shape[:1:-1])] * len(x) if roi is None else roi
    src = Buffer(target, x, layout, offset=0, gap=gap)
    dst = Buffer.room(target, room or x.shape, dtype, layout, gap=gap)
    assert rpp.flip_voxel(*src, *dst, *np.transpose(flags), roi, "XYZWHD") is dst.array
    dst.assert_holds(flipped(x, flags, roi, layout))
    src.assert_unchanged()


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_flip_with_each_samples_own_flags_and_roi(target, layout, dtype):
    roi = [(n % 3, n % 2, n // 4, 17 - n, 4 - n % 3, 3) for n in range(8)]
    check_flip(target, (8, 3, 4, 5, 19), FLAGS, roi, layout, dtype, gap=2)


def test_fault_1_the_origin_is_kept_on_a_mirrored_h_or_d(target):
    check_flip(target, (2, 1, 6, 7, 8), [(0, 1, 0), (0, 0, 1)], [(0, 3, 2, 8, 3, 3)] * 2)


def test_fault_2_the_first_ndhwc_sample_is_not_mirrored_unasked(target):
    check_flip(target, (2, 3, 2, 2, 16), [(0, 0, 0), (1, 0, 0)], layout="NDHWC")


@pytest.mark.parametrize("width", [1, 3, 7, 9, 15])
def test_fault_3_any_width_stays_within_its_rows(target, width):
    check_flip(target, (2, 1, 2, 3, width), [(1, 0, 0), (1, 1, 1)])


def test_fault_4_ltfrbb_holds_inclusive_corners(target):
    x, flags = noise((2, 1, 5, 6, 9), "f4"), np.ones((2, 3), int)
    src, dst = Buffer(target, x, "NCDHW"), Buffer.room(target, x.shape, "f4", "NCDHW")
    rpp.flip_voxel(*src, *dst, *flags.T, [(2, 1, 3, 8, 4, 4), (1, 1, 1, 1, 1, 1)], "LTFRBB")
    dst.assert_holds(flipped(x, flags, [(2, 1, 3, 7, 4, 2), (1, 1, 1, 1, 1, 1)], "NCDHW"))


@pytest.mark.parametrize("channels", [1, 2, 4, 5])
def test_fault_5_ndhwc_takes_any_channels(target, channels):
    check_flip(target, (2, channels, 2, 3, 9), [(1, 0, 1), (1, 1, 0)], layout="NDHWC")


@pytest.mark.large
def test_fault_6_offsets_pass_32_bits(target):
    x, far = noise((2, 2, 1, 2, 8), "u1"), 2**32 + 64
    buffer, strides = target.allocate(far + 64), (32, far, 16, 8, 1)  # touched at its ends only
    desc, dense = Descriptor(x.shape, "u1", "NCDHW", strides), Descriptor(x.shape, "u1", "NCDHW")
    roi, back = (0, 0, 0, 8, 2, 1), target.put(np.zeros_like(x))
    rpp.flip_voxel(target.put(x), dense, buffer, desc, 1, 0, 0, roi, "XYZWHD")
    last = target.get(target.view(buffer, far + 32, (2, 8), (8, 1), x.dtype))
    assert_same_bits(last, x[1, 1, 0, :, ::-1])
    rpp.flip_voxel(buffer, desc, back, dense, 0, 1, 0, roi, "XYZWHD")
    assert_same_bits(target.get(back), x[..., ::-1, ::-1])


def test_fault_7_dst_channels_step_by_their_own_stride(target):
    check_flip(target, (2, 3, 2, 3, 8), [(1, 0, 0), (0, 1, 1)], room=(2, 3, 4, 5, 16))


def test_buffers_have_any_shape_and_rows_are_padded_as_rpps_callers_do(target):
    x = noise((2, 1, 3, 4, 16), "f4")
    desc, roi = Descriptor(x.shape, "f4", "NCDHW"), np.tile(np.int32([0, 0, 0, 11, 4, 3]), 2)
    dst = target.put(np.zeros((6, 64), "f4"))
    rpp.flip_voxel(target.put(x.ravel()), desc, dst, desc, [1, 1], [0, 0], [0, 0], roi, "XYZWHD")
    expected = np.zeros_like(x)
    expected[..., :11] = x[..., 10::-1]
    assert_same_bits(target.get(dst).reshape(x.shape), expected)


def test_dst_may_be_src_with_boxes_of_different_sizes(target):
    x, roi = noise((2, 2, 4, 5, 9), "f4"), [(1, 1, 1, 2, 2, 2), (0, 0, 0, 9, 5, 4)]
    both = Buffer(target, x, "NCDHW")
    rpp.flip_voxel(*both, *both, 1, 1, 1, roi, "XYZWHD")
    both.assert_holds(flipped(x, np.ones((2, 3)), roi, "NCDHW"))


@st.composite
def tensors(draw):
    """Two samples of one to four axes, and a ROI in each."""
    dims = draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    roi = []
    for _ in range(2):
        begin = [draw(st.integers(0, n - 1)) for n in dims]
        roi.append(
            begin
            + [n - b - draw(st.integers(0, n - b)) // 2 for n, b in zip(dims, begin, strict=True)]
        )
    layout = draw(st.sampled_from([None, "NDHWC"])) if len(dims) == 4 else None
    return noise((2, *dims), "f4"), np.array(roi, np.uint32), layout


@settings(max_examples=25)
@given(tensors(), st.booleans(), st.data())
def test_slice(target, tensor, padded, data):
    x, roi, layout = tensor
    axes = x.ndim - 1

    def table(low, high):
        values = st.lists(st.integers(low, high), min_size=2 * axes, max_size=2 * axes)
        return np.reshape(data.draw(values), (2, axes))

    anchor, shape = table(-2 * padded, 3), 5 - table(0, 5)
    src, dst = Buffer(target, x, layout), Buffer.room(target, (2, *[5] * axes), "f4", layout)
    rpp.slice(*src, *dst, anchor, shape, np.float32([7]), padded, roi)
    expected = []
    for sample, first, size, row in zip(x, anchor, shape, roi, strict=True):
        sample = sample[tuple(map(slice, row[:axes] + row[axes:]))]
        if padded:
            sample, first = np.pad(sample, (2, 8), constant_values=7), first + 2
        expected.append(sample[tuple(map(slice, first, first + size))])
    dst.assert_holds(expected)


@pytest.mark.parametrize(("padded", "expected"), [(True, [3, 4, 9, 9]), (False, [3, 4])])
def test_slice_stops_at_the_end_of_the_roi(target, padded, expected):
    src, dst = Buffer(target, np.arange(8, dtype="u1")[None]), Buffer.room(target, (1, 6), "u1")
    rpp.slice(*src, *dst, [3], [4], 9, padded, [1, 4])
    dst.assert_holds([np.uint8(expected)])


@settings(max_examples=25)
@given(tensors(), st.data())
def test_transpose(target, tensor, data):
    x, roi, layout = tensor
    perm = data.draw(st.permutations(range(x.ndim - 1)))
    src = Buffer(target, x, layout)
    dst = Buffer.room(target, (2, *[x.shape[1 + axis] for axis in perm]), "f4")
    rpp.transpose(*src, *dst, perm, roi)
    dst.assert_holds([box.transpose(perm) for box in boxes(x, roi)])


def test_transpose_changes_the_layout(target):
    x = noise((2, 4, 9, 40, 3), "f2")
    expected = np.moveaxis(x, -1, 1)
    dst = Buffer.room(target, expected.shape, "f2", "NCDHW", gap=0)
    rpp.transpose(*Buffer(target, x, "NDHWC", gap=0), *dst, (3, 0, 1, 2), whole(x))
    dst.assert_holds(expected)


@settings(max_examples=25)
@given(tensors(), st.data())
def test_concat(target, tensor, data):
    x, roi1, layout = tensor
    axes = x.ndim - 1
    axis, y = data.draw(st.integers(0, axes - 1)), noise((2, *[7] * axes), "f4", seed=3)
    roi2 = roi1.copy()
    roi2[:, :axes], roi2[:, axes + axis] = 1, (data.draw(st.integers(0, 6)), 2)
    a, b = Buffer(target, x, layout), Buffer(target, y, layout, offset=4)
    dst = Buffer.room(target, (2, *[12 if a == axis else 6 for a in range(axes)]), "f4", layout)
    rpp.concat(a.array, b.array, a.desc, b.desc, *dst, axis, roi1, roi2)
    pairs = zip(boxes(x, roi1), boxes(y, roi2), strict=True)
    dst.assert_holds([np.concatenate(pair, axis) for pair in pairs])


def test_concat_may_write_over_its_second_source(target):
    x, y = noise((2, 3), "f4"), noise((2, 8), "f4", seed=3)
    a, b = Buffer(target, x), Buffer(target, y)
    rpp.concat(a.array, b.array, a.desc, b.desc, *b, 0, (0, 3), (0, 5))
    b.assert_holds(np.concatenate([x, y[:, :5]], 1))
