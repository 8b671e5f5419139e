"""Rescale, and Normalize within a mask."""

import pickle
import re

import numpy as np
import pytest
import scipy.interpolate
from hypothesis import given, settings
from hypothesis import strategies as st

from rpp3d import Draw, Pipeline, Volume
from rpp3d import transforms as T
from rpp3d.data import PatchLoader
from rpp3d.errors import ArgumentError
from rpp3d.transforms import Rescale

from support.data import arranged, assert_same_bits, in_layout


def images(*shape, dtype="f4"):
    return np.random.default_rng(shape).normal(20, 50, shape).astype(dtype)


def rescaled(x, low=0, high=1, *, percentiles=(0, 100), clip=True, nonzero=False):
    x = x.astype(float)
    counted = np.where(nonzero & (x == 0), np.nan, x)
    start, end = np.nanpercentile(counted, percentiles, axis=(-3, -2, -1), keepdims=True)
    low, high = np.reshape(low, (-1, 1, 1, 1)), np.reshape(high, (-1, 1, 1, 1))
    y = (x - start) / (end - start) * (high - low) + low
    return np.where(nonzero & (x == 0), 0, y.clip(low, high) if clip else y)


def normalized(x, mask, nonzero=False):
    x = x.astype(float)
    where = {"axis": (-3, -2, -1), "keepdims": True, "where": (mask > 0) & ~(nonzero & (x == 0))}
    return np.where(nonzero & (x == 0), 0, (x - x.mean(**where)) / x.std(**where))


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, 2e-5, 2e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"low": (-1, 2), "high": 3, "nonzero": True},
        {"percentiles": (5, 90)},
        {"low": -1, "percentiles": (0.5, 100), "clip": False, "nonzero": True},
    ],
    ids=str,
)
def test_rescale_as_numpy(target, layout, options):
    x = images(2, 2, 5, 6, 8, dtype="i2")
    x[..., :3] = 0
    got = target.get(
        Pipeline([Rescale(**options)], layout=layout)(target.put(in_layout(x, layout)))
    )
    assert got.dtype == np.float32
    assert_close(got, in_layout(rescaled(x, **options), layout))


@settings(max_examples=10)
@given(st.floats(0, 49), st.floats(51, 100), st.booleans(), st.sampled_from(["padded", "fortran"]))
def test_any_percentiles_of_views(lower, upper, clip, arrangement):
    x, options = images(2, 2, 5, 6, 8), {"percentiles": (lower, upper), "clip": clip}
    got = Pipeline([Rescale(**options)])(arranged(x, arrangement))
    np.testing.assert_allclose(got, rescaled(x, **options), 1e-4, 1e-4)


@pytest.mark.parametrize("percentiles", [(0, 100), (1, 99)])
def test_constant_channels_and_nan(target, percentiles):
    x = np.zeros((2, 2, 5, 6, 8), "i2")
    x[0] = 7
    for nonzero, of_zeros in ((False, 2), (True, 0)):
        pipe = Pipeline([Rescale(2, 3, percentiles=percentiles, nonzero=nonzero)])
        got = target.get(pipe(target.put(x)))
        assert (got[0] == 2).all()
        assert (got[1] == of_zeros).all()
    x = images(2, 2, 5, 6, 8)
    x[0, 1, 2, 3, 4] = np.nan
    assert np.isnan(pipe(x)).mean(axis=(2, 3, 4)).tolist() == [[0, 1], [0, 0]]


def test_percentiles_between_other_steps_for_some_planes_of_a_list(target):
    x = [images(2, 40, 30, 30), *(images(2, 4 + n, 6, 8) for n in range(5))]
    some = Rescale(percentiles=(10, 80), p=0.7, p_channel=0.7)
    pipe = Pipeline([T.Pad(1), some, T.Shift(1), T.RandomFlip("W", p=1)], seed=1)
    draw = pipe.draw(target.put(x))
    values = draw.steps[1][1]
    on = values["on"][:, None] & values["channels"]
    assert on[0].any()
    assert not on.all()
    for got, sample, own in zip(target.get(pipe.apply(draw, target.put(x))), x, on, strict=True):
        padded = np.pad(sample, [(0, 0), *[(1, 1)] * 3])
        expected = np.where(
            own[:, None, None, None], rescaled(padded, percentiles=(10, 80)), padded
        )
        assert_close(got, expected[..., ::-1] + 1)


@pytest.mark.parametrize("nonzero", [False, True])
@pytest.mark.parametrize("channels", [1, 2])
def test_normalize_within_a_mask(target, layout, nonzero, channels):
    x, mask = images(2, 2, 30, 35, 36) + 1000, images(2, channels, 30, 35, 36, dtype="i2") // 50
    x[..., :9] = 0
    expected = in_layout(normalized(x, mask, nonzero), layout)
    batch = {
        "image": target.put(in_layout(x, layout)),
        "label": target.put(in_layout(mask, layout)),
    }
    got = Pipeline([T.Normalize(mask="label", nonzero=nonzero)], layout=layout)(batch)
    assert_close(target.get(got["image"]), expected)
    assert_same_bits(target.get(got["label"]), in_layout(mask, layout))


def test_a_mask_leaves_out_nan_and_an_empty_one_changes_nothing(target):
    x, mask = images(2, 2, 5, 6, 8), np.zeros((2, 1, 5, 6, 8), "i2")
    mask[0, :, 1:], x[0, :, 0] = 1, np.nan
    batch = {"image": target.put(x), "label": target.put(arranged(mask, "padded"))}
    got = target.get(Pipeline([T.Normalize(mask="label")])(batch)["image"])
    assert_close(got[0], normalized(x[0], mask[0]))
    assert_same_bits(got[1], x[1])


def test_an_image_as_the_mask_for_some_planes_of_lists(target):
    first, second = ([images(c, 4 + n, 6, 8) for n in range(6)] for c in (1, 2))
    step = T.Normalize(std=(1, 2, 4), mask="a", p=0.7, p_channel=0.7)
    pipe = Pipeline([T.RandomFlip("W", p=1), step], seed=1, roles={"a": "image", "b": "image"})
    batch = {"a": target.put(first), "b": target.put(second)}
    draw = pipe.draw(batch)
    values, got = draw.steps[1][1], pipe.apply(draw, batch)
    on = values["on"][:, None] & values["channels"]
    assert 0 < on.mean() < 1
    for n, x in enumerate(map(np.concatenate, zip(first, second, strict=True))):
        centred = x - x.mean(axis=(1, 2, 3), keepdims=True, where=x[:1] > 0)
        expected = np.where(
            on[n].reshape(3, 1, 1, 1), centred / np.reshape(step.std, (3, 1, 1, 1)), x
        )
        both = np.concatenate([target.get(got[key][n]) for key in "ab"])
        assert_close(both, expected[..., ::-1])


STEPS = [Rescale(), Rescale(percentiles=(1, 99)), T.Normalize(mask="label")]


def labelled(*shape):
    return {"image": images(*shape), "label": images(*shape, dtype="i2") // 50}


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_explain_lists_the_launches(launches, step):
    pipe, batch = Pipeline([T.Shift(1), step]), labelled(2, 2, 5, 6, 8)
    passes = sum(map(int, re.findall(r"at most (\d+) pass", pipe.explain(batch))))
    pipe(batch)
    assert passes == sum(family != "statistics" for family, _ in launches)


def test_explain_has_a_pass_for_each_digit_of_a_large_volume():
    text = Pipeline([Rescale(percentiles=(1, 99))]).explain(images(1, 1, 70, 64, 64))
    assert "at most 4 passes" in text
    assert "takes percentiles, digit 3 of 3" in text


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_files_pickles_and_the_loader(tmp_path, step):
    pipe, case = Pipeline([step, T.RandomCrop(4)], seed=0), labelled(2, 5, 6, 8)
    draw = pipe.draw(case, ids=0, epoch=0)
    expected = pipe.apply(draw, case)["image"]
    pipe.save(tmp_path / "pipe.toml")
    for other in (Pipeline.load(tmp_path / "pipe.toml"), pickle.loads(pickle.dumps(pipe))):
        assert other.steps == pipe.steps
        assert_same_bits(other.apply(Draw.from_json(draw.to_json()), case)["image"], expected)
    cases = [{key: Volume(data) for key, data in case.items()}]
    (loaded,) = PatchLoader(cases, pipe, 1, shuffle=False, device="cpu")
    assert_close(loaded["image"][0], expected)


def test_bad_arguments():
    for percentiles in ((50, 50), (99, 1), (1,), (0, 101)):
        with pytest.raises(ArgumentError, match="Rescale: percentiles"):
            Rescale(percentiles=percentiles)
    with pytest.raises(ArgumentError, match="each low needs a high"):
        Rescale(1, 0)
    with pytest.raises(ArgumentError, match="both given"):
        T.Normalize(0, 1, mask="label")
    batch = {"image": images(3, 4, 5, 6), "label": images(2, 4, 5, 6, dtype="i2")}
    with pytest.raises(ArgumentError, match="Normalize: mask is 'brain'"):
        Pipeline([T.Normalize(mask="brain")])(batch)
    with pytest.raises(ArgumentError, match="has 2 channels, and 'image' has 3"):
        Pipeline([T.Normalize(mask="label")])(batch)


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize(
    "percentiles", [(1, *range(10, 91, 10), 99), (0, 60, 100), range(5, 85, 5)]
)
def test_percentiles_go_to_landmarks(target, percentiles, clip):
    x = np.random.default_rng(0).gamma(2, 50, (3, 2, 9, 10, 11)).astype("f4")
    landmarks = np.linspace(0, 10, len(percentiles)) ** 2
    step = T.Rescale(percentiles=percentiles, landmarks=landmarks, clip=clip, p_channel=0.7)
    pipe = Pipeline([step, T.Contrast(1)], seed=0)
    got = target.get(pipe.apply(draw := pipe.draw(x), target.put(x)))
    for n, c in np.ndindex(3, 2):
        expected, knots = x[n, c], np.percentile(x[n, c], percentiles)
        if draw.steps[0][1]["channels"][n, c]:
            curve = scipy.interpolate.make_interp_spline(knots, landmarks, 1)
            expected = curve(expected.clip(knots[0], knots[-1]) if clip else expected)
        np.testing.assert_allclose(got[n, c], expected, atol=1e-4 * np.ptp(expected))


def test_equal_percentiles_make_a_step_between_their_landmarks():
    step = T.Rescale(percentiles=(0, 25, 50, 100), landmarks=(1, 2, 3, 7))
    assert Pipeline([step])(np.array([[[5, 5, 5, 7, 9]]])).tolist() == [[[3, 3, 3, 5, 7]]]
