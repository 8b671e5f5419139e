"""What the steps for artefacts, filters and sections have in common, against NumPy and SciPy."""

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage

from rpp3d import Draw, Pipeline
from rpp3d import transforms as T
from rpp3d.data import PatchLoader
from rpp3d.kernels.filter import fourier

from support import loading
from support.data import ARRANGEMENTS, arranged, assert_same_bits, in_layout
from support.replay import replay
from support.targets import open_target

SOME = {"p": 0.8, "p_channel": 0.7, "per_channel": True}
STEPS = {
    "spike": T.Spike((0.5, 2), (1, 3), **SOME),
    "ghosting": T.Ghosting((0.3, 1), (2, 5), **SOME),
    "ghosting-restored": T.Ghosting(0.8, 3, axes="HW", restore=0.3),
    "motion": T.Motion((-8, 8), (-2, 2), **SOME),
    "motion-along-w": T.Motion({"D": (-9, 9)}, (-1, 1), 3, axis="W"),
    "gibbs": T.Gibbs((0.3, 0.8), **SOME),
    "wedge": T.MissingWedge((30, 70), **SOME),
    "wedge-along-h": T.MissingWedge(50, axes="WH"),
    "median": T.Median((2, 4), **SOME),
    "median-in-plane": T.Median({"H": 3, "W": (4, 7)}),
    "sharpen": T.Sharpen((0.1, 1), **SOME),
    "unsharp": T.Sharpen((1, 3), sigma=(0.5, 1), **SOME),
    "curve": T.HistogramShift((3, 7), p_invert=0.5, **SOME),
    "contrast": T.Contrast((0.5, 2), clip=False, **SOME),
    "thick-slices": T.LowResolution((0.6, 0.9), axes="DW", thickness=(0, 1), **SOME),
    "cutout-mean": T.Cutout((2, 6), (0, 3), fill="mean", **SOME),
    "cutout-inverted": T.Cutout((2, 6), (1, 3), fill=(0, 5), invert=True, **SOME),
    "local-gamma": T.Local(T.Gamma((1.2, 3), per_channel=True), centre=(-0.5, 1.5), **SOME),
    "local-blur": T.Local(T.GaussianBlur((0.5, 1), p=0.9, p_channel=0.7), strength=(0.5, 1)),
    "local-several": T.Local(T.Compose([T.GaussianNoise(2), T.Normalize()]), {"W": 0.3}, **SOME),
    "defects": T.SliceDefects(0.2, 0.3, 0.3, offset=(-1, 1), tear=3, fill=2, **SOME),
    "defects-along-w": T.SliceDefects(0.1, 0.8, contrast=(0.5, 2), axis="W"),
    "shift": T.SliceShift((-3, 3), p_slip=0.3, p_shift=0.3, fill={"label": 9}, p=0.8),
    "shift-along-h": T.SliceShift(T.Normal(0, 2), p_slip=0.5, axis="H", border="reflect"),
    "transpose": T.Compose([T.RandomTranspose("HW", p=0.9), T.RandomFlip("W")]),
}
# Each kernel takes a while to build, so these stand for the others where the input varies.
OF_EACH_KIND = [
    "spike",
    "ghosting",
    "motion",
    "gibbs",
    "median",
    "local-several",
    "defects",
    "shift",
]
SHAPE = (3, 2, 7, 10, 10)
every = pytest.mark.parametrize("name", STEPS)
each_kind = pytest.mark.parametrize("name", OF_EACH_KIND)


def images(*shape, dtype="f4"):
    return np.random.default_rng(shape).normal(3, 5, shape).astype(dtype)


def check(target, pipe, x, given=None, layout="NCDHW", tolerance=1e-4):
    given = target.put(x if given is None else given)
    before, draw = target.get(given), pipe.draw(given, ids=range(len(x)), epoch=0)
    got = target.get(pipe.apply(draw, given))
    for sample, expected in zip(got, replay(pipe, draw, x), strict=True):
        atol = tolerance * np.ptp(expected)
        np.testing.assert_allclose(sample.astype(float), in_layout(expected, layout), 0, atol)
    assert_same_bits(target.get(given), before)
    return got


@every
def test_it_matches_the_reference(target, name, layout):
    x, pipe = images(*SHAPE), Pipeline([STEPS[name]], seed=0, layout=layout)
    given = in_layout(x, layout)
    assert (check(target, pipe, x, given, layout) != given).any()


@every
def test_samples_of_different_sizes_give_what_they_give_alone(target, name):
    x = [images(2, 5 + 3 * n, 8 - n, 9 + 2 * n) for n in range(3)]
    pipe = Pipeline([STEPS[name]], seed=1)
    for n, together in enumerate(check(target, pipe, x)):
        alone = target.get(pipe(target.put([x[n]]), ids=[n], epoch=0))[0]
        np.testing.assert_allclose(alone, together, atol=2e-5 * np.ptp(alone))


@every
def test_it_keeps_its_place_among_other_steps(name):
    """A flip follows it, and stages and statistics ride on its pass."""
    around = T.RandomCrop((6, 8, 8)), T.Shift((0, 1)), STEPS[name], T.BiasField(), T.Contrast(1.2)
    pipe = Pipeline([*around, T.RandomFlip(p=0.7)], seed=2)
    check(open_target("numpy"), pipe, images(4, *SHAPE[1:]))


def test_several_in_one_chain(target):
    steps = [STEPS[name] for name in OF_EACH_KIND[:-1]]
    pipe = Pipeline([T.RandomFlip(), *steps, T.Gamma(1.5, p=0.7), T.RandomFlip()], seed=0)
    check(target, pipe, images(4, *SHAPE[1:]), tolerance=3e-4)


@each_kind
def test_any_strides(target, name):
    x, pipe = images(*SHAPE), Pipeline([STEPS[name]], seed=0)
    for how in ARRANGEMENTS:
        if target.any_strides or "reversed" not in how:
            check(target, pipe, x, arranged(x, how))


@each_kind
@pytest.mark.parametrize(("dtype", "tolerance"), [("i2", 1e-4), ("f2", 2e-3), ("f8", 1e-6)])
def test_other_dtypes(target, name, dtype, tolerance):
    x = images(*SHAPE, dtype=dtype)
    got = check(target, Pipeline([STEPS[name]], seed=0), x, tolerance=tolerance)
    assert got.dtype == ("f4" if dtype == "i2" and name != "shift" else dtype)


@pytest.mark.parametrize("name", ["ghosting", "motion-along-w", "median", "sharpen", "cutout-mean"])
def test_a_volume_of_many_blocks(target, name):
    changes = {"p": 1, "p_channel": 1} | ({"size": (9, 60)} if name == "cutout-mean" else {})
    pipe = Pipeline([dataclasses.replace(STEPS[name], **changes)], seed=3)
    check(target, pipe, images(1, 3, 11, 67, 131))


@every
def test_it_is_stored_replayed_and_drawn_ahead(name, tmp_path):
    pipe, x = Pipeline([T.OneOf([STEPS[name], T.Shift(1)], [3, 1])], seed=0), images(*SHAPE)
    pipe.save(tmp_path / "pipe.toml")
    ahead, alone = Pipeline.load(tmp_path / "pipe.toml"), pickle.loads(pickle.dumps(pipe))
    assert ahead.steps == alone.steps == pipe.steps
    for _ in range(7):
        draw = Draw.from_json(alone.draw(x).to_json())
        np.testing.assert_allclose(got := ahead(x), replay(pipe, draw, x), atol=2e-3)
        assert_same_bits(pipe.apply(draw, x), got)
    assert pipe(x[:0]).shape == (0, *x.shape[1:])
    assert type(getattr(STEPS[name], "steps", [STEPS[name]])[0]).__name__ in pipe.explain(x)


@every
def test_the_loader_gives_what_a_direct_call_gives(name, where):
    cases, pipe = loading.make_cases(), Pipeline([T.RandomCrop((6, 8, 8)), STEPS[name]], seed=0)
    loading.assert_as_whole(PatchLoader(cases, pipe, 2, **where), pipe, cases)


@pytest.mark.parametrize("name", ["shift", "shift-along-h", "transpose"])
def test_a_label_follows_exactly(target, name):
    label = np.random.default_rng(0).integers(2**60, 2**60 + 9, SHAPE)
    pipe, batch = Pipeline([STEPS[name]], seed=0), {"label": target.put(label)}
    got = pipe.apply(draw := pipe.draw(batch), batch)["label"]
    assert_same_bits(target.get(got), np.stack(replay(pipe, draw, label, "label")))


@pytest.mark.parametrize("name", ["local-several", "local-gamma", "defects", "gibbs"])
def test_a_second_image_has_channels_of_its_own(name):
    pipe = Pipeline([STEPS[name]], seed=0, roles={"t2": "image"})
    batch = {"image": images(*SHAPE), "t2": images(3, 3, *SHAPE[2:])}
    got = pipe.apply(draw := pipe.draw(batch), batch)
    np.testing.assert_allclose(got["t2"], replay(pipe, draw, batch["t2"], "image", 2), atol=2e-3)


@pytest.mark.parametrize("most", [1, 4 * 7 * 10 * 10])
@pytest.mark.parametrize("name", ["gibbs", "wedge-along-h"])
def test_a_large_batch_goes_through_the_fft_in_parts(target, name, most, monkeypatch):
    monkeypatch.setattr(fourier, "_MOST_VOXELS", most)
    x, pipe = images(5, *SHAPE[1:]), Pipeline([STEPS[name]], seed=0)
    check(target, pipe, x)
    check(target, pipe, [*x, images(2, 5, 8, 9)])


def test_the_memory_of_an_fft_does_not_follow_the_batch(monkeypatch):
    x, pipe = images(64, 1, 32, 32, 32), Pipeline([T.Gibbs(0.5)])
    monkeypatch.setattr(fourier, "_MOST_VOXELS", x[:2].size)
    pipe(x)
    tracemalloc.start()
    pipe(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes < peak < 1.5 * x.nbytes


def test_local_holds_filters_that_follow_other_steps(target):
    x = np.random.default_rng(0).random((4, 2, 8, 9, 10), "f4")
    pipe = Pipeline([T.Local(T.Compose([T.Shift(1), T.Median(3), T.Median(3)]), {})], seed=0)
    expected = x + 1
    for _ in range(2):
        expected = scipy.ndimage.median_filter(expected, (1, 1, 3, 3, 3))
    np.testing.assert_allclose(target.get(pipe(target.put(x))), expected, atol=1e-5)


def test_a_crop_finds_the_foreground_in_shifted_sections():
    label = np.zeros((20, 1, 8, 40, 40), "u1")
    label[:, 0, 4, 20, 20] = 1
    steps = [T.SliceShift(10, p_slip=1, p_shift=0), T.RandomCrop(4, foreground=1)]
    assert Pipeline(steps, seed=0)({"label": label})["label"].any(axis=(1, 2, 3, 4)).all()


@pytest.mark.parametrize("depth", [1, 2])
def test_motion_keeps_the_mean_along_an_axis_with_fewer_voxels_than_bands(depth):
    x = np.random.default_rng(0).random((depth, 9, 9))
    out = Pipeline([T.Motion()], seed=0)(x)
    np.testing.assert_allclose(out.mean(0), x.mean(0), atol=1e-6)
    assert np.allclose(out, x, atol=1e-6) == (depth == 1)
