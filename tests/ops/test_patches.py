import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Stitcher, Window

from support import needs
from support.data import ARRANGEMENTS, arranged, assert_same_bits, guarded, in_layout, noise

SHAPE, SIZE = (5, 9, 21), (6, 4, 8)
STARTS = np.array([(0, 0, 0), (0, 2, 3), (-2, 7, 16), (0, 2, 3), (3, -1, -5), (0, 1, 6)])
BLENDS = ["mean", "gaussian"]
MARGIN = 8


def box(start, size):
    return (..., *(slice(a + MARGIN, a + MARGIN + n) for a, n in zip(start, size, strict=True)))


def cut(x, starts, size, mode="constant", **options):
    padded = np.pad(x, [(0, 0), *[(MARGIN, MARGIN)] * 3], mode, **options)
    return np.stack([padded[box(start, size)] for start in starts])


def blended(patches, starts, shape, blend):
    weight = np.ones(patches.shape[2:])
    if blend == "gaussian":
        for index, n in zip(np.indices(weight.shape), weight.shape, strict=True):
            weight *= np.exp(-0.5 * ((index - (n - 1) / 2) / (n / 8)) ** 2)
    total = np.zeros((patches.shape[1], *np.add(shape, 2 * MARGIN)))
    weights = np.zeros_like(total)
    for patch, start in zip(patches, starts, strict=True):
        total[box(start, weight.shape)] += weight * patch
        weights[box(start, weight.shape)] += weight
    return (total / np.where(weights, weights, 1))[box((0, 0, 0), shape)]


def normal(shape, dtype="f4"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def stitch(target, groups, blend="mean", layout="NCDHW", **options):
    stitcher = Stitcher(SHAPE, SIZE, blend=blend, layout=layout)
    for patches, starts in groups:
        stitcher.add(target.put(patches), starts)
    return target.get(stitcher.result(**options))


@pytest.mark.parametrize("border", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_patches_equal_slices_of_the_padded_sample(target, layout, border):
    x = noise((2, *SHAPE), "i4")
    options = {"constant_values": -7} if border == "constant" else {}
    expected = in_layout(cut(x, STARTS, SIZE, border, **options), layout)
    sample = target.put(in_layout(x, layout))
    whole, part = guarded(expected.shape, "i4", skew=4)
    buffer, out = target.window(whole, part)
    options = {"border": border, "fill": -7, "layout": layout}
    assert rpp3d.extract_patches(sample, STARTS, SIZE, out=out, **options) is out
    part[...] = expected
    assert_same_bits(target.download(buffer), whole)
    assert_same_bits(target.get(sample), in_layout(x, layout))
    one = rpp3d.extract_patches(sample, STARTS[2], SIZE, **options)
    assert_same_bits(target.get(one), expected[2:3])


def test_patches_of_any_form_of_one_sample(target):
    x, starts = noise((1, *SHAPE), "f4"), Window(4, 3).starts(SHAPE)
    for form in (x, x[0], x[None], [x], arranged(x, "fortran"), arranged(x, "padded")):
        got = rpp3d.extract_patches(target.put(form), starts, 4)
        assert_same_bits(target.get(got), cut(x, starts, (4, 4, 4)))
    assert rpp3d.extract_patches(target.put(x), [], 4).shape == (0, 1, 4, 4, 4)


def test_patches_may_overwrite_their_sample(target):
    x, starts = noise((2, 2, *SHAPE), "f4"), [(1, 1, 1), (0, -2, 3)]
    buffer, out = target.window(x, x)
    sample = target.view(buffer, 0, x.shape[1:], x.strides[1:], x.dtype)
    rpp3d.extract_patches(sample, starts, SHAPE, out=out)
    assert_same_bits(target.get(out), cut(x[0], starts, SHAPE))


@pytest.mark.parametrize("blend", BLENDS)
@pytest.mark.parametrize("channels", [1, 3, 40])
def test_the_blend_is_a_weighted_mean_however_patches_are_grouped(target, layout, blend, channels):
    patches = normal((len(STARTS), channels, *SIZE))
    expected = in_layout(blended(patches, STARTS, SHAPE, blend), layout)
    assert (expected == 0).any()
    patches = in_layout(patches, layout)
    got = stitch(target, [(patches, STARTS)], blend, layout)
    np.testing.assert_allclose(got, expected.astype("f4"), 0, 1e-5, strict=True)
    assert ((got == 0) == (expected == 0)).all()
    groups = [(patches[0], STARTS[0]), ([], []), (list(patches[1:4]), STARTS[1:4])]
    groups += [(patches[:0], STARTS[:0]), (patches[4:], STARTS[4:])]
    assert_same_bits(stitch(target, groups, blend, layout), got)


def test_strided_patches_equal_dense(target):
    patches = normal((len(STARTS), 2, *SIZE))
    expected = stitch(target, [(patches, STARTS)], "gaussian")
    for name in ARRANGEMENTS:
        if target.any_strides or "reversed" not in name:
            got = stitch(target, [(arranged(patches, name), STARTS)], "gaussian")
            assert_same_bits(got, expected)


@settings(max_examples=15)
@given(st.data(), st.tuples(*[st.integers(1, 9)] * 3), st.tuples(*[st.integers(2, 7)] * 3))
def test_any_volume_makes_the_round_trip_exactly(target, data, shape, size):
    x = normal((2, *shape))
    x.flat[::17] = np.inf
    starts = Window(size, [data.draw(st.integers(n // 2, n)) for n in size]).starts(shape)
    stitcher = Stitcher(shape, size, blend=data.draw(st.sampled_from(BLENDS)))
    sample = target.put(x)
    for first in range(0, len(starts), 3):
        some = starts[first : first + 3]
        stitcher.add(rpp3d.extract_patches(sample, some, size, fill=np.nan), some)
    assert_same_bits(target.get(stitcher.result()), x)


def test_long_rows_and_many_blocks(target):
    patches, starts = normal((2, 2, 9, 16, 300)), [(0, 0, -3), (1, 2, 7)]
    stitcher = Stitcher((10, 17, 305), (9, 16, 300), blend="gaussian")
    stitcher.add(target.put(patches), starts)
    expected = blended(patches, starts, (10, 17, 305), "gaussian")
    np.testing.assert_allclose(target.get(stitcher.result()), expected, 0, 1e-5)


@pytest.mark.parametrize(("dtype", "kept", "error"), [("f2", "f4", 1e-6), ("f8", "f8", 1e-14)])
def test_the_dtype_of_the_blend(target, dtype, kept, error):
    patches = normal((len(STARTS), 1, *SIZE), dtype)
    got = stitch(target, [(list(patches[:, 0]), STARTS)])
    expected = blended(patches, STARTS, SHAPE, "mean")[0].astype(kept)
    np.testing.assert_allclose(got, expected, 0, error, strict=True)


def test_results_are_copies_in_any_dtype(target):
    stitcher = Stitcher(2, 2)
    stitcher.add(target.put(np.full((2, 2, 2), 2, "f4")), (0, 0, 0))
    first = stitcher.result()
    stitcher.add(target.put(np.full((2, 2, 2), 5, "f4")), (0, 0, 0))
    assert (target.get(first) == 2).all()
    whole, part = guarded((2, 2, 2), "i2", skew=2)
    buffer, out = target.window(whole, part)
    assert stitcher.result(dtype="int16", out=out) is out
    part[...] = 4
    assert_same_bits(target.download(buffer), whole)
    assert stitcher.result(out=first) is first
    assert (target.get(first) == 3.5).all()


@pytest.mark.parametrize(
    ("shape", "starts", "words"),
    [
        ((2, 2, *SIZE), STARTS[:3], "3 rows, and patches holds 2"),
        ((2, 3, *SIZE), STARTS[:2], "C = 2"),
        ((2, 2, 4, 4, 4), STARTS[:2], r"size \(6, 4, 8\)"),
        ((2, 2, *SIZE), [(0, 0, 0), (5, 0, 0)], r"starts\[1\].*misses"),
        ((2, 2, *SIZE), [(0, 0, 0), (0, -4, 0)], r"starts\[1\].*misses"),
        ((2, 2, *SIZE), STARTS[:2] / 2, "integers"),
        ((2, 2, *SIZE), [0, 1], r"expected \(P, 3\)"),
    ],
)
def test_bad_patches_change_nothing(shape, starts, words):
    stitcher = Stitcher(SHAPE, SIZE)
    stitcher.add(normal((2, *SIZE)), (0, 0, 0))
    before = stitcher.result()
    with pytest.raises(rpp3d.Error, match=words):
        stitcher.add(np.ones(shape, "f4"), starts)
    assert_same_bits(stitcher.result(), before)


def test_patches_stay_in_one_framework():
    stitcher = Stitcher(2, 2)
    stitcher.add(normal((2, 2, 2)), (0, 0, 0))
    with pytest.raises(rpp3d.Error, match="must be NumPy arrays"):
        stitcher.add(needs.module("torch").ones(2, 2, 2), (0, 0, 0))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: Stitcher(4, 2).result(), "no patches"),
        (lambda x: Stitcher(4, 2, blend="max"), "blend is 'max'"),
        (lambda x: Stitcher(4, 4).add(x[:, 0], STARTS[:2]), "four axes are one patch"),
        (lambda x: Stitcher((4, 0, 4), 2), "shape holds 0"),
        (lambda x: rpp3d.extract_patches(x, STARTS, 2), "2 samples"),
        (lambda x: rpp3d.extract_patches([], STARTS, 2), "0 samples"),
        (lambda x: rpp3d.extract_patches(x[0], STARTS, 0), "size holds 0"),
        (lambda x: rpp3d.extract_patches(x[0], STARTS, 2, border="mirror"), "border is"),
        (lambda x: rpp3d.extract_patches(x[0], STARTS, 2, fill=-1), "fill is -1"),
        (lambda x: rpp3d.extract_patches(x[0, :, :0], STARTS, 2, border="edge"), "no voxels"),
        (lambda x: rpp3d.extract_patches(x[0], STARTS, 2, out=x), "out has shape"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(rpp3d.Error, match=words):
        call(np.zeros((2, 1, 4, 4, 4), "u1"))
