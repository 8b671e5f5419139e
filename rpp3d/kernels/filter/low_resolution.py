"""Lowers the resolution of some planes. See low_resolution.hip."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import is_gpu
from rpp3d.backends.tables import Table
from rpp3d.kernels.filter.boxes import Box, Columns, bundle_size, column_box
from rpp3d.kernels.filter.filter_pass import FilterPass, measures
from rpp3d.kernels.passes import Epilogue

GPU_COLUMNS, CPU_BOX = Columns((8, 16), 4, 1024), Box((32, 64), 32, 256)


class LowResolution:
    """A `Pass`. It takes each lane's scale as (lanes, 3).

    Along an axis in a lane's `mirror` the data are already flipped, and the result is the flip of
    what the unflipped data would give.
    """

    lanes = 1

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue | None) -> None:
        family, members = "low_resolution", bundle_size(src, dst, epilogue is None)
        if is_gpu(dst.allocator):
            box = column_box(family, dst, GPU_COLUMNS, members, measures(epilogue))
            macros = {"ROWS": GPU_COLUMNS.rows}
        else:
            box = CPU_BOX._replace(members=members)
            macros = {"TILE_H": box.height, "TILE_W": box.width}
        self._pass = FilterPass(family, src, dst, epilogue, box, {}, None, **macros)
        self.blocks, self.lane_type = self._pass.blocks, self._pass.lane_type

    def __call__(self, buffers: tuple[Batch, ...], lanes: Table, scale: Any) -> None:
        self._pass(buffers, lanes, np.rint(self._pass.sizes(lanes) * scale))
