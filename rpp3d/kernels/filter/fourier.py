"""The stencil that keeps a part of the spectrum, through the FFT of the array's own framework."""

from dataclasses import replace

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.filter.dense import DenseFilter
from rpp3d.kernels.labels.lookup import copy_converted
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise.artefact_stages import spectrum_mask
from rpp3d.kernels.pointwise.one_stage import apply_stage
from rpp3d.kernels.pointwise.stages import stacked_values

# An FFT takes several times the memory of its input, so a large batch goes through it in parts.
_MOST_VOXELS = 1 << 27


class SpectrumMask(DenseFilter):
    """Takes each plane's three weights and its bound, as `spectrum_mask` in artefact_stages.h does.

    Only `axes` are transformed, and they ascend.
    """

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue, axes: tuple[int, ...]) -> None:
        own = f"{dst.allocator.framework}'s own"
        words = f"{own} FFT of a copy", f"{own} product with a mask", f"{own} inverse FFT"
        super().__init__(src, dst, epilogue, words)
        self._axes = axes

    def filter(self, src: Batch, dst: Batch, channels: Ints, *values: Floats) -> None:
        shapes, count = dst.spec.shape, dst.spec.count
        if len(shapes) == 1 and count * int(shapes.prod()) <= _MOST_VOXELS:
            self._filter_alike(src, dst, values[0])
            return
        for shape in np.unique(shapes, axis=0):
            alike = np.flatnonzero(np.broadcast_to((shapes == shape).all(axis=1), count))
            most = max(_MOST_VOXELS // int(shape.prod()), 1)
            for rows in np.split(alike, range(most, len(alike), most)):
                self._filter_alike(src.take(rows), dst.take(rows), values[0][rows])

    def _filter_alike(self, src: Batch, dst: Batch, values: Floats) -> None:
        allocator, dtype = src.spec.allocator, src.spec.dtype
        _, *sizes = src.spec.shape[0].tolist()
        array, _ = allocator.empty((len(values), 1, *sizes), dtype)
        gather(src, as_batch(array, "NCDHW"))
        whole = [size if axis in self._axes else 1 for axis, size in enumerate(sizes)]
        half = [n // 2 + 1 if axis == self._axes[-1] else n for axis, n in enumerate(whole)]
        gains = as_batch(allocator.empty((len(values), 1, *half), dtype)[0], "NCDHW")
        stage = spectrum_mask(np.array(whole), values[:, :3], values[:, 3:], 1 / np.prod(whole))
        one_voxel = Batch(
            _without_strides(gains.spec), src.base + int(src.starts()[0]), None, src.value
        )
        apply_stage(one_voxel, gains, stage.kind, stacked_values(stage))  # which ignores its input
        axes = tuple(2 + axis for axis in self._axes)
        copy_converted(as_batch(allocator.filter_spectrum(array, gains.value, axes), "NCDHW"), dst)


@cached_on_spec
def _without_strides(spec: Spec) -> Spec:
    return replace(spec, strides=0 * spec.strides, step=0, alignment=spec.dtype.size)
