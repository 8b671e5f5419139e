"""convert_layout, permute, rot90, and the tiled copy behind them."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d.arrays.batch import as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.kernels.copy.gather import gather

from support.contract import Contract, Op
from support.data import arranged, assert_same_bits, guarded, in_layout, noise

PACKED = "NC4DHW4"
TURNS = np.array([1, 3, -3])


def packed(x):
    *batch, channels, d, h, w = x.shape
    wide = np.zeros((*batch, -(-channels // 4) * 4, d, h, w), x.dtype)
    wide[..., :channels, :, :, :] = x
    return np.moveaxis(wide.reshape(*batch, wide.shape[-4] // 4, 4, d, h, w), -4, -1).copy()


def laid_out(x, layout):
    return packed(x) if layout == PACKED else in_layout(x, layout)


def converting(to, dtype=None):
    return Op(
        f"convert_layout-{to}",
        lambda x, rows, **options: rpp3d.convert_layout(x, to, dtype=dtype, **options),
        lambda sample, n: sample.astype(dtype or sample.dtype),
        lambda x, **options: rpp3d.convert_layout(x, to, dtype=dtype, channels=7, **options),
        dtype="i2" if dtype else "f4",
        arrange=lambda x, layout: laid_out(x, to),
    )


class TestContract(Contract):
    OPS = (
        converting("NDHWC"),
        converting("NCDHW", "f4"),
        converting(PACKED),
        Op(
            "permute",
            lambda x, rows, **options: rpp3d.permute(x, "WDH", **options),
            lambda sample, n: sample.transpose(0, 3, 1, 2),
            lambda x, **options: rpp3d.permute(x, "WDD", **options),
        ),
        Op(
            "rot90",
            lambda x, rows, **options: rpp3d.rot90(x, TURNS[rows], "WD", **options),
            lambda sample, n: np.rot90(sample, TURNS[n], (3, 1)),
            lambda x, **options: rpp3d.rot90(x, [1, 2, 3], "WD", **options),
        ),
    )


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 8, 70])
def test_every_pair_of_layouts(target, channels):
    x = noise((2, channels, 3, 4, 8) if channels > 8 else (2, channels, 9, 12, 20), "f4")
    for layout, to in itertools.product(("NCDHW", "NDHWC", PACKED), repeat=2):
        source = laid_out(x, layout)
        if layout == PACKED and channels % 4:
            source[:, -1, ..., channels % 4 :] = 7
        got = rpp3d.convert_layout(target.put(source), to, layout=layout, channels=channels)
        assert_same_bits(target.get(got), laid_out(x, to))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
def test_every_element_size(target, dtype):
    x = noise((1, 3, 2, 144, 160), dtype)
    for layout, to in (("NCDHW", "NDHWC"), ("NDHWC", "NCDHW")):
        given = target.put(in_layout(x, layout))
        got = rpp3d.convert_layout(given, to, layout=layout)
        assert_same_bits(target.get(got), in_layout(x, to))
        for k in (1, 3):
            got = rpp3d.rot90(given, k, layout=layout)
            assert_same_bits(target.get(got), in_layout(np.rot90(x, k, (3, 4)), layout))


def test_a_cast_rounds_and_saturates(target):
    x = np.resize(np.float32([-3, 0.5, 1.5, 2.5, 254.6, 1e9, np.nan]), (3, 4, 4, 8))
    expected = np.resize(np.uint8([0, 0, 2, 2, 255, 255, 0]), x.shape)
    got = rpp3d.convert_layout(target.put(x), PACKED, dtype="uint8")
    assert_same_bits(target.get(got), packed(expected))


def test_leaving_the_packed_layout(target):
    x = [noise((6, 2, 3, 4 + n), "f4", n) for n in range(2)]
    given = target.put([arranged(packed(x[0]), "fortran"), packed(x[1])])
    assert_same_bits(target.get(rpp3d.convert_layout(given, "NCDHW", layout=PACKED, channels=6)), x)
    whole = target.get(rpp3d.convert_layout(given[1], "NCDHW", layout=PACKED))
    assert_same_bits(whole, np.pad(x[1], ((0, 2), (0, 0), (0, 0), (0, 0))))


def test_packed_in_place(target):
    x = noise((2, 4, 4, 4, 4), "f4")
    buffer = target.upload(packed(x).reshape(-1).view("u1"))
    source, out = (target.view(buffer, 0, a.shape, a.strides, a.dtype) for a in (packed(x), x))
    assert_same_bits(target.get(rpp3d.convert_layout(source, "NCDHW", layout=PACKED, out=out)), x)


def test_a_misaligned_array(target):
    whole, x = guarded((2, 3, 4, 5, 6), "f4", skew=1)
    got = rpp3d.convert_layout(target.window(whole, x)[1], "NDHWC")
    assert_same_bits(target.get(got), in_layout(x, "NDHWC"))


def test_offsets_beyond_32_bits(target):
    x, plane = noise((3, 4, 8), "u1"), 2**31 + 64
    far = target.view(target.allocate(2 * plane + 32), 0, x.shape, (plane, 8, 1), x.dtype)
    rpp3d.permute(target.put(x.T.copy()), "WHD", out=far)
    assert_same_bits(target.get(rpp3d.flip(far, "")), x)
    assert_same_bits(target.get(rpp3d.rot90(far, 1, "DW")), np.rot90(x, 1, (0, 2)))


def test_a_bare_volume(target):
    x = noise((4, 5, 6), "f4")
    assert_same_bits(target.get(rpp3d.convert_layout(target.put(x), "NDHWC")), x)
    assert_same_bits(target.get(rpp3d.convert_layout(target.put(x), PACKED)), packed(x[None]))
    assert_same_bits(target.get(rpp3d.permute(target.put(x), (2, 0, 1))), x.transpose(2, 0, 1))
    assert_same_bits(target.get(rpp3d.rot90(target.put(x), -1, (0, 2))), np.rot90(x, -1, (0, 2)))


def test_every_order_and_turn(target, layout):
    x = noise((2, 3, 4, 8, 12), "f4")
    given = target.put(in_layout(x, layout))
    for axes in itertools.permutations((2, 3, 4)):
        order = "".join("NCDHW"[axis] for axis in axes)
        got = rpp3d.permute(given, order, layout=layout)
        assert_same_bits(target.get(got), in_layout(x.transpose(0, 1, *axes), layout))
        for k in range(-1, 4):
            got = rpp3d.rot90(given, k, order[:2], layout=layout)
            assert_same_bits(target.get(got), in_layout(np.rot90(x, k, axes[:2]), layout))


def test_a_turn_for_each_sample(target):
    k = [0, 1, 2, 3, 5]
    square, oblong = noise((5, 2, 3, 8, 8), "f4"), noise((5, 2, 3, 4, 8), "f4")
    turned = [[np.rot90(s, n, (2, 3)) for s, n in zip(x, k, strict=True)] for x in (square, oblong)]
    assert_same_bits(target.get(rpp3d.rot90(target.put(square), k)), np.stack(turned[0]))
    assert_same_bits(target.get(rpp3d.rot90(target.put(list(oblong)), k)), turned[1])


def test_tiled_samples_of_different_sizes(target, monkeypatch):
    monkeypatch.setattr("rpp3d.kernels.copy.transpose._LAUNCH_BYTES", 0)
    x = [noise((1, 16, 7, 68 + 4 * n), "f4", n) for n in (0, 1, 0)]
    got = rpp3d.rot90(target.put(x), [1, 3, 3], "DW")
    expected = [np.rot90(s, k, (1, 3)) for s, k in zip(x, (1, 3, 3), strict=True)]
    assert_same_bits(target.get(got), expected)


@given(data=st.data())
def test_mirrored_boxes_of_any_permuted_view(target, data):
    sizes = st.sampled_from([1, 2, 3, 4, 8, 12, 37, 72])
    shape = data.draw(st.tuples(*[sizes] * 5).filter(lambda s: np.prod(s) < 60_000))
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))

    def shuffled(shape):
        order = rng.permutation(5)
        return noise(tuple(np.take(shape, order)), "f4").transpose(np.argsort(order))

    x, flags = shuffled(shape), rng.random((shape[0], 3)) < 0.5
    shifted = data.draw(st.sampled_from(["", "D", "CW", "DHW"]))
    moves = np.array([letter in shifted for letter in "CDHW"])
    size = np.where(moves, rng.integers(1, np.add(shape[1:], 1)), shape[1:])
    shift = rng.integers(0, shape[1:] - size + 1, (shape[0], 4))
    out = target.put(shuffled((shape[0], *size)))
    src, dst = as_batch(target.put(x), "NCDHW"), as_batch(out, "NCDHW")
    gather(src, dst, mirror=flags, shift=shift, shifted=shifted)
    for n, got in enumerate(target.get(out)):
        mirrored = np.flip(x[n], tuple(1 + np.flatnonzero(flags[n])))
        assert_same_bits(got, mirrored[tuple(map(slice, shift[n], shift[n] + size))])


@given(data=st.data())
def test_packed_arrays_with_any_order_in_memory(target, data):
    shape = data.draw(st.tuples(*[st.sampled_from([1, 2, 3, 4, 6, 9])] * 5))
    x = noise(shape, "f4")

    def shuffled(array):
        order = data.draw(st.permutations(range(array.ndim)))
        return target.put(array.transpose(order).copy().transpose(np.argsort(order)))

    out = rpp3d.convert_layout(shuffled(x), PACKED, out=shuffled(np.ones_like(packed(x))))
    assert_same_bits(target.get(out), packed(x))
    back = shuffled(np.ones_like(x))
    rpp3d.convert_layout(out, "NCDHW", layout=PACKED, channels=shape[1], out=back)
    assert_same_bits(target.get(back), x)


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_few_channels_fill_their_tiles_with_wide_accesses(channels):
    allocator = MetaAllocator(gpu=True)
    x = allocator.array((8, channels, 128, 128, 128), "float32")
    rpp3d.convert_layout(rpp3d.convert_layout(x, "NDHWC"), "NCDHW", layout="NDHWC")
    rpp3d.permute(x, "WHD")
    rpp3d.flip(x._replace(strides=x.strides[:2] + x.strides[:1:-1]), np.eye(8, 3, dtype=bool))
    assert len(allocator.launches) == 4
    for launch in allocator.launches:
        macros = dict(launch.kernel.macros)
        assert (launch.kernel.family, macros["READ"], macros["WRITE"]) == ("transpose", 4, 4)
        assert 1 <= launch._total * macros["TILE_BYTES"] / (4 * np.prod(x.shape)) < 1.1


X, GROUPS = np.zeros((2, 3, 4, 5, 6), "f4"), np.zeros((2, 2, 4, 5, 6, 4), "f4")
SHARED_LANES = np.lib.stride_tricks.as_strided(GROUPS[:, :1], strides=(*GROUPS.strides[:5], 0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rpp3d.convert_layout(X, "NHWC"), ValueError, "to is 'NHWC'"),
        (lambda: rpp3d.convert_layout(X, "NDHWC", dtype="c8"), TypeError, "dtype"),
        (lambda: rpp3d.convert_layout(X, "NDHWC", layout=PACKED), ValueError, "x has shape"),
        (
            lambda: rpp3d.convert_layout(GROUPS, "NDHWC", layout=PACKED, channels=4),
            ValueError,
            "5 to 8",
        ),
        (lambda: rpp3d.convert_layout(X, PACKED, out=GROUPS), ValueError, r"\(2, 1, 4, 5, 6, 4\)"),
        (lambda: rpp3d.convert_layout(X, PACKED, out=SHARED_LANES), ValueError, "one address"),
        (lambda: rpp3d.permute(X, "CHW"), ValueError, "order is 'CHW'"),
        (lambda: rpp3d.permute(X, (2, 1, 0)), ValueError, r"\(2, 3, 4\)"),
        (lambda: rpp3d.rot90(X, 1, (3, 5)), IndexError, "plane"),
        (lambda: rpp3d.rot90(X, 1.0), TypeError, "k must be an integer"),
        (lambda: rpp3d.rot90(X, [1, 1, 1]), ValueError, r"\(2,\)"),
        (lambda: rpp3d.rot90(X, [0, 1]), ValueError, "odd for sample 1"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, rpp3d.Error)
