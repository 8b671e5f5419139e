"""The artefacts of MRI that multiply k-space along one axis, and so need no FFT of the volume."""

import functools

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.filter.circulant import convolve_around, taps_of
from rpp3d.kernels.filter.dense import DenseFilter, temporary
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.warp.warp import Warp, WarpArgs


class Ghosts(DenseFilter):
    """Takes each plane's axis, number of ghosts and intensity. `restore` spares the centre."""

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue, restore: float) -> None:
        super().__init__(src, dst, epilogue, ("a matrix along its axis",))
        self._restore = restore

    def filter(self, src: Batch, dst: Batch, channels: Ints, *values: Floats) -> None:
        axes, counts, intensities = values[0].T
        axes, taps = axes.astype(np.int64), []
        for size, count, intensity in zip(_lengths(dst, axes), counts, intensities, strict=True):
            taps.append(_ghost_taps(size, int(count), self._restore) * -intensity)
            taps[-1][0] += 1
        convolve_around(src, dst, axes, taps)


def _lengths(planes: Batch, axes: Ints) -> list[int]:
    shape = planes.spec.shape
    lengths: list[int] = shape[np.arange(len(axes)) % len(shape), 1 + axes].tolist()
    return lengths


@functools.lru_cache(maxsize=256)
def _ghost_taps(size: int, count: int, restore: float) -> Floats:
    """The filter that lets only the weakened planes of k-space through."""
    centred = np.zeros(size)
    centred[:: max(size // max(count, 1), 1)] = 1
    if restore:
        spared = max(int(size * restore / 2), 1)
        centred[max(size // 2 - spared, 0) : size // 2 + spared] = 0
    return taps_of(np.fft.ifftshift(centred))


class Movements(DenseFilter):
    """Takes a (3, 4) map from result to source for each of a plane's `count` movements.

    Along `axis`, k-space is cut into bands. The first is the plane's own, and each other is that of
    a moved copy.
    """

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue, count: int, axis: int) -> None:
        moved = ("move a copy", "add its band of k-space") * count
        super().__init__(src, dst, epilogue, ("keep a band of k-space", *moved))
        self._count, self._axis = count, axis

    def filter(self, src: Batch, dst: Batch, channels: Ints, *values: Floats) -> None:
        axes, moved = np.full(len(channels), self._axis), temporary(dst.spec)
        bands = [_band_taps(size, self._count + 1) for size in _lengths(dst, axes)]
        convolve_around(src, dst, axes, [own[0] for own in bands])
        warp, inexact = _warp(moved.spec, src.spec), np.zeros(len(axes), bool)
        for k, matrices in enumerate(values[0].reshape(len(axes), -1, 3, 4).swapaxes(0, 1), 1):
            warp.run(src, moved, WarpArgs(matrices, inexact))
            convolve_around(moved, dst, axes, [own[k] for own in bands], adds=True)


@functools.lru_cache(maxsize=64)
def _band_taps(size: int, bands: int) -> Floats:
    """A filter for each band of the unshifted spectrum. The last one takes what is left over."""
    band = np.minimum(np.arange(size) // max(size // bands, 1), bands - 1)
    return taps_of(np.equal.outer(np.arange(bands), band).astype(float))


@cached_on_spec
def _warp(dst: Spec, src: Spec) -> Warp:
    return Warp(src, dst, "linear", "constant", 0)
