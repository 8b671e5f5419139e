"""The step that brings scans into one order of axes."""

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.axis_codes import read_axis_codes, reorientation
from rpp3d.program.drawn import GridInfo, Move, StepParams, turning_move
from rpp3d.program.ops import ResampleOp
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Spatial


class Reorient(Spatial):
    """Swaps and reverses axes so that W, H and D point where the three letters of `axes` say.

    The letters are R or L, A or P, and S or I, in any order. Each sample goes by its own affine,
    and an oblique one by its nearest axes. Nothing is interpolated, and the anatomy stays in place.

    >>> rpp3d.Pipeline([Reorient("LAS")])(rpp3d.Volume(np.array([[[1, 2]]]))).data.tolist()
    [[[[2, 1]]]]
    """

    axes: str = setting(read_axis_codes, default="RAS")
    _reads_affine = True

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        if grid.affine is None:
            raise ArgumentError("only Volumes and files know where their axes point")
        found = np.array([reorientation(affine, self.axes) for affine in grid.affine], np.int64)
        rows = np.broadcast_to(found.reshape(-1, 2, 3), (rng.count, 2, 3))
        return {"order": rows[:, 0].copy(), "reversed": rows[:, 1] > 0}

    def _check_replayed(self, params: StepParams, grid: GridInfo) -> None:
        if (np.sort(params["order"]) != np.arange(3)).any():
            raise ArgumentError("the draw's order must have 0, 1 and 2 once for each sample")

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        # Column j has the one axis of the input that becomes axis j.
        linear = np.eye(3, dtype=np.int64)[params["order"]].swapaxes(1, 2)
        return turning_move(linear * np.where(params["reversed"], -1, 1)[:, None], grid)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, swaps_axes=True)
