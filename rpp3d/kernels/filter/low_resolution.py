"""Lowers the resolution of some planes. See low_resolution.hip."""

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import is_gpu
from rpp3d.backends.tables import Columns
from rpp3d.geometry.parameters import Floats
from rpp3d.kernels.filter.boxes import Box, ColumnNeeds, bundle_size, column_box
from rpp3d.kernels.filter.filter_pass import FilterPass
from rpp3d.kernels.passes import Epilogue

GPU_COLUMNS, CPU_BOX = ColumnNeeds((8, 16), 4, 1024), Box((32, 64), 32, 256)


class LowResolution:
    """A `PlaneKernel` that takes each job's scale along D, H and W.

    Along an axis in a lane's `mirror` the data are already flipped, and the result is the flip of
    what the unflipped data would give.
    """

    sweeps: tuple[str, ...] = ()
    follows_flips = True

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue) -> None:
        family, members = "low_resolution", bundle_size(src, dst)
        if is_gpu(dst.allocator):
            box = column_box(family, dst, GPU_COLUMNS, members, epilogue.moments is not None)
            macros = {"ROWS": GPU_COLUMNS.rows}
        else:
            box = CPU_BOX._replace(members=members)
            macros = {"TILE_H": box.height, "TILE_W": box.width}
        run = self._run = FilterPass(family, src, dst, epilogue, box, {}, None, **macros)
        self.planes, self.blocks, self.launches = run.planes, run.blocks, run.launches

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns, scale: Floats) -> None:
        sizes = self._run.sizes
        if len(sizes) > 1:
            scale = scale.repeat(len(sizes) // len(scale), 0)
        self._run(buffers, columns | {"extent": np.rint(sizes * scale)})
