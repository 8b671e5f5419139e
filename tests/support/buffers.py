"""Buffers with descriptors, and NumPy's view of what they describe."""

import numpy as np

import rpp3d

from support.data import assert_same_bits, noise


class Buffer:
    """Random bytes, among which lie `values` or room for `dims`, with gaps between rows."""

    def __init__(self, target, values, layout=None, offset=32, gap=3):
        dims, dtype = values.shape, values.dtype
        roomy = np.empty([max(n, 1) for n in dims[:-1]] + [dims[-1] + gap], bool)
        self.desc = rpp3d.Descriptor(dims, dtype, layout, roomy.strides, offset)
        self.host = noise(self.desc.required_bytes + 24, "u1", seed=5)
        self.view(self.host)[...] = values
        self.target, self.array = target, target.upload(self.host)

    @classmethod
    def room(cls, target, dims, dtype, layout=None, offset=16, gap=1):
        return cls(target, noise(dims, dtype, seed=7), layout, offset, gap)

    def __iter__(self):
        return iter((self.array, self.desc))

    def view(self, data):
        desc = self.desc
        strides = [s * desc.dtype.itemsize for s in desc.strides]
        return np.ndarray(desc.dims, desc.dtype, data, desc.offset_bytes, strides)

    def read(self):
        return self.view(self.target.download(self.array))

    def assert_holds(self, samples, tolerance=None):
        """Each sample lies at its origin, and every other byte is as it was."""
        data, expected = self.target.download(self.array), self.host.copy()
        for n, sample in enumerate(samples):
            box = (n, *map(slice, sample.shape))
            if tolerance is not None:
                got = self.view(data)[box]
                np.testing.assert_allclose(got.astype("f8"), sample, tolerance, tolerance)
                sample = got
            self.view(expected)[box] = sample
        assert_same_bits(data, expected)

    def assert_unchanged(self):
        self.assert_holds([])


def whole(x):
    """The ROI of a T call that covers all of each sample."""
    return [[0] * (x.ndim - 1) + list(x.shape[1:])] * len(x)


def boxes(x, roi):
    """What the ROI of a T call holds."""
    halves = np.reshape(roi, (len(x), 2, -1))
    return [s[tuple(map(slice, b, b + n))] for s, (b, n) in zip(x, halves, strict=True)]


def volume_boxes(x, roi, layout):
    """What an XYZWHD ROI holds."""
    channels = (slice(None),) * (layout == "NCDHW")
    return [
        sample[(*channels, slice(z, z + d), slice(y, y + h), slice(left, left + w))]
        for sample, (left, y, z, w, h, d) in zip(x, roi, strict=True)
    ]
