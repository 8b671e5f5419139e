"""The part of a tile that windows are still being blended into."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.types import Blend
from rpp3d.kernels.copy.gather import Padding, gather
from rpp3d.ops.patches import Stitcher
from rpp3d.prediction.sweep import Index, Sweep, Tile, replaced


class Slab(Stitcher):
    """A Stitcher as thick as one window, which moves through a tile."""

    def __init__(self, sweep: Sweep, tile: Tile, blend: Blend) -> None:
        self.tile, self.begin, self._axis = tile, tile.begin, sweep.axis
        self._thickness = min(sweep.size[self._axis], sweep.shape[self._axis])
        extent = np.subtract(tile.end, tile.begin).tolist()
        super().__init__(replaced(extent, self._axis, self._thickness), sweep.size, blend=blend)

    def add_windows(self, answers: Any, starts: list[Index]) -> None:
        """Blends in a batch whose starts count from the volume's corner."""
        self.add(answers, np.subtract(starts, self.begin))

    def before(self, plane: int) -> Batch:
        """Views the blend from the slab's first plane up to this one of the volume."""
        assert self._state is not None
        return self._planes(self._state[0], 0, plane - self.begin[self._axis])

    def move_to(self, plane: int) -> None:
        """Drops what lies before a plane of the volume, and makes room for as much at the end."""
        step, thickness = plane - self.begin[self._axis], self._thickness
        kept, nothing = thickness - step, np.zeros((1, 4), np.int64)
        for batch in self._state or ():
            for first in range(0, kept, step):  # in place, by pieces that do not overlap
                count = min(step, kept - first)
                gather(self._planes(batch, first + step, count), self._planes(batch, first, count))
            gather(batch.narrow(None, nothing), self._planes(batch, kept, step), padding=Padding())
        self.begin = replaced(self.begin, self._axis, plane)

    def _planes(self, batch: Batch, first: int, count: int) -> Batch:
        column = 1 + self._axis
        start, size = (
            replaced((0,) * 4, column, first),
            replaced(batch.spec.shape[0], column, count),
        )
        return batch.narrow(np.array([start]), np.array([size]))
