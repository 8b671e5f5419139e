"""Inputs large enough that their order in memory gets a way of its own through the kernels."""

import numpy as np
import pytest
from scipy import ndimage

import rpp3d
from rpp3d import transforms as T
from rpp3d.backends.launch import Launch
from rpp3d.kernels import memory_order

from support.data import assert_same_bits
from support.formulas import normals
from support.warp_reference import positions, sample, turn

SIZE = (19, 35, 36)
# The axes N, C, D, H, W from the outermost in memory, and the number of channels.
ORDERS = {
    "fortran": ((0, 4, 3, 2, 1), 2),
    "h-innermost": ((0, 1, 2, 4, 3), 2),
    "two-last": ((0, 2, 3, 4, 1), 2),
    "five-last": ((0, 2, 3, 4, 1), 5),
}
orders = pytest.mark.parametrize("order", ORDERS)
turned = pytest.mark.parametrize("order", list(ORDERS)[:2])


def stored(order, size=SIZE):
    axes, channels = ORDERS[order]
    x = np.random.default_rng(0).normal(3, 2, (2, channels, *size)).astype("f4")
    return np.ascontiguousarray(x.transpose(axes)).transpose(np.argsort(axes))


@orders
@pytest.mark.parametrize("shape", [SIZE, (2, 70, 9), (70, 1, 3)], ids=str)
def test_affine(target, order, shape):
    x, matrices = stored(order), np.array([turn(0, SIZE, shape), np.eye(3, 4)])
    got = target.get(rpp3d.warp_affine(target.put(x), matrices, shape, fill=-1))
    for n, c in np.ndindex(x.shape[:2]):
        expected = sample(x[n, c], positions(matrices[n], shape), "linear", fill=-1)
        np.testing.assert_allclose(got[n, c], expected, atol=1e-5)


@turned
@pytest.mark.parametrize("border", ["constant", "reflect"])
def test_a_crop_that_leaves_the_volume(target, order, border):
    x, start = stored(order), np.array([[-3, 2, -1], [1, -4, 5]])
    got = target.get(rpp3d.crop(target.put(x), start, SIZE, border=border, fill=-0.0))
    options = {"constant_values": -0.0} if border == "constant" else {}
    for n, first in enumerate(start + 8):
        padded = np.pad(x[n], [(0, 0), *[(8, 8)] * 3], border, **options)
        assert_same_bits(got[n], padded[:, *map(slice, first, first + SIZE)])


@turned
def test_normalize_into_a_new_array_and_in_place(target, order):
    x = stored(order)
    expected = (x - x.mean((2, 3, 4), "f8", keepdims=True)) / x.std((2, 3, 4), "f8", keepdims=True)
    given = target.put(x)
    np.testing.assert_allclose(target.get(rpp3d.normalize(given)), expected, atol=1e-5)
    np.testing.assert_allclose(target.get(rpp3d.normalize(given, out=given)), expected, atol=1e-5)


def test_noise_follows_the_voxel_and_not_its_address(target):
    x = stored("fortran")
    expected = x + 2 * np.stack([normals(seed, x.shape[1:]) for seed in (5, 6)])
    inside = np.pad(x, [(0, 0), (0, 0), *[(1, 1)] * 3]).copy()[:, :, 1:-1, 1:-1, 1:-1]
    for given in (x, inside):
        got = target.get(rpp3d.gaussian_noise(target.put(given), 2, seed=[5, 6]))
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_a_pipeline_that_measures_what_it_turns(target):
    x = stored("fortran")
    got = target.get(rpp3d.Pipeline([T.Clip(1, 4), T.Normalize()])(target.put(x)))
    y = x.clip(1, 4).astype("f8")
    expected = (y - y.mean((2, 3, 4), keepdims=True)) / y.std((2, 3, 4), keepdims=True)
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_blurring_a_thin_slab(target):
    x, sigma = stored("fortran", (4, 70, 9)).copy(), (0.5, 1, 0.7)
    expected = ndimage.gaussian_filter(x, (0, 0, *sigma), mode="mirror", truncate=3)
    np.testing.assert_allclose(
        target.get(rpp3d.gaussian_blur(target.put(x), sigma)), expected, atol=1e-5
    )


@turned
def test_max_pool(target, order):
    x = stored(order, (20, 34, 36))
    expected = x.reshape(2, 2, 10, 2, 17, 2, 18, 2).max((3, 5, 7))
    assert_same_bits(target.get(rpp3d.max_pool(target.put(x), rpp3d.Window(2))), expected)


@pytest.mark.parametrize("channels", [(3, 1), (4, 8), (2, 1, 1, 5, 2), (1,) * 6], ids=str)
def test_joining_channels_that_lie_last(target, channels):
    rng = np.random.default_rng(0)
    parts = [rng.random((4, 7, 9, 11, c), "f4")[::2] for c in channels]
    for arrays in (parts, [part.copy() for part in parts]):
        got = rpp3d.concat(target.put(arrays), "C", layout="NDHWC")
        assert_same_bits(target.get(got), np.concatenate(arrays, -1))


def test_planes_that_share_cache_lines_take_turns(target, monkeypatch):
    monkeypatch.setattr(memory_order, "_CACHED_BYTES", 0)
    x, in_turns, launch = stored("five-last", (21, 45, 39)), set(), Launch.__call__

    def record(self, *buffers, **options):
        if ("INTERLEAVED", 5) in self.kernel.macros:
            in_turns.add(self.kernel.family)
        launch(self, *buffers, **options)

    monkeypatch.setattr(Launch, "__call__", record)
    got = target.get(rpp3d.percentile(target.put(x), 30))
    np.testing.assert_allclose(got, np.percentile(x, 30, (2, 3, 4)), 1e-6)
    got = target.get(rpp3d.Pipeline([T.Median(3), T.Normalize()])(target.put(x)))
    expected = ndimage.median_filter(x, (1, 1, 3, 3, 3))
    expected -= expected.mean((2, 3, 4), keepdims=True)
    np.testing.assert_allclose(got, expected / expected.std((2, 3, 4), keepdims=True), atol=1e-4)
    assert in_turns == ({"percentile", "neighbours", "pointwise"} if target.gpu else set())


def test_mixing_fortran_samples(target):
    x, pipe = stored("fortran"), rpp3d.Pipeline([T.MixUp()], seed=1)
    drawn = (draw := pipe.draw(x)).steps[0][1]
    share, partners = drawn["share"].reshape(-1, 1, 1, 1, 1), drawn["order"].argsort()
    assert partners.tolist() == [1, 0]
    got = target.get(pipe.apply(draw, target.put(x)))
    np.testing.assert_allclose(got, share * x + (1 - share) * x[::-1], atol=1e-5)
