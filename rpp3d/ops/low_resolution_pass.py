"""Lowers the resolution of some planes. See low_resolution.hip."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import Table, is_gpu
from rpp3d.ops.filter_pass import FilterPass, Tile
from rpp3d.ops.passes import Epilogue

GPU_TILE, CPU_TILE = Tile((8, 16), 4, 64), Tile((32, 64), 32, 256)


class LowResolution:
    """A `Pass`. It takes each lane's scale as (lanes, 3).

    Along an axis in a lane's `mirror` the data are already flipped, and the result is the flip of
    what the unflipped data would give.
    """

    lanes = 1

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue | None) -> None:
        tile = GPU_TILE if is_gpu(dst.place) else CPU_TILE
        self._pass = FilterPass("low_resolution", src, dst, epilogue, tile, {})
        self.blocks, self.lane_type = self._pass.blocks, self._pass.lane_type

    def __call__(self, buffers: tuple[Batch, ...], lanes: Table, scale: Any) -> None:
        self._pass(buffers, lanes, np.rint(self._pass.sizes(lanes) * scale))
