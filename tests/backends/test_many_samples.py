"""Batches so long that a GPU writes out their table of jobs itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d.backends import tables

from support import formulas
from support.data import assert_same_bits

COUNT = 1100
RNG = np.random.default_rng(0)
X = RNG.normal(3, 2, (COUNT, 2, 2, 3, 8)).astype("f4")


def test_crops_at_each_samples_own_start(target):
    start = RNG.integers(0, (1, 2, 4), (COUNT, 3))
    expected = [x[:, :, h : h + 2, w : w + 5] for x, (_, h, w) in zip(X, start, strict=True)]
    assert_same_bits(target.get(rpp3d.crop(target.put(X), start, (2, 2, 5))), np.stack(expected))


@pytest.mark.parametrize("shape", [(COUNT, 1), (1, 2), (COUNT, 2)], ids=str)
def test_parameters_by_sample_and_channel(target, shape):
    mean = RNG.normal(size=shape)
    expected = (X - mean[..., None, None, None]) / X.std(**formulas.VOLUME)
    got = target.get(rpp3d.normalize(target.put(X), mean))
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_matrix_for_each_sample(target):
    part = RNG.random(COUNT) * (RNG.random(COUNT) < 0.5)  # half of the maps are exact
    matrices = np.eye(3, 4) + part[:, None, None] * np.eye(3, 4, 3)
    got = target.get(rpp3d.warp_affine(target.put(X), matrices, (1, 3, 8)))
    part = part[:, None, None, None]
    np.testing.assert_allclose(got[:, :, 0], (1 - part) * X[:, :, 0] + part * X[:, :, 1], atol=1e-5)


@given(st.integers(1, 9), st.integers(0, 2**64 - 1), st.integers(0, 2519), st.integers(0, 7))
def test_one_odd_job_rules_out_a_series(period, step, job, word):
    turn, place = np.divmod(np.arange(2520 * 8, dtype=np.uint64), np.uint64(period * 8))
    words = (place * place + turn * np.uint64(step)).reshape(-1, 8)
    jobs = words.view([("words", "u8", 8)]).ravel()
    assert tables.find_series(jobs).shared["period"] == period
    words[job, word] ^= np.uint64(1)
    assert tables.find_series(jobs) is None
