import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d import ROI

from support import stress
from support.contract import Contract, Op
from support.data import ARRANGEMENTS, arranged, assert_same_bits, guarded, in_layout, noise
from support.targets import DTYPES

FLAGS = np.array(list(itertools.product([False, True], repeat=3)))
LAUNCHES = ["batch", "per_sample"]


def flipped(sample, flags, layout="NCDHW"):
    first = int(layout == "NCDHW")
    return np.flip(sample, tuple(first + np.flatnonzero(flags)))


def reference(x, flags, layout="NCDHW"):
    return np.stack([flipped(s, f, layout) for s, f in zip(x, flags, strict=True)])


def box(start, size, layout):
    spatial = tuple(slice(a, a + n) for a, n in zip(start, size, strict=True))
    return (slice(None), *spatial) if layout == "NCDHW" else spatial


def paste_boxes(out, x, flags, start, size, layout):
    for n, sample in enumerate(x):
        part = sample[box(start[n], size[n], layout)]
        out[n][box((0, 0, 0), size[n], layout)] = flipped(part, flags[n], layout)


class TestContract(Contract):
    OPS = (
        Op(
            "flip",
            lambda x, rows, **options: rpp3d.flip(x, FLAGS[5:][rows], **options),
            lambda sample, n: flipped(sample, FLAGS[5 + n]),
            lambda x, **options: rpp3d.flip(x, FLAGS, **options),
        ),
    )


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
def test_every_width_and_flag_between_guard_bytes(target, layout, dtype):
    size = np.dtype(dtype).itemsize
    for width in range(1, 41):
        shape = (8, 3, 2, 3, width) if layout == "NCDHW" else (8, 2, 3, width, 3)
        flags = np.roll(FLAGS, width, axis=0)  # so that each comes first and last at some width
        source, x = guarded(shape, dtype, skew=width // 3 * size % 16, seed=width)
        whole, out = guarded(shape, dtype, skew=width // 5 * size % 16)
        (x_buffer, x_view), (buffer, view) = target.window(source, x), target.window(whole, out)
        assert rpp3d.flip(x_view, flags, layout=layout, out=view) is view
        out[...] = reference(x, flags, layout)
        assert_same_bits(target.download(buffer), whole)
        assert_same_bits(target.download(x_buffer), source)
        # In allocations of the exact size, where a sanitizer sees any stray read.
        assert_same_bits(target.get(rpp3d.flip(target.put(x), flags, layout=layout)), out)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [19, 32])
def test_every_dtype_bit_for_bit(target, dtype, width):
    x = noise((8, 2, 5, 7, width), dtype)
    on_target = target.put(x)
    got = rpp3d.flip(on_target, FLAGS)
    assert type(got) is type(on_target)
    assert_same_bits(target.get(got), reference(x, FLAGS))


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [("u1", c) for c in (1, 2, 4, 5, 7, 15, 16, 17)]
    + [("f2", 5), ("f4", 2), ("f4", 4), ("f4", 5), ("f4", 8), ("f8", 67)],
)
def test_any_number_of_channels_last(target, dtype, channels):
    for width in (1, 7, 16):
        x = noise((8, 3, 2, width, channels), dtype)
        got = rpp3d.flip(target.put(x), FLAGS, layout="NDHWC")
        assert_same_bits(target.get(got), reference(x, FLAGS, "NDHWC"))


@pytest.mark.parametrize("shape", [(8, 2, 9, 33, 155), (8, 1, 40, 70, 3), (8, 1, 1, 2, 140_001)])
def test_samples_of_many_blocks(target, shape):
    x = noise(shape, "u1")
    assert_same_bits(target.get(rpp3d.flip(target.put(x), FLAGS)), reference(x, FLAGS))


@pytest.mark.parametrize(
    ("axes", "numbers"),
    [
        ("", ()),
        ((), ()),
        ("W", (4,)),
        ("wd", (2, 4)),
        (["D", "W"], (2, 4)),
        ("DHW", (2, 3, 4)),
        (3, (3,)),
        (-1, (4,)),
        ([2, -2], (2, 3)),
        (np.array([4, 3, 2]), (2, 3, 4)),
        ([True, False, True], (2, 4)),
        ([[0, 1, 0]] * 3, (3,)),
    ],
)
@pytest.mark.parametrize("launch", LAUNCHES)
def test_ways_to_name_axes(target, axes, numbers, launch):
    x = noise((3, 3, 3, 4, 5), "f4")
    got = rpp3d.flip(target.put(x), axes, launch=launch)
    assert_same_bits(target.get(got), np.flip(x, numbers))


def test_samples_and_bare_volumes(target, layout):
    sample, volume = noise((2, 3, 4, 5), "f4"), noise((3, 4, 5), "f4")
    depth = int(layout == "NCDHW")
    for x, axes, number in [(sample, "D", depth), (sample, 2, 2), (volume, "D", 0), (volume, 2, 2)]:
        got = rpp3d.flip(target.put(x), axes, layout=layout)
        assert_same_bits(target.get(got), np.flip(x, number))


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize("count", [8, 40])
def test_lists_of_different_sizes(target, layout, launch, count):
    shapes = [(2, n % 4, 2 + n % 3 * 20, 1 + 3 * n) for n in range(count)]
    x = [in_layout(noise(shape, "f4"), layout) for shape in shapes]
    flags = np.resize(FLAGS, (count, 3))
    expected = [flipped(s, f, layout) for s, f in zip(x, flags, strict=True)]
    got = rpp3d.flip(target.put(x), flags, layout=layout, launch=launch)
    assert_same_bits(target.get(got), expected)
    out = target.put([np.zeros_like(sample) for sample in x])
    assert rpp3d.flip(target.put(x), flags, layout=layout, launch=launch, out=out) is out
    assert_same_bits(target.get(out), expected)


def test_a_list_with_rois_gives_each_sample_its_own_size(target):
    x = [noise((2, 4, 5, 6), "f4"), noise((1, 7, 3, 9), "f4")]
    got = rpp3d.flip(target.put(x), "W", roi=ROI((1, 0, 2), [(3, 5, 4), (6, 2, 7)]))
    assert_same_bits(target.get(got), [x[0][:, 1:, :, :1:-1], x[1][:, 1:, :2, :1:-1]])


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_any_strides(target, arrangement, dtype):
    x = noise((8, 3, 4, 5, 19), dtype)
    got = rpp3d.flip(target.put(arranged(x, arrangement)), FLAGS)
    assert_same_bits(target.get(got), reference(x, FLAGS))
    out = target.put(arranged(np.zeros_like(x), arrangement))
    rpp3d.flip(target.put(x), FLAGS, out=out)
    assert_same_bits(target.get(out), reference(x, FLAGS))


@pytest.mark.parametrize("axis", range(5))
def test_broadcast_input(target, axis):
    shape = (8, 2, 3, 4, 19)
    x = np.broadcast_to(noise(shape, "f4").take([0], axis), shape)
    assert_same_bits(target.get(rpp3d.flip(target.put(x), FLAGS)), reference(x, FLAGS))


@pytest.mark.parametrize("skew", [1, 2])
def test_elements_off_their_alignment(target, skew):
    source, x = guarded((8, 2, 3, 4, 9), "f4", skew)
    whole, out = guarded(x.shape, "f4", 3)
    buffer, view = target.window(whole, out)
    rpp3d.flip(target.window(source, x)[1], FLAGS, out=view)
    out[...] = reference(x, FLAGS)
    assert_same_bits(target.download(buffer), whole)


def test_read_only_big_endian_input():
    x = noise((8, 2, 3, 4, 9), ">f4")
    x.flags.writeable = False
    assert_same_bits(rpp3d.flip(x, "HW"), np.flip(x, (3, 4)))


def test_channels_last_memory_is_kept(target):
    x = arranged(noise((8, 3, 4, 5, 6), "f4"), "channels-last")
    assert target.strides(rpp3d.flip(target.put(x), FLAGS)) == x.strides


@given(data=st.data())
def test_rois(target, data):
    """Takes in RPP's faults: a dropped origin, overrun rows, src's strides used for dst."""
    layout = data.draw(st.sampled_from(["NCDHW", "NDHWC"]))
    dtype = data.draw(st.sampled_from(["u1", "f4"]))
    launch = data.draw(st.sampled_from(LAUNCHES))
    extents = data.draw(st.tuples(st.integers(1, 5), st.integers(1, 9), st.integers(1, 70)))
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    x = in_layout(noise((8, 3, *extents), dtype), layout)
    start = rng.integers(0, extents, (8, 3))
    size = rng.integers(data.draw(st.integers(0, 1)), extents - start + 1)
    flags, options = rng.permutation(FLAGS), {"roi": ROI(start, size), "layout": layout}

    expected = in_layout(np.zeros((8, 3, *size.max(axis=0)), dtype), layout)
    paste_boxes(expected, x, flags, start, size, layout)
    got = rpp3d.flip(target.put(x), flags, launch=launch, **options)
    assert_same_bits(target.get(got), expected)

    roomy = in_layout(noise((8, 3, *(size.max(axis=0) + rng.integers(0, 3, 3))), dtype, 5), layout)
    out = target.put(roomy)
    rpp3d.flip(target.put(x), flags, launch=launch, out=out, **options)
    paste_boxes(roomy, x, flags, start, size, layout)
    assert_same_bits(target.get(out), roomy)


def test_both_of_rpps_roi_forms(target):
    x = noise((1, 2, 6, 7, 12), "f4")
    expected = np.flip(x[:, :, 1:5, 2:5, 3:12], (2, 3))
    for roi in ROI.from_xyzwhd([[3, 2, 1, 9, 3, 4]]), ROI.from_ltfrbb([3, 2, 1, 11, 4, 4]):
        assert_same_bits(target.get(rpp3d.flip(target.put(x), "DH", roi=roi)), expected)


def test_first_channels_last_sample_keeps_w_when_its_flag_is_off(target):
    x, flags = noise((2, 2, 3, 24, 3), "f4"), [[0, 1, 0], [0, 0, 1]]
    got = rpp3d.flip(target.put(x), flags, layout="NDHWC")
    assert_same_bits(target.get(got), np.stack([x[0, :, ::-1], x[1, :, :, ::-1]]))


@pytest.mark.parametrize("shape", [(0, 2, 3, 4, 5), (2, 0, 3, 4, 5), (2, 2, 3, 0, 5), (1, 1, 1)])
def test_nothing_to_flip(target, shape):
    x = noise(shape, "f4")
    assert_same_bits(target.get(rpp3d.flip(target.put(x), "DHW")), x)


def test_empty_batches_with_empty_parameters():
    none = np.zeros((0, 3), int)
    assert rpp3d.flip([], "W") == []
    assert rpp3d.flip(np.ones((0, 2, 3, 4, 5)), none, roi=ROI(none, none)).shape[:2] == (0, 2)


def test_out_may_overlap_the_input(target):
    x = noise((8, 2, 3, 4, 19), "f4")
    both = target.put(x)
    rpp3d.flip(both, FLAGS, out=both)
    assert_same_bits(target.get(both), reference(x, FLAGS))
    both, start, size = target.put(x), np.zeros((8, 3), int), 1 + np.arange(24).reshape(8, 3) // 9
    rpp3d.flip(both, FLAGS, roi=ROI(start, size), out=both)
    paste_boxes(expected := x.copy(), x, FLAGS, start, size, "NCDHW")
    assert_same_bits(target.get(both), expected)
    items = target.put(list(x))
    rpp3d.flip(items, FLAGS, out=items[::-1])
    assert_same_bits(target.get(items[::-1]), list(reference(x, FLAGS)))


@pytest.mark.parametrize(
    "shape", [(20, 2, 9, 40, 32), (256, 1, 2, 2, 19), (3000, 1, 2, 2, 3), (100_000, 1, 2, 2, 3)]
)
def test_large_batches(target, shape):
    x = noise(shape, "u1")
    choice = np.random.default_rng(0).integers(0, 8, len(x))
    expected = np.stack([np.flip(x, tuple(2 + np.flatnonzero(f))) for f in FLAGS])
    got = rpp3d.flip(target.put(x), FLAGS[choice])
    assert_same_bits(target.get(got), expected[choice, np.arange(len(x))])


def test_threads_on_streams_of_their_own(target):
    def work(seed):
        with target.side_stream():
            for count in (8, 64, 4000) * 2:
                x, flags = noise((count, 1, 2, 2, 19), "f4", seed), noise((count, 3), bool, seed)
                assert_same_bits(target.get(rpp3d.flip(target.put(x), flags)), reference(x, flags))

    with ThreadPoolExecutor(1 if stress.threads_take_turns() else 4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.large
@pytest.mark.parametrize("strides", [(2**32 + 64, 64, 16, 1), (64, 2**32 + 64, 16, 1)])
def test_offsets_beyond_32_bits(target, strides):
    x = noise((2, 2, 4, 16), "u1")[:, None]
    buffer = target.allocate(2**32 + 256)
    far = target.view(buffer, 0, x.shape, (strides[0], 0, *strides[1:]), x.dtype)
    rpp3d.flip(target.put(x), FLAGS[[7, 1]], out=far)
    assert_same_bits(target.get(far), reference(x, FLAGS[[7, 1]]))
    assert_same_bits(target.get(rpp3d.flip(far, "H")), reference(x, FLAGS[[5, 3]]))


@pytest.mark.large
@pytest.mark.parametrize("side", [1291, 1627])
def test_volumes_of_more_than_32_bits(target, side):
    if target.name in ("hip-standin", "torch-cpu"):
        pytest.skip("too slow on the stand-in, and NumPy covers the CPU")
    plane = noise((side, side), "u1")
    x = target.allocate(side**3).reshape(side, side, side)
    x[...] = target.put(plane)
    x[-1, -1, -1] = x[side // 2, 1, 2] = 7
    got = rpp3d.flip(x, "DHW")
    assert int(got[0, 0, 0]) == int(got[side // 2, -2, -3]) == 7
    for depth in (1, side // 3, side - 1):
        assert_same_bits(target.get(got[depth]), np.flip(plane))
