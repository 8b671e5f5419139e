import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d.arrays.meta import MetaAllocator

from support.contract import Contract, Op
from support.data import assert_same_bits, guarded, in_layout, noise
from support.targets import DTYPES

BORDERS = ("constant", "edge", "reflect", "symmetric", "wrap")
INSIDE = np.array([(0, 1, 3), (2, 0, 0), (1, 2, 7)])
OUTSIDE = np.array([(-2, 1, -3), (3, 4, 15), (0, -9, 2)])


def padded(sample, before, after, border="constant", fill=0):
    """numpy.pad, on each axis's indices, so that it keeps every bit."""
    widths = np.broadcast_to(np.array(np.broadcast_arrays(before, after)).T, (3, 2))
    if border == "constant":
        return np.pad(sample, [(0, 0), *widths], constant_values=np.array(fill, sample.dtype))
    for axis, width in enumerate(widths, 1):
        sample = sample.take(np.pad(np.arange(sample.shape[axis]), width, border), axis)
    return sample


def cropped(sample, start, size, border="constant", fill=0):
    start = np.broadcast_to(start, 3)
    before, after = np.maximum(-start, 0), np.maximum(start + size - sample.shape[1:], 0)
    whole = padded(sample, before, after, border, fill)
    return whole[:, *map(slice, start + before, start + before + size)]


def centred(sample, size):
    extra = np.subtract(size, sample.shape[1:])
    return padded(sample, extra // 2, extra - extra // 2, "edge")


class TestContract(Contract):
    OPS = (
        Op(
            "crop",
            lambda x, rows, **k: rpp3d.crop(x, INSIDE[rows], (3, 4, 9), **k),
            lambda s, n: cropped(s, INSIDE[n], (3, 4, 9)),
            lambda x, **k: rpp3d.crop(x, 0.5, (3, 4, 9), **k),
        ),
        Op(
            "crop-outside",
            lambda x, rows, **k: rpp3d.crop(x, OUTSIDE[rows], (4, 5, 11), fill=7, **k),
            lambda s, n: cropped(s, OUTSIDE[n], (4, 5, 11), fill=7),
            lambda x, **k: rpp3d.crop(x, 0, (4, 5, 11), fill="7", **k),
        ),
        Op(
            "pad",
            lambda x, rows, **k: rpp3d.pad(x, (1, 0, 3), (2, 7, 2), border="reflect", **k),
            lambda s, n: padded(s, (1, 0, 3), (2, 7, 2), "reflect"),
            lambda x, **k: rpp3d.pad(x, (1, 0, 3), (2, 7, 2), border="mirror", **k),
        ),
        Op(
            "pad_to",
            lambda x, rows, **k: rpp3d.pad_to(x, (8, 9, 34), border="edge", **k),
            lambda s, n: centred(s, (8, 9, 34)),
            lambda x, **k: rpp3d.pad_to(x, (8, 9, 34), align="end", **k),
        ),
    )


@given(data=st.data())
def test_any_box_with_any_border(target, data):
    def triple(low, high):
        return st.tuples(*[st.integers(low, top) for top in (high, high, 4 * high)])

    dtype, layout, channels = data.draw(
        st.sampled_from([("u1", "NCDHW", 2), ("f4", "NCDHW", 1), ("u1", "NDHWC", 3)])
    )
    x = noise((2, channels, *data.draw(triple(1, 5))), dtype)
    start, size = [data.draw(triple(-12, 7)) for _ in x], data.draw(triple(0, 11))
    border = data.draw(st.sampled_from(BORDERS))
    got = rpp3d.crop(
        target.put(in_layout(x, layout)), start, size, border=border, fill=9, layout=layout
    )
    expected = np.stack([cropped(s, at, size, border, 9) for s, at in zip(x, start, strict=True)])
    assert_same_bits(target.get(got), in_layout(expected, layout))


@pytest.mark.parametrize("border", BORDERS)
def test_borders_wider_than_the_volume_and_channels_of_fill(target, layout, border):
    x = noise((2, 2, 1, 2, 5), "i4")
    given = target.put(in_layout(x, layout))
    got = rpp3d.pad(
        given, (2, 5, 13), (1, 6, 22), border=border, fill=-3, channels=3, layout=layout
    )
    options = {"constant_values": -3} if border == "constant" else {}
    expected = np.pad(x, [(0, 0), (0, 0), (2, 1), (5, 6), (13, 22)], border, **options)
    expected = np.pad(expected, [(0, 0), (0, 3), (0, 0), (0, 0), (0, 0)], constant_values=-3)
    assert_same_bits(target.get(got), in_layout(expected, layout))


@pytest.mark.parametrize(
    "shape", [(2, 40, 41, 1), (2, 20, 21, 29), (1, 2, 3, 1019), (1, 2, 3, 1020)]
)
@pytest.mark.parametrize(("dtype", "skew"), [("u1", 5), ("i4", 12), ("i4", 1)])
def test_many_blocks_and_long_rows_into_a_skewed_out(target, shape, dtype, skew):
    x = noise(shape, dtype)
    for border in ("constant", "symmetric"):
        expected = padded(x, (1, 0, 2), (0, 1, 3), border, 101)
        whole, part = guarded(expected.shape, dtype, skew)
        buffer, out = target.window(whole, part)
        rpp3d.pad(target.put(x), (1, 0, 2), (0, 1, 3), border=border, fill=101, out=out)
        part[...] = expected
        assert_same_bits(target.download(buffer), whole)


def test_channels_alone(target, layout):
    x = noise((2, 3, 2, 3, 5), "i4")
    got = rpp3d.pad(target.put(in_layout(x, layout)), 0, 0, channels=1, layout=layout)
    expected = np.concatenate([x, np.zeros_like(x[:, :1])], 1)
    assert_same_bits(target.get(got), in_layout(expected, layout))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fill_in_every_dtype(target, dtype):
    x = noise((3, 4, 7), dtype)
    expected = np.ones((6, 7, 10), dtype)
    expected[1:4, 1:5, 1:8] = x
    assert_same_bits(target.get(rpp3d.pad(target.put(x), 1, 2, fill=1)), expected)


def test_an_empty_volume_pads_to_fill(target):
    got = rpp3d.pad(target.put(np.zeros((2, 0, 3), "f4")), 1, 1, fill=2)
    assert_same_bits(target.get(got), np.full((4, 2, 5), 2, "f4"))


def test_a_box_far_away():
    x = noise((2, 3, 5), "f4")
    far = 2**30 - 4
    assert_same_bits(rpp3d.crop(x, (0, 0, far), x.shape, border="wrap"), np.roll(x, -far, 2))
    assert not rpp3d.crop(x, -far, 3).any()


def test_what_a_list_gives():
    x = [noise((2, 3, 4, 5), "f4"), noise((2, 6, 2, 9), "f4")]
    assert rpp3d.crop(x, 0, 4).shape == (2, 2, 4, 4, 4)
    assert rpp3d.crop([s[0] for s in x], 0, 4).shape == (2, 1, 4, 4, 4)
    assert rpp3d.pad_to(x, 5, multiple=2).shape == (2, 2, 6, 6, 10)
    assert_same_bits(
        rpp3d.crop(x, 1, [(1, 2, 3), (2, 1, 4)]), [x[0][:, 1:2, 1:3, 1:4], x[1][:, 1:3, 1:2, 1:5]]
    )
    assert_same_bits(
        rpp3d.pad_to(x, multiple=4, align="start"),
        [padded(x[0], 0, (1, 0, 3)), padded(x[1], 0, (2, 2, 3))],
    )
    assert rpp3d.crop([], 0, 4) == rpp3d.pad([], 1, 1) == rpp3d.pad_to([], 4) == []


@pytest.mark.parametrize(("start", "is_padded"), [(4, 0), (5, 1), (-1, 1)])
def test_only_a_box_that_leaves_needs_the_padded_kernel(start, is_padded):
    allocator = MetaAllocator(gpu=True)
    rpp3d.crop(allocator.array((2, 1, 8, 8, 8), "float32"), start, 4, border="edge")
    assert [dict(launch.kernel.macros)["PADDED"] for launch in allocator.launches] == [is_padded]


X = np.zeros((2, 1, 3, 4, 5), "u1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rpp3d.crop(X, 0, -1), "size holds -1"),
        (lambda: rpp3d.crop(X, (0, 0), 1), r"start has shape \(2,\)"),
        (lambda: rpp3d.crop(X, 0, [(1, 1, 1), (2, 2, 2)]), "sample 1 would have.*pass a list"),
        (lambda: rpp3d.crop([X[0], X[:, 0]], 0, 2), "sample 1 would have"),
        (lambda: rpp3d.pad(X, -1, 0), "before holds -1"),
        (lambda: rpp3d.pad(X, 1, 1, fill=256), "uint8 cannot hold"),
        (lambda: rpp3d.pad(X, 0, 0, channels=-1), "channels is -1"),
        (lambda: rpp3d.pad(X[0, 0], 0, 0, channels=1), "no channel axis"),
        (lambda: rpp3d.pad(X[..., :0], 1, 1, border="wrap"), "empty along W"),
        (lambda: rpp3d.pad(X, 2**29, 2**29), "the limit is"),
        (lambda: rpp3d.pad_to(X), "pass shape, multiple or both"),
        (lambda: rpp3d.pad_to(X, multiple=0), "multiple holds 0"),
    ],
)
def test_errors(call, message):
    with pytest.raises(rpp3d.Error, match=message):
        call()
