"""The intensity ops in float64, on samples with the axes C, D, H, W."""

import numpy as np
import scipy.special

VOLUME = {"axis": (-3, -2, -1), "keepdims": True}


def column(values):
    return np.asarray(values, float).reshape(-1, 1, 1, 1)


def normalize(x):
    x = x.astype(float)
    return (x - x.mean(**VOLUME)) / x.std(**VOLUME)


def contrast(x, factor):
    x = x.astype(float)
    mean = x.mean(**VOLUME)
    return np.clip((x - mean) * column(factor) + mean, x.min(**VOLUME), x.max(**VOLUME))


def gamma(x, exponent, keep_stats=False, invert=False):
    x = x.astype(float) * (-1 if invert else 1)
    low, spread = x.min(**VOLUME), np.ptp(x, **VOLUME)
    y = ((x - low) / np.maximum(spread, 1e-7)) ** column(exponent) * spread + low
    if keep_stats:
        y = normalize(y) * x.std(**VOLUME) + x.mean(**VOLUME)
    return -y if invert else y


def _mix64(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def _mix32(x):
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return x ^ x >> 16


def normals(seed, shape, stream=0):
    """The noise as docs/intensity.md defines it, with SciPy's quantile function."""
    channels = []
    for channel in range(shape[0]):
        key = _mix64((_mix64(seed) + (channel + (stream << 32) + 1) * 0x9E3779B97F4A7C15) % 2**64)
        position = np.arange(np.prod(shape[1:]), dtype=np.uint32) + np.uint32(key % 2**32)
        bits = _mix32(_mix32(position) ^ np.uint32(key >> 32)).view(np.int32)
        channels.append(scipy.special.ndtri(((bits >> 7 | 1) / 2**24 + 1) / 2))
    return np.reshape(channels, shape)
