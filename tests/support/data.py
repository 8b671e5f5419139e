"""Test data, and comparisons of it."""

import numpy as np


def noise(shape, dtype, seed=0):
    """Random bits, which for floats take in NaNs with payloads and denormals."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    count = int(np.prod(shape)) * dtype.itemsize
    return rng.integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


def assert_same_bits(got, expected):
    if isinstance(expected, list):
        assert type(got) is list
        for one, other in zip(got, expected, strict=True):
            assert_same_bits(one, other)
        return
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    bits = f"u{got.itemsize}"
    np.testing.assert_array_equal(got.view(bits), expected.view(bits))


def in_layout(x, layout):
    """A dense copy of an NCDHW batch or sample."""
    return np.ascontiguousarray(np.moveaxis(x, -4, -1) if layout == "NDHWC" else x)


def guarded(shape, dtype, skew=0, seed=1):
    """Random bytes, and an array in their middle that starts `skew` bytes off alignment."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    whole = noise(size + 128, np.uint8, seed)
    return whole, whole[64 + skew : 64 + skew + size].view(dtype).reshape(shape)


def _padded(x):
    whole = noise(tuple(n + 3 for n in x.shape), x.dtype, seed=2)
    return whole[tuple(slice(1, n + 1) for n in x.shape)]


# Each makes an array of the same shape and dtype, laid out in another way.
ARRANGEMENTS = {
    "padded": _padded,
    "fortran": lambda x: np.empty_like(x, order="F"),
    "channels-last": lambda x: np.moveaxis(np.moveaxis(x, -4, -1).copy(), -1, -4),
    "reversed": lambda x: np.flip(x.copy()),
    "reversed-rows": lambda x: x.copy()[..., ::-1, :],
    "every-other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "swapped": lambda x: x.swapaxes(-1, -2).copy().swapaxes(-1, -2),
}


def arranged(x, name):
    view = ARRANGEMENTS[name](x)
    view[...] = x
    return view
