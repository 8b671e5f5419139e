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


def normals(seed, shape, stream=0):
    """The noise that a seed must always give, with SciPy's quantile function."""
    high, low = divmod(_mix64(seed), 2**32)
    number = 2 * np.arange(shape[0], dtype=np.uint32)[:, None] + stream
    x = np.arange(np.prod(shape[1:]), dtype=np.uint32) + low + number * 0x9E3779B9
    x = (x ^ x >> 17) * 0xED5AD4BB
    x = (x ^ x >> 11 ^ (high + number * 0x85EBCA6B)) * 0xAC4C1B51
    bits = ((x ^ x >> 15) * 0x31848BAB).view(np.int32)
    return scipy.special.ndtri(((bits >> 7 | 1) / 2**24 + 1) / 2).reshape(shape)
