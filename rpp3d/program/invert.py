"""Takes a volume back through the maps of a fusion."""

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import Blueprint, allocate
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.labels.lookup import relabeller
from rpp3d.kernels.warp.warp import Warp, WarpArgs, shifted_by
from rpp3d.program.buffers import result_like
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.fusion import Fusion, maps_of
from rpp3d.program.maps import SpatialMap, exchanges, label_swaps, snapped
from rpp3d.program.ops import ResampleOp, Swaps
from rpp3d.program.roles import LABEL, Role


def invert(
    fusion: Fusion,
    drawn: DrawnBatch,
    src: Batch,
    role: Role,
    how: str,
    fill: float,
    swaps: Swaps | None,
) -> Batch:
    """`swaps` names the channels that flips have exchanged."""
    src = readable(src)
    for spatial_map in reversed(maps_of(fusion)):
        src = _undone(spatial_map, drawn, src, role, how, fill, swaps)
    return src


def _undone(
    spatial_map: SpatialMap,
    drawn: DrawnBatch,
    src: Batch,
    role: Role,
    how: str,
    fill: float,
    swaps: Swaps | None,
) -> Batch:
    sizes, count = drawn.grids[spatial_map.ops[0].index].shape, int(src.spec.shape[0, 0])
    result = result_like(
        src.spec, src.spec.dtype, sizes, is_list=src.spec.is_list or len(sizes) > 1
    )
    if result.spec.is_empty:
        return allocate(result)
    try:
        back = snapped(np.linalg.inv(spatial_map.matrices(drawn))[:, :3])
    except np.linalg.LinAlgError:
        raise ArgumentError("a drawn shear flattens the volume, so it cannot be undone") from None
    channels = None
    if swaps and (role is not LABEL or count > 1):
        channels = _channels(drawn, {op: swaps for op in spatial_map.ops if op.is_flip}, count)
    interpolation = "exact" if spatial_map.is_exact else how
    dst = _warped(src, result, back, interpolation, fill, channels)
    if (box := spatial_map.box(drawn)) is not None:  # what padding hid was cut too
        dst = _warped(dst, result, shifted_by(0, drawn.samples)._replace(box=box), "exact", fill)
    if role is LABEL and channels is None and (labels := label_swaps(spatial_map)):
        keys, values = exchanges(drawn, labels)
        relabeller(dst.spec, dst.spec, keys, np.array(keys)[values.argsort(axis=1)])(dst, dst)
    return dst


def _channels(drawn: DrawnBatch, flips: dict[ResampleOp, Swaps], channels: int) -> Ints:
    """(N,C): where each channel has gone."""
    keys, values = exchanges(drawn, flips)
    if keys and not 0 <= keys[0] <= keys[-1] < channels:
        raise BoundsError(
            f"swap_channels names {keys}, and there are {channels} channels, counted from 0"
        )
    order = np.tile(np.arange(channels), (drawn.samples, 1))
    order[:, list(keys)] = values
    return order


def _warped(
    src: Batch,
    result: Blueprint,
    args: WarpArgs,
    interpolation: str,
    fill: float,
    channels: Ints | None = None,
) -> Batch:
    """`channels` is (N,C): the channel of the source that each one of the result is read from."""
    dst, pattern = allocate(result), fill_pattern(fill, src.spec.dtype)
    warp = _warp(src.spec, result.spec, interpolation, pattern, channels is not None)
    columns = warp.planes.located(src, dst)
    if channels is not None:
        offsets = warp.planes.offsets(src.spec, src.starts())
        moved = np.take_along_axis(offsets.reshape(channels.shape), channels, 1)
        columns["lane.src"] = moved.reshape(offsets.shape)
    warp((src, dst), columns, args)
    return dst


@cached_on_spec
def _warp(src: Spec, dst: Spec, interpolation: str, fill: int, shuffled: bool) -> Warp:
    return Warp(src, dst, interpolation, "hard", fill, shuffled=shuffled)
