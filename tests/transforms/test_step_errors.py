"""Bad arguments, batches and draws of the steps for artefacts, filters, sections and labels."""

import re

import numpy as np
import pytest

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T

from support import needs

X = np.random.default_rng(0).random((2, 1, 4, 5, 6), "f4")


def refused(message):
    return pytest.raises(rpp3d.Error, match=re.escape(message))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Spike", {"count": 17}, "count is 17"),
        ("Spike", {"count": (1, 2.5)}, "count is (1, 2.5); the ends must be whole"),
        ("Ghosting", {"axes": ""}, "axes is ''; expected 1 to 3 of the letters"),
        ("Ghosting", {"restore": 2}, "restore is 2"),
        ("Motion", {"axis": "DH"}, "axis is 'DH'"),
        ("Gibbs", {"alpha": (0, 2)}, "alpha[1] is 2"),
        ("MissingWedge", {"angle": 91}, "angle is 91"),
        ("Median", {"size": {"W": 16}}, "size['W'] is 16"),
        ("Sharpen", {"sigma": 500}, "sigma is 500"),
        ("LowResolution", {"scale": 1e-4, "thickness": 1}, "scale and thickness reach a radius"),
        ("HistogramShift", {"points": 2}, "points"),
        ("PoissonNoise", {"rate": -1}, "rate is -1"),
        ("Cutout", {"size": 2, "count": 17}, "count is 17; it must be at most 16"),
        ("Cutout", {"size": 2, "count": 0}, "count is 0; it must be at least 1"),
        ("Cutout", {"size": 2, "fill": "means"}, "fill"),
        ("Cutout", {"size": 2, "fill": "mean", "invert": True}, "invert needs a value"),
        ("Cutout", {"size": 2, "noise_range": (0, 1)}, "noise_range is for fill='noise'"),
        ("Local", {"step": T.RandomFlip()}, "step holds a RandomFlip"),
        ("Local", {"step": T.Compose([T.Shift(1, p=0.5)])}, "step holds a Shift with chances"),
        ("Local", {"step": T.Normalize(mask="label")}, "with a mask"),
        ("Local", {"step": T.Shift(1, keys="a"), "keys": "b"}, "give them once"),
        ("Local", {"step": T.Compose([T.Shift(1), T.Rescale(percentiles=(1, 99))])}, "percentiles"),
        ("SliceShift", {"p_slip": 0.6, "p_shift": 0.6}, "p_slip + p_shift is 1.2"),
        ("SliceDefects", {"p_missing": 1}, "a section takes at most one"),
        ("MixUp", {"alpha": 0}, "alpha is 0"),
        ("OneHot", {"classes": 0}, "classes"),
        ("RandomMorphology", {"radius": 16}, "radius is 16"),
        ("RandomMorphology", {"operations": ["dilation"]}, "operations[0]"),
        ("DropComponent", {"classes": [0, 1]}, "expected labels above 0"),
        ("LabelsToImage", {"mean": T.Normal(0, 1)}, "expected a number or (low, high)"),
        ("LabelsToImage", {"tissues": [{"mean": 1}]}, "tissues[0] has no key 'labels'"),
        ("LabelsToImage", {"tissues": [{"labels": 1}] * 2}, "names a label twice"),
        ("RandomTranspose", {"axes": "W"}, "axes is 'W'"),
        ("RandomAffine", {"degrees": "any"}, "degrees"),
        ("Uniform", {"low": 0, "high": 1, "log": True}, "with log it must be positive"),
        ("Choice", {"values": [T.Choice([1])]}, "is a Choice itself"),
    ],
)
def test_a_bad_argument_is_named(name, arguments, message):
    with refused(message) as caught:
        getattr(T, name)(**arguments)
    assert str(caught.value).startswith(name)


@pytest.mark.parametrize(
    ("step", "shape", "message"),
    [
        (T.Ghosting(), (1, 1, 8193), "8193 voxels; the limit is 8192"),
        (T.Local(T.Clip([0, 0])), (3, 3, 3), "low has 2 values, for 1 channels"),
        (T.LabelsToImage(), (3, 3, 3), "no label named 'label'"),
        (T.RandomMorphology(), (3, 3, 3), "no label named 'label'"),
    ],
)
def test_a_batch_that_does_not_suit_is_refused(step, shape, message):
    with refused(message):
        Pipeline([step])(np.zeros(shape, "f4"))


@pytest.mark.parametrize("step", [T.Cutout({"D": 1}, fill="mean"), T.SliceDefects()], ids=str)
def test_a_box_with_too_many_voxels_is_refused_while_drawing(step):
    pipe = Pipeline([step])
    pipe.draw(np.broadcast_to(np.int8(1), (2, 2**16, 2**15 - 1)))
    with refused("has 2147483648 voxels; the limit is 2147483647"):
        pipe.draw(np.broadcast_to(np.int8(1), (2, 2**16, 2**15)))


@pytest.mark.parametrize(
    ("step", "name", "value"),
    [
        (T.Ghosting(), "axis", 3),
        (T.Median(3), "size", 5),
        (T.Median(3), "size", 0),
        (T.Sharpen(sigma=1), "sigma", 9),
        (T.HistogramShift(), "pieces", 0),
        (T.Local(T.Gamma(2)), "0_exponent", -1),
        (T.SliceDefects(), "defect", 4),
        (T.MixUp(), "share", 2),
        (T.RandomMorphology(), "radius", 99),
        (T.RandomMorphology(), "operation", -1),
        (T.RandomTranspose(), "order", 0),
    ],
)
def test_an_edited_draw_that_cannot_run_is_refused(step, name, value):
    pipe, batch = Pipeline([step]), {"image": X, "label": X > 0.5}
    (draw := pipe.draw(batch)).steps[0][1][name][...] = value
    with pytest.raises(rpp3d.Error, match=r"must|planned"):
        pipe.apply(draw, batch)


def test_boxes_that_an_edit_has_moved_outside_are_cut_at_the_faces(target):
    pipe = Pipeline([T.Cutout(3, fill="mean")])
    (draw := pipe.draw(X)).steps[0][1]["start"][...] = (-1, 3, 4)
    expected = X.copy()
    expected[..., :2, 3:, 4:] = X[..., :2, 3:, 4:].mean((2, 3, 4), keepdims=True)
    np.testing.assert_allclose(target.get(pipe.apply(draw, target.put(X))), expected, atol=1e-6)


def test_points_cannot_follow_shifted_sections():
    pipe = Pipeline([T.SliceShift()], roles={"points": "points"})
    with refused("SliceShift: points, boxes and vectors cannot follow it"):
        pipe({"image": X, "points": np.zeros((2, 1, 3))})


@pytest.mark.parametrize("step", [T.Gibbs(0.5), T.MissingWedge(50)])
def test_explain_names_the_framework_whose_fft_is_called(step):
    pipe, jax = Pipeline([step]), needs.module("jax.numpy")
    assert "NumPy's own FFT" in pipe.explain(X) and "JAX's own FFT" in pipe.explain(jax.asarray(X))
    np.testing.assert_allclose(pipe(jax.asarray(X)), pipe(X), atol=1e-5)


def test_a_bare_label_is_refused_if_an_image_would_be_lost():
    label = rpp3d.Volume(np.ones((1, 3, 3, 3), "u1"), np.eye(4), is_label=True)
    with refused("pass it as {'label'"):
        Pipeline([T.LabelsToImage()])(label)
