"""What the kernels should give, in plain NumPy and float64. The last three axes are D, H and W."""

import itertools
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.seeds import mix

Array = NDArray[Any]
VOLUME = (-3, -2, -1)


def normalize(x: Array, axes: tuple[int, ...] = VOLUME) -> Array:
    x = x.astype(float)
    result: Array = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    return result


def contrast(x: Array, factor: float) -> Array:
    mean, low, high = (f(x, VOLUME, keepdims=True) for f in (np.mean, np.min, np.max))
    result: Array = np.clip((x - mean) * factor + mean, low, high)
    return result


def gamma(x: Array, exponent: float) -> Array:
    low, spread = (f(x.astype(float), VOLUME, keepdims=True) for f in (np.min, np.ptp))
    result: Array = ((x - low) / spread) ** exponent * spread + low
    return result


def noise(seed: int, shape: tuple[int, ...]) -> Array:
    """For one sample (C, D, H, W); see random.h."""
    high, low = np.array(divmod(int(mix(np.array([seed], np.uint64))[0]), 2**32), np.uint32)
    number = 2 * np.arange(shape[0], dtype=np.uint32)[:, None]
    x = np.arange(np.prod(shape[1:]), dtype=np.uint32) + low + number * 0x9E3779B9
    x = (x ^ x >> 17) * 0xED5AD4BB
    x = (x ^ x >> 11 ^ (high + number * 0x85EBCA6B)) * 0xAC4C1B51
    bits = ((x ^ x >> 15) * 0x31848BAB).view(np.int32)
    result: Array = np.vectorize(NormalDist().inv_cdf)(((bits >> 7 | 1) / 2**24 + 1) / 2)
    return result.reshape(shape)


def _along_axes(x: Array, matrices: Sequence[Array]) -> Array:
    """Each matrix has a row of weights for each result along its axis."""
    result: Array = np.einsum("...dhw,id,jh,kw->...ijk", x.astype(float), *matrices, optimize=True)
    return result


def blur(x: Array, sigma: float) -> Array:
    radius = int(3 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = [np.pad(np.eye(n), [(radius, radius), (0, 0)], "reflect") for n in x.shape[-3:]]
    windows = [np.lib.stride_tricks.sliding_window_view(p, len(taps), 0) for p in padded]
    return _along_axes(x, [window @ taps / taps.sum() for window in windows])


def resize(x: Array, shape: Sequence[int]) -> Array:
    """With a triangle that widens where an axis shrinks."""
    matrices = []
    for old, new in zip(x.shape[-3:], shape, strict=True):
        distance = np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * old / new
        weights = np.maximum(1 - abs(distance) / max(old / new, 1), 0)
        matrices.append(weights / weights.sum(axis=1, keepdims=True))
    return _along_axes(x, matrices)


def _corners(x: Array, at: Array) -> Iterator[tuple[Array, Array]]:
    """The values and weights of the eight voxels around positions (3, D, H, W); 0 lies outside."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 3) + [(1, 1)] * 3)
    for corner in itertools.product((0, 1), repeat=3):
        index = np.floor(at).astype(int) + np.reshape(corner, (3, 1, 1, 1))
        d, h, w = (np.clip(i, -1, n) + 1 for i, n in zip(index, x.shape[-3:], strict=True))
        yield padded[..., d, h, w], (1 - abs(at - index)).prod(axis=0)


def positions(matrix: Array, shape: Sequence[int]) -> Array:
    result: Array = np.tensordot(matrix[:, :3], np.indices(shape), 1)
    return result + matrix[:, 3].reshape(3, 1, 1, 1)


def linear(x: Array, at: Array) -> Array:
    result: Array = np.sum([values * weights for values, weights in _corners(x, at)], axis=0)
    return result


def vote(labels: Array, at: Array) -> Array:
    """For labels from 0 up, and positions that give no ties."""
    votes = np.stack([linear(labels == label, at) for label in range(labels.max() + 1)])
    votes[0] = 1 - votes[1:].sum(axis=0)  # what lies outside votes for 0
    result: Array = votes.argmax(axis=0).astype(labels.dtype)
    return result
