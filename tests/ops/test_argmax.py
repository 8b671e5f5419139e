"""`argmax=True` in `resize` and `invert`, against logits that SciPy, NumPy or torch resample."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d import transforms as T
from rpp3d.arrays.batch import as_batch
from rpp3d.kernels.warp import warp as warp_plans
from rpp3d.kernels.warp.argmax import argmax_warp

from support import needs
from support.contract import Contract, Op
from support.data import assert_same_bits, in_layout
from support.warp_reference import sample


def logits(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).normal(0, 10, shape).astype(dtype)


def resized(x, shape, interpolation="linear"):
    """The logits of one sample at another size, in float64."""
    sizes = zip(x.shape[1:], shape, strict=True)
    at = np.array(
        np.meshgrid(*[(np.arange(n) + 0.5) * m / n - 0.5 for m, n in sizes], indexing="ij")
    )
    return np.stack([sample(plane.astype("f8"), at, interpolation, "edge") for plane in x])


def assert_picks_the_highest(classes, scores):
    """Where rounding could decide between two classes, either will do."""
    assert classes.shape == (1, *scores.shape[1:])
    picked = np.take_along_axis(scores, classes.astype(int), 0)[0]
    np.testing.assert_allclose(picked, scores.max(axis=0), rtol=0, atol=1e-4)


class TestContract(Contract):
    OPS = (
        Op(
            "resize-argmax",
            lambda x, rows, **options: rpp3d.resize(x, (7, 17, 30), argmax=True, **options),
            lambda x, n: resized(x, (7, 17, 30)).argmax(axis=0)[None],
            lambda x, **options: rpp3d.resize(x, (7, 17, 30), argmax="yes", **options),
            tolerance=0,
        ),
    )


sizes = st.tuples(st.integers(1, 6), st.integers(1, 45), st.integers(1, 70))


@given(sizes, sizes, st.integers(1, 7), st.integers(0, 99))
def test_any_sizes_against_scipy(target, old, new, classes, seed):
    x = logits(classes, *old, seed=seed)
    got = target.get(rpp3d.resize(target.put(x), new, argmax=True))
    assert got.dtype == np.uint8
    assert_picks_the_highest(got, resized(x, new))


@pytest.mark.parametrize("shape", [(5, 40, 600), (2, 3, 150), (3, 9, 40)])
def test_long_rows_in_which_few_classes_meet(target, shape):
    x = resized(logits(6, 2, 2, 4), (3, 9, 300)).astype("f4")
    got = target.get(rpp3d.resize(target.put(x), shape, argmax=True))
    assert len(np.unique(got)) > 2
    assert_picks_the_highest(got, resized(x, shape))


@pytest.mark.parametrize(
    ("interpolation", "mode", "dtype"),
    [("linear", "trilinear", "f2"), ("nearest", "nearest-exact", "f4")],
)
def test_against_torch(target, interpolation, mode, dtype):
    torch = needs.module("torch")
    x, shape = logits(2, 26, 6, 9, 13, dtype=dtype), (12, 35, 51)
    expected = torch.nn.functional.interpolate(torch.from_numpy(x).double(), shape, mode=mode)
    got = rpp3d.resize(target.put(x), shape, interpolation=interpolation, argmax=True)
    for classes, scores in zip(target.get(got), expected.numpy(), strict=True):
        assert_picks_the_highest(classes, scores)


def test_cubic(target):
    x, shape = logits(4, 5, 6, 7), (7, 13, 9)
    got = rpp3d.resize(target.put(x), shape, interpolation="cubic", argmax=True)
    assert_picks_the_highest(target.get(got), resized(x, shape, "cubic"))


def test_ties_nan_and_infinity_go_as_in_numpy(target):
    """Sizes that triple have results on the voxels, whose neighbours must not count."""
    values = np.array([-np.inf, 0, 0, 1, 1, np.nan], "f4")
    x = np.random.default_rng(0).choice(values, (4, 3, 5, 9))
    got = target.get(rpp3d.resize(target.put(x), (9, 15, 27), argmax=True))
    np.testing.assert_array_equal(got[0, 1::3, 1::3, 1::3], x.argmax(axis=0))
    same = target.get(rpp3d.resize(target.put(x), x.shape[1:], argmax=True))
    np.testing.assert_array_equal(same[0], x.argmax(axis=0))
    masked = logits(4, 3, 5, 9)
    expected = resized(masked, (5, 16, 20))
    masked[0], expected[0] = -np.inf, -np.inf
    got = target.get(rpp3d.resize(target.put(masked), (5, 16, 20), argmax=True))
    assert_picks_the_highest(got, expected)


@pytest.mark.parametrize("shape", [(7, 33, 50), (7, 9, 50)])
def test_the_rounded_warp_ties_as_stored_float16_does(target, shape):
    """nnU-Net's export uses it. These logits lie within a few steps of float16 of each other."""
    x = (logits(5, 4, 9, 13) / 300 + 20).astype("f2")
    src, dst = (as_batch(target.put(a), "NCDHW") for a in (x, np.zeros((1, *shape), "u1")))
    warp = argmax_warp(dst.spec, src.spec, "linear", False, True)
    warp.run(src, dst, warp_plans.resized(dst.spec, src.spec, False))
    scores = resized(x, shape)
    expected = scores.astype("f2").argmax(axis=0)
    # A score half-way between two float16 values may go either way.
    is_clear = ((scores - 1e-5).astype("f2") == (scores + 1e-5).astype("f2")).all(axis=0)
    assert is_clear.mean() > 0.9 > (scores.argmax(axis=0) == expected).mean()
    np.testing.assert_array_equal(target.get(dst.value)[0, is_clear], expected[is_clear])


def test_the_dtype_follows_the_number_of_classes():
    x = logits(300, 2, 3, 4)
    got = rpp3d.resize(x, 5, argmax=True)
    assert (got.dtype, rpp3d.resize(x[:256], 5, argmax=True).dtype) == (np.int16, np.uint8)
    assert got.max() > 255
    assert_picks_the_highest(got, resized(x, (5, 5, 5)))
    assert_same_bits(rpp3d.resize(x, 5, argmax=True, dtype="int64"), got.astype("i8"))


def test_samples_may_differ_in_their_classes(target):
    x = [logits(3, 2, 3, 4), logits(5, 4, 3, 2)]
    for got, own in zip(target.get(rpp3d.resize(target.put(x), 6, argmax=True)), x, strict=True):
        assert_picks_the_highest(got, resized(own, (6, 6, 6)))


def test_a_volume_becomes_a_label_in_the_same_place():
    volume = rpp3d.Volume(logits(3, 4, 4, 4), np.diag([2.0, 2, 2, 1]), is_label=True)
    got = rpp3d.resize(volume, 8, argmax=True)
    assert got.is_label
    np.testing.assert_allclose(got.affine[:3], np.c_[np.eye(3), [-0.5] * 3])
    assert_picks_the_highest(got.data, resized(volume.data, (8, 8, 8)))


@pytest.mark.parametrize(
    ("channels", "options", "words"),
    [
        (3, {"antialias": True}, "antialias"),
        (3, {"interpolation": "label"}, "use 'linear'"),
        (3, {"dtype": "bool"}, "cannot number 3 classes"),
        (200, {"dtype": "int8"}, "cannot number 200 classes"),
        (0, {}, "a sample has none"),
    ],
)
def test_refusals(channels, options, words):
    with pytest.raises(rpp3d.Error, match=words):
        rpp3d.resize(logits(channels, 4, 4, 4), 2, argmax=True, **options)


def test_only_the_result_is_allocated():
    x = np.asfortranarray(logits(8, 48, 48, 48))
    pipe, scan = rpp3d.Pipeline([T.Resize(48), T.Shift(1), T.RandomFlip()]), np.zeros((96,) * 3)
    draw = pipe.draw(scan)
    calls = {
        1.2: lambda: rpp3d.resize(x, 96, argmax=True),
        1.4: lambda: rpp3d.Pipeline([T.Resize(48)]).invert(first, x, argmax=True),
        5.5: lambda: pipe.invert(draw, x, argmax=True),  # the flip is undone on the small logits
    }
    first = rpp3d.Pipeline([T.Resize(48)]).draw(scan)
    for bound, call in calls.items():
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < bound * 96**3


STEPS = {
    "nothing spatial": [T.Shift(1)],
    "crop and flip": [T.RandomCrop((6, 7, 9)), T.RandomFlip(p=0.5)],
    "resize and transpose": [T.RandomTranspose(), T.Resize((5, 6, 7)), T.RandomFlip(p=0.5)],
    "turn": [T.RandomAffine((-30, 30), (0.8, 1.2)), T.CenterCrop(9)],
    "elastic": [T.RandomFlip(p=0.5), T.RandomElastic(2), T.RandomAffine((-10, 10))],
    "three maps": [
        *(T.RandomFlip(p=0.5), T.GaussianBlur(1), T.Resize(7)),
        *(T.GaussianBlur(1), T.RandomCrop(6)),
    ],
    "cut and padded": [T.CenterCrop(8), T.Pad(2)],
}


@pytest.mark.parametrize("swaps", [None, {"W": [(0, 2)], "D": [(1, 2)]}], ids=["", "swapped"])
@pytest.mark.parametrize("name", STEPS)
def test_invert_gives_numpys_argmax_of_the_inverted_logits(target, name, swaps):
    pipe, scans = rpp3d.Pipeline(STEPS[name], seed=3), np.zeros((3, 1, 12, 12, 12), "f4")
    draw = pipe.draw(scans)
    x = logits(3, 4, *pipe.apply(draw, scans).shape[2:])
    got = target.get(pipe.invert(draw, target.put(x), argmax=True, swap_channels=swaps))
    expected = pipe.invert(draw, x, swap_channels=swaps)
    assert got.dtype == np.uint8
    assert (got[:, 0] == expected.argmax(axis=1)).mean() > 0.9995
    for classes, scores in zip(got, expected, strict=True):
        assert_picks_the_highest(classes, scores)


def test_invert_through_a_turn_against_scipy(target, layout):
    """The pipeline's map is read off a ramp, and solved by NumPy."""
    shape = (10, 11, 12)
    ramps, steps = np.indices(shape, "f8")[None], [T.RandomAffine((-20, 20), (0.9, 1.1))]
    pipe = rpp3d.Pipeline(steps, seed=1, layout=layout)
    draw = pipe.draw(in_layout(ramps, layout))
    moved = pipe.apply(draw, in_layout(ramps, layout))[0]
    moved = np.moveaxis(moved, -1, 0) if layout == "NDHWC" else moved
    middle = (slice(None), *[slice(4, 7)] * 3)
    source = np.c_[moved[middle].reshape(3, -1).T, np.ones(27)]
    back = np.linalg.lstsq(source, ramps[0][middle].reshape(3, -1).T, rcond=None)[0].T
    at = np.tensordot(back[:, :3], ramps[0], 1) + back[:, 3, None, None, None]
    cut = (abs(at.T - (np.array(shape) - 1) / 2) > np.array(shape) / 2).any(axis=-1).T
    x = logits(1, 5, *shape)
    expected = np.stack([sample(plane, at, "linear", "edge") for plane in x[0]]).argmax(axis=0)
    got = pipe.invert(draw, target.put(in_layout(x, layout)), argmax=True, fill=255)
    assert 0.05 < cut.mean() < 0.5
    expected = np.where(cut, 255, expected).astype("u1")[None, None]
    assert_same_bits(target.get(got), in_layout(expected, layout))


def test_invert_takes_samples_back_to_their_own_sizes(target):
    scans = [np.zeros((1, *shape), "f4") for shape in ((9, 20, 8), (4, 5, 30))]
    pipe, x = rpp3d.Pipeline([T.Resize(6)]), logits(2, 3, 6, 6, 6)
    got = target.get(pipe.invert(pipe.draw(scans), target.put(x), argmax=True))
    for classes, own, scan in zip(got, x, scans, strict=True):
        assert_picks_the_highest(classes, resized(own, scan.shape[1:]))


def test_invert_leaves_volumes_of_one_channel_and_vectors_as_they_are():
    pipe = rpp3d.Pipeline([T.RandomFlip("W", 1)], roles={"logits": "map", "flow": "vectors"})
    arrays = {"image": logits(1, 3, 4, 5), "logits": logits(4, 3, 4, 5), "flow": logits(3, 3, 4, 5)}
    batch = {key: rpp3d.Volume(array) for key, array in arrays.items()}
    back = pipe.invert(pipe.draw(batch), batch, argmax=True)
    assert [volume.is_label for volume in back.values()] == [False, True, False]
    np.testing.assert_array_equal(back["image"].data, arrays["image"][..., ::-1])
    np.testing.assert_array_equal(back["logits"].data[0], arrays["logits"].argmax(0)[..., ::-1])
    np.testing.assert_array_equal(back["flow"].data[:2], arrays["flow"][:2, ..., ::-1])


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("turn", {"argmax": "yes"}, "argmax"),
        ("turn", {"argmax": True, "fill": -1}, "uint8 cannot hold"),
        ("three maps", {"argmax": True, "fill": 9}, "leave fill at 0"),
    ],
)
def test_refusals_of_invert(name, options, words):
    pipe, x = rpp3d.Pipeline(STEPS[name], seed=0), logits(3, 12, 12, 12)
    draw = pipe.draw(x)
    with pytest.raises(rpp3d.Error, match=words):
        pipe.invert(draw, pipe.apply(draw, x), **options)
