"""A map alone, with no intensity step after it."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, cached_on_spec, with_channels
from rpp3d.backends.tables import copied
from rpp3d.errors import BoundsError
from rpp3d.geometry.parameters import Ints, integers
from rpp3d.kernels.copy.gather import Padding, gather
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.warp.warp import Warp
from rpp3d.pipeline.maps import WarpArgs


@cached_on_spec
def _warp(src: Spec, dst: Spec, shuffled: bool, *how: Any) -> Warp:
    return Warp(src, dst, *how, shuffled=shuffled)


def resample(
    src: Batch,
    dst: Batch,
    placement: WarpArgs,
    interpolation: str,
    border: str,
    fill: float,
    grid: tuple[int, int, int] | None = None,
    channels: Ints | None = None,
) -> None:
    """`channels` is (N,C): the channel of src that each one of dst is read from."""
    how = (interpolation, border, fill_pattern(fill, dst.spec.dtype), None, grid)
    warp = _warp(src.spec, dst.spec, channels is not None, *how)
    lanes = copied(warp.located(src, dst))
    if channels is not None:
        lanes["src"] = np.take_along_axis(lanes["src"].reshape(channels.shape), channels, 1).ravel()
    warp((src, dst), lanes, *placement)


def copy_boxes(
    src: Batch, dst: Batch, placement: WarpArgs, border: str | None, fill: float
) -> None:
    """For maps that are only flips and whole-voxel shifts."""
    offset = placement.matrices[:, :, 3].astype(np.int64)
    flags = placement.matrices.diagonal(0, 1, 2) < 0
    shift = np.where(flags, src.spec.shape[:, 1:] - 1 - offset, offset)
    # A recorded draw may put a crop anywhere.
    room = src.spec.shape[:, 1:] - dst.spec.shape[:, 1:]
    if border is None and ((shift < 0) | (shift > room)).any():
        raise BoundsError("the draw puts a crop outside its volume")
    padding = None if border is None else Padding(border, fill_pattern(fill, dst.spec.dtype))
    shifted = "DHW" if border or room.any() else ""
    rows = with_channels(0, integers(shift, "the shift of a crop")) if shifted else None
    gather(src, dst, mirror=flags, shift=rows, shifted=shifted, padding=padding)
