"""The box of each sample that a map reads, and the same map onto only that box."""

from typing import NamedTuple

import numpy as np

from rpp3d.geometry.parameters import Ints
from rpp3d.pipeline.maps import WarpArgs

_FOLDING = ("reflect", "symmetric", "wrap")


class Windows(NamedTuple):
    start: Ints  # (N,3)
    size: Ints
    placement: WarpArgs  # for sources that hold their window at the origin


def windows(placement: WarpArgs, border: str | None, shapes: Ints, result: Ints) -> Windows:
    """`shapes` is (N,3), of the volumes, and `result` (3,).

    A window ends either where the volume does or beyond the last voxel that is read, so a border
    at its faces gives what one at the volume's would.
    """
    matrices, exact, box, elastic = placement
    begin, end = (0 * shapes, shapes) if box is None else (box[:, 0], box.sum(axis=1))
    reach = matrices[:, :, :3] * (result - 1)
    low = matrices[:, :, 3] + np.minimum(reach, 0).sum(axis=2)
    high = matrices[:, :, 3] + np.maximum(reach, 0).sum(axis=2)
    if elastic is not None:  # a B-spline stays within its control points
        bend = abs(elastic[2]).max(axis=(1, 2, 3)) * elastic[0][:, None]
        low, high = low - bend, high + bend
    taps = 2 * ~exact[:, None]  # a cubic's, on either side
    low, high = np.floor(low) - taps, np.ceil(high) + taps + 1
    if border in _FOLDING:
        folds = (low < begin) | (high > end)
        low, high = np.where(folds, begin, low), np.where(folds, end, high)
    start = low.clip(begin, np.maximum(end - 1, begin)).astype(np.int64)
    size = np.minimum(np.maximum(high, start + 1), end).astype(np.int64) - start
    moved = matrices.copy()
    moved[:, :, 3] -= start
    return Windows(start, size, WarpArgs(moved, exact, np.stack([0 * size, size], 1), elastic))
