import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rpp3d
from rpp3d import Volume
from rpp3d.errors import ArgumentError, ArgumentTypeError

from support import needs
from support.data import assert_same_bits

X = np.random.default_rng(0).normal(size=(2, 9, 11, 13)).astype("f4")


def oblique(seed, shape):
    """An affine with any turn and spacing, whose volume lies about the origin."""
    rng, affine = np.random.default_rng(seed), np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * rng.uniform(0.6, 2, 3)
    affine[:3, 3] = rng.normal(size=3) - affine[:3, :3] @ shape / 2
    return affine


def by_nibabel(plane, affine, reference, order):
    image = needs.module("nibabel").Nifti1Image(plane.astype(float), affine)
    grid = reference.data.shape[1:], reference.affine
    resample = needs.module("nibabel.processing").resample_from_to
    ones = type(image)(np.ones(plane.shape), affine)
    inside = resample(ones, grid, 0, mode="grid-constant").get_fdata()
    return resample(image, grid, order, mode="nearest").get_fdata() * inside


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from(["nearest", "linear"]))
def test_oblique_grids_as_nibabel(target, seed, interpolation):
    volume = Volume(target.put(X), oblique(seed, X.shape[1:]))
    reference = Volume(np.zeros((3, 12, 10, 8), bool), oblique(seed + 1, (12, 10, 8)))
    result = rpp3d.resample_like(volume, reference, interpolation=interpolation)
    expected = [by_nibabel(p, volume.affine, reference, int(interpolation == "linear")) for p in X]
    assert np.any(expected)
    np.testing.assert_allclose(target.get(result.data), expected, atol=1e-5)
    assert (result.affine == reference.affine).all()
    assert not result.is_label


def test_a_label_votes(target):
    classes = np.array([0, 3, 200], "u1")
    label, affine = classes[np.digitize(X[0], [-0.5, 0.5])], oblique(0, X.shape[1:])
    reference = Volume(X, oblique(1, X.shape[1:]))
    result = rpp3d.resample_like(Volume(target.put(label), affine, is_label=True), reference)
    votes = [by_nibabel(label == value, affine, reference, 1) for value in classes[1:]]
    assert_same_bits(target.get(result.data)[0], classes[np.argmax([1 - sum(votes), *votes], 0)])
    assert result.is_label


def test_the_same_grid_from_a_header_in_float32_is_copied():
    affine = oblique(0, X.shape[1:])
    to_old = np.array([[0, -1, 0, 8], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    turned = Volume(X.transpose(0, 3, 1, 2)[:, :, ::-1], affine @ to_old)
    reference = Volume(X, affine.astype("f4"))
    assert_same_bits(rpp3d.resample_like(turned, reference).data, X)


@pytest.mark.parametrize(("shift", "is_same"), [(0.01, True), (0.03, False)])
def test_a_grid_is_copied_just_when_it_passes_for_the_same(shift, is_same):
    volume, moved = Volume(X), np.eye(4)
    moved[2, 3] = shift
    reference = Volume(X, volume.affine @ moved)
    with contextlib.nullcontext() if is_same else pytest.raises(rpp3d.Error):
        rpp3d.io.check_same_grid(volume, reference)
    assert np.array_equal(rpp3d.resample_like(volume, reference).data, X) is is_same


def test_bad_arguments():
    with pytest.raises(ArgumentTypeError, match="volume is a ndarray"):
        rpp3d.resample_like(X, Volume(X))
    with pytest.raises(ArgumentTypeError, match="reference is a ndarray"):
        rpp3d.resample_like(Volume(X), X)
    with pytest.raises(ArgumentError, match="interpolation is 'sinc'"):
        rpp3d.resample_like(Volume(X), Volume(X), interpolation="sinc")
