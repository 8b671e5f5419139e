"""Reorient, CropToContent, and the options with which scans are prepared."""

import itertools

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rpp3d
from rpp3d import Pipeline, Volume, presets
from rpp3d import transforms as T
from rpp3d.errors import ArgumentError

from support import needs
from support.data import assert_same_bits, in_layout

X = np.random.default_rng(0).normal(size=(2, 7, 9, 11)).astype("f4")
KJI = [2, 1, 0, 3]
CODES = [
    "".join(codes)
    for pairs in itertools.permutations(["RL", "AP", "SI"])
    for codes in itertools.product(*pairs)
]


def oblique(degrees):
    affine = np.diag([1.0, 2, 3, 1])
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ affine[:3, :3]
    affine[:3, 3] = 4, -5, 6
    return affine


@pytest.mark.parametrize("degrees", [(0, 0, 0), (100, 15, 190)])
def test_reorient_to_every_code_as_nibabel(degrees):
    nibabel, affine = needs.module("nibabel"), oblique(degrees)
    image, own = nibabel.Nifti1Image(X.T, affine), nibabel.io_orientation(affine)
    for codes in CODES:
        turn = nibabel.orientations.ornt_transform(own, nibabel.orientations.axcodes2ornt(codes))
        expected = image.as_reoriented(turn)
        got = Pipeline([T.Reorient(codes)])(Volume(X, affine[:, KJI]))
        assert_same_bits(got.data, np.asarray(expected.dataobj).T)
        np.testing.assert_allclose(got.affine, expected.affine[:, KJI], atol=1e-9)


def test_reorienting_resampling_cropping_and_turning_are_one_map(target, launches):
    steps = [T.Reorient(), T.CropToContent(), T.Resample(1), T.RandomCrop(4), T.RandomAffine(9)]
    pipe, scan = Pipeline(steps), Volume(target.put(X), oblique((100, 15, 190)))
    draw = pipe.draw(scan)
    launches.clear()
    assert pipe.apply(draw, scan).data.shape == (2, 4, 4, 4)
    assert [family for family, _ in launches] == ["warp"]


def test_reorient_needs_to_know_the_axes():
    with pytest.raises(ArgumentError, match="Reorient: only Volumes and files"):
        Pipeline([T.Reorient()])(X)
    with pytest.raises(ArgumentError, match="axes"):
        T.Reorient("RLS")


def with_content(shape, box):
    x = np.full((2, *shape), -3, "f4")
    x[(0, *(s.start for s in box))] = x[(1, *(s.stop - 1 for s in box))] = 1
    return x + np.random.default_rng(0).random(x.shape, "f4")


def test_crop_to_content_as_scipy_finds_it(target, layout):
    x = [
        with_content((40, 30, 35), np.s_[3:38, 0:9, 7:35]),
        with_content((5, 6, 7), np.s_[2:3, 1:5, 3:4]),
    ]
    x.append(np.full((2, 3, 4, 5), -1, "f4"))
    pipe = Pipeline([T.CropToContent(above=0.5, margin=(1, 0, 2))], layout=layout)
    got = target.get(pipe(target.put([in_layout(own, layout) for own in x])))
    for own, sample in zip(got[:2], x, strict=False):
        (box,) = scipy.ndimage.find_objects((sample > 0.5).any(axis=0).astype(int))
        wider = [
            slice(max(s.start - m, 0), s.stop + m) for s, m in zip(box, (1, 0, 2), strict=True)
        ]
        assert_same_bits(own, in_layout(sample[:, *wider], layout))
    assert_same_bits(got[2], in_layout(x[2], layout))


@given(st.integers(1, 20), st.integers(0, 19), st.integers(1, 20), st.integers(1, 9))
def test_a_multiple_holds_the_content_and_pads_only_if_it_must(size, first, length, multiple):
    first = min(first, size - 1)
    label = np.zeros((1, 1, size), "u1")
    label[..., first : first + length] = 1
    batch = {"image": np.arange(1.0, size + 1).reshape(label.shape), "label": label}
    out = Pipeline([T.CropToContent("label", multiple=(1, 1, multiple))])(batch)
    assert out["label"].sum() == label.sum()
    assert out["label"].size == -(-int(label.sum()) // multiple) * multiple
    assert np.count_nonzero(out["image"]) == min(size, out["label"].size)


def test_content_is_measured_after_the_earlier_steps(target):
    x = with_content((9, 10, 11), np.s_[2:5, 3:9, 1:4])
    x[:, 0, 0, 0] = 100
    steps = [T.Pointwise(lambda x: np.where(x > 50, -9, x)), T.RandomFlip("HW", p=1)]
    pipe = Pipeline([*steps, T.CropToContent(), T.Shift(0)])
    got = pipe.apply(draw := pipe.draw(target.put(x)), target.put(x))
    assert_same_bits(target.get(got), x[:, 2:5, 3:9, 1:4][..., ::-1, ::-1])
    expected = np.zeros_like(x)
    expected[:, 2:5, 3:9, 1:4] = x[:, 2:5, 3:9, 1:4]
    assert_same_bits(target.get(pipe.invert(draw, got)), expected)


def test_mistakes_with_content_are_named():
    with pytest.raises(ArgumentError, match="CropToContent: key is 'mask'"):
        Pipeline([T.CropToContent("mask")])(X)
    x = np.stack([with_content((4, 4, 4), np.s_[0:n, 0:2, 0:2]) for n in (2, 3)])
    with pytest.raises(ArgumentError, match="pass the samples as a list"):
        Pipeline([T.CropToContent()])(x)


def test_antialiasing_is_that_of_torch_and_spares_the_label(target):
    torch, label = needs.module("torch"), (X[:1] > 0).astype("u1")
    batch = {"image": target.put(X), "label": target.put(label)}
    got = Pipeline([T.Resize({"H": 3, "W": 4}, antialias=True)], label_interpolation="nearest")(
        batch
    )
    resize = torch.nn.functional.interpolate
    expected = resize(torch.tensor(X), (3, 4), mode="bilinear", antialias=True)
    np.testing.assert_allclose(target.get(got["image"]), expected, atol=1e-5)
    nearest = resize(torch.tensor(label), (3, 4), mode="nearest-exact")
    assert_same_bits(target.get(got["label"]), nearest.numpy())


def test_a_spacing_in_micrometres():
    stack = Volume(X, np.diag([0.38e-3] * 3 + [1]))
    with pytest.warns(UserWarning, match="unit='um'"):
        assert Pipeline([T.Resample(0.76)])(stack).data.shape == (2, 1, 1, 1)
    got = Pipeline([T.Resample({"D": 0.19}, unit="um")])(stack)
    expected = scipy.ndimage.zoom(X, (1, 2, 1, 1), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(got.data, expected, atol=1e-5)


def test_an_elastic_magnitude_in_millimetres():
    draw = Pipeline([T.RandomElastic(6, unit="mm")], seed=0).draw(X, spacing=(6, 2, 0.5))
    largest = abs(draw.steps[0][1]["points"]).reshape(-1, 3).max(axis=0)
    np.testing.assert_allclose(largest, (1, 3, 12), rtol=0.03)


def test_a_thin_label_survives_by_nearest(target):
    label = np.zeros((1, 21, 21, 21), "u1")
    label[0, :, 10, 10] = 3
    steps = [T.RandomAffine(degrees={"D": 20}, shift={"H": 0.45, "W": 0.45})]
    voted, nearest = (
        target.get(Pipeline(steps, label_interpolation=how)({"label": target.put(label)})["label"])
        for how in ("label", "nearest")
    )
    assert not voted.any()
    assert (nearest == 3).any(axis=(2, 3)).all()


def test_a_fill_with_the_minimum(target, layout):
    x, label = np.stack([X, X + 5]), np.ones((2, 1, *X.shape[1:]), "i2")
    batch = {
        "image": target.put(in_layout(x, layout)),
        "label": target.put(in_layout(label, layout)),
    }
    got = Pipeline([T.Pad(1, fill="minimum")], layout=layout)(batch)
    expected = [[np.pad(plane, 1, constant_values=plane.min()) for plane in own] for own in x]
    assert_same_bits(target.get(got["image"]), in_layout(np.array(expected), layout))
    assert target.get(got["label"]).sum() == label.sum()


def test_a_dtype_for_each_key():
    pipe = Pipeline([T.RandomFlip(p=0)], dtype={"label": "int64"})
    out = pipe({"image": X, "label": (X > 0).astype("u1")})
    assert_same_bits(out["label"], (X > 0).astype("i8"))
    assert out["image"].dtype == X.dtype
    with pytest.raises(ArgumentError, match="did you mean 'label'"):
        Pipeline([], dtype={"labl": "int64"})


@pytest.mark.parametrize(
    ("edition", "necrosis", "oedema", "enhancing"),
    [("decathlon", 3, 1, 2), (2021, 1, 2, 4), (2023, 1, 2, 3)],
)
def test_each_edition_of_brats(edition, necrosis, oedema, enhancing):
    for value, expected in ((necrosis, [1, 1, 0]), (oedema, [0, 1, 0]), (enhancing, [1, 1, 1])):
        batch = {"image": X, "label": np.full((1, *X.shape[1:]), value, "u1")}
        assert presets.brats(1, edition=edition)(batch)["label"].ravel().tolist() == expected


def test_invert_by_nearest_gives_only_values_that_there_were():
    pipe = Pipeline([T.Resize((4, 5, 6))])
    draw, small = pipe.draw(X), rpp3d.resize(X, (4, 5, 6))
    zoom = np.divide(X.shape, small.shape)
    expected = scipy.ndimage.zoom(small, zoom, order=0, mode="nearest", grid_mode=True)
    assert_same_bits(pipe.invert(draw, small, interpolation="nearest"), expected)


def test_invert_gives_one_array_back_although_the_contents_differ():
    x = np.ones((2, 1, 8, 8, 8), "f4")
    x[0, 0, :2] = 0
    pipe = Pipeline([T.CropToContent(), T.GaussianBlur(1), T.Resize(6)])
    np.testing.assert_allclose(pipe.invert(pipe.draw(x), pipe(x)), x, atol=1e-6, strict=True)
