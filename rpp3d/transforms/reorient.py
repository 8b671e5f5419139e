"""The step that brings scans into one order of axes."""

from __future__ import annotations

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.axis_codes import read_axis_codes, reorientation
from rpp3d.program.drawn import GridInfo, Move, StepParams, turning_move
from rpp3d.program.ops import ResampleOp
from rpp3d.transforms.flips import check_axis_order, permutation_matrices
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Spatial


class Reorient(Spatial):
    """Swaps and reverses axes so that all scans lie in one anatomical orientation.

    Each sample goes by its own affine, so the step needs Volumes or files. An oblique scan goes by
    its nearest axes. Nothing is interpolated, and the affine changes so that the anatomy stays in
    place.

    Args:
        axes: Where W, H and D are to point. The three letters are R or L (right, left), A or P
            (anterior, posterior) and S or I (superior, inferior), in any order.

    >>> scan = rpp3d.Volume(np.array([[[1, 2, 3]]], np.float32))  # its W points to the right
    >>> rpp3d.Pipeline([T.Reorient("LAS")])(scan).data.tolist()
    [[[[3.0, 2.0, 1.0]]]]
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
        check_axis_order(params["order"])

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        linear = permutation_matrices(params["order"])
        return turning_move(linear * np.where(params["reversed"], -1, 1)[:, None], grid)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, swaps_axes=True)
