"""Takes volumes, points and boxes back through the maps of a fusion."""

from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import Blueprint, allocate
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.elements import FLOAT32, fill_pattern
from rpp3d.kernels.labels.lookup import copy_converted, relabeller
from rpp3d.kernels.warp.argmax import class_dtype, count_classes
from rpp3d.kernels.warp.positions import PositionMap, find_inverse_field, inverse_of, turn_vectors
from rpp3d.kernels.warp.warp import Warp, WarpArgs, shifted_by
from rpp3d.program.buffers import result_like
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.fusion import Fusion, maps_of
from rpp3d.program.maps import SpatialMap, exchanges, label_swaps, snapped
from rpp3d.program.ops import ResampleOp, Swaps
from rpp3d.program.planner import Others
from rpp3d.program.positions import move_in_place
from rpp3d.program.roles import LABEL, MAP, VECTORS, Role


class Undoing(NamedTuple):
    """How one volume is taken back."""

    role: Role
    interpolation: str
    fill: float
    swaps: Swaps | None  # the channels that flips have exchanged
    unbends: bool  # whether elastic steps are undone too
    argmax: bool = False  # whether the channels are logits, and classes are wanted


def invert(fusion: Fusion, drawn: DrawnBatch, src: Batch, how: Undoing) -> Batch:
    """Takes a volume back to the grid that it had before the maps."""
    src, is_list, maps = readable(src), src.spec.is_list, maps_of(fusion)[::-1]
    if how.argmax and not maps:
        result = result_like(src.spec, class_dtype(count_classes(src.spec)), channels=1)
        return _warped(src, result, shifted_by(0, drawn.samples), "exact", 0, argmax=True)
    for spatial_map, own in zip(maps, _by_map(maps, how), strict=True):
        src = _undone(spatial_map, drawn, src, own, is_list)
    return src


def _by_map(maps: list[SpatialMap], how: Undoing) -> list[Undoing]:
    """How each map is undone. Logits become classes in the last one that needs their channels."""
    if not how.argmax:
        return [how] * len(maps)
    swaps = [bool(how.swaps) and any(op.is_flip for op in own.ops) for own in maps]
    last = max((n for n, own in enumerate(maps) if swaps[n] or not own.is_exact), default=0)
    if last and how.fill != 0:
        raise ArgumentError(
            f"fill is {how.fill}, but this pipeline is undone in several passes, and logits cannot "
            "carry a class through the first; with argmax, leave fill at 0"
        )
    logits = how._replace(role=MAP, argmax=False)
    classes = logits._replace(swaps=None)
    return [*[logits] * last, logits._replace(argmax=True), *[classes] * (len(maps) - last - 1)]


def invert_rows(
    fusion: Fusion, drawn: DrawnBatch, others: Others, key: str, role: Role, unbends: bool
) -> None:
    """Replaces the samples' points or boxes by those from before the maps."""
    for spatial_map in reversed(maps_of(fusion)):
        sizes = drawn.grids[spatial_map.ops[0].index].shape
        move_in_place(others, key, role, _way_back(spatial_map, drawn, unbends), sizes)


def _way_back(spatial_map: SpatialMap, drawn: DrawnBatch, unbends: bool) -> PositionMap:
    args = spatial_map.warp_args(drawn)
    if unbends and args.elastic and args.elastic.bends.any():
        return PositionMap(args, spatial_map.grid, backward=True)
    return PositionMap(args._replace(elastic=None), backward=True)


def _undone(
    spatial_map: SpatialMap, drawn: DrawnBatch, src: Batch, how: Undoing, is_list: bool
) -> Batch:
    sizes, count = drawn.grids[spatial_map.ops[0].index].shape, int(src.spec.shape[0, 0])
    role, dtype = how.role, src.spec.dtype
    dtype = VECTORS.final_dtype(dtype, None, True) if role is VECTORS else dtype
    dtype = class_dtype(count_classes(src.spec)) if how.argmax else dtype
    made = 1 if how.argmax else None
    result = result_like(src.spec, dtype, sizes, made, is_list or len(sizes) > 1)
    if result.spec.is_empty:
        return allocate(result)
    mapping, channels, field = _way_back(spatial_map, drawn, how.unbends), None, None
    back = snapped(inverse_of(mapping.args.matrices))
    if role is VECTORS:
        copy_converted(src, src := allocate(result_like(src.spec, dtype)))
        turn_vectors(src, mapping)
    elif how.swaps and (role is not LABEL or count > 1):
        channels = _channels(drawn, {op: how.swaps for op in spatial_map.ops if op.is_flip}, count)
    if mapping.grid:
        field = allocate(result_like(result.spec, FLOAT32, channels=3))
        find_inverse_field(field, mapping._replace(backward=False), src.spec.shape[:, 1:])
    interpolation = "exact" if spatial_map.is_exact else how.interpolation
    dst = _warped(src, result, back, interpolation, how.fill, channels, field, how.argmax)
    if (box := mapping.args.box) is not None:  # what padding hid was cut too
        dst = _warped(
            dst, result, shifted_by(0, drawn.samples)._replace(box=box), "exact", how.fill
        )
    if role is LABEL and channels is None and (labels := label_swaps(spatial_map)):
        keys, values = exchanges(drawn, labels)
        relabeller(dst.spec, dst.spec, keys, np.array(keys)[values.argsort(axis=1)])(dst, dst)
    return dst


def _channels(drawn: DrawnBatch, flips: dict[ResampleOp, Swaps], channels: int) -> Ints:
    """The (N,C) table of where flips have taken each channel."""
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
    field: Batch | None = None,
    argmax: bool = False,
) -> Batch:
    """Warps into a new batch. The (N,C) `channels` say where each of its channels is read."""
    dst, pattern = allocate(result), fill_pattern(fill, result.spec.dtype)
    if dst.spec.is_empty:
        return dst
    shuffled, displaced = channels is not None, field.spec if field else None
    warp = _warp(src.spec, result.spec, interpolation, pattern, shuffled, displaced, argmax)
    columns = warp.planes.located(src, dst)
    if argmax:
        args = args._replace(channels=channels)
    elif channels is not None:
        offsets = warp.planes.offsets(src.spec, src.starts())
        moved = np.take_along_axis(offsets.reshape(channels.shape), channels, 1)
        columns["lane.src"] = moved.reshape(offsets.shape)
    if field:
        warp((src, dst, dst, field), columns, args._replace(field=field.starts()))
    else:
        warp((src, dst), columns, args)
    return dst


@cached_on_spec
def _warp(
    src: Spec,
    dst: Spec,
    interpolation: str,
    fill: int,
    shuffled: bool,
    field: Spec | None,
    argmax: bool,
) -> Warp:
    return Warp(
        src, dst, interpolation, "hard", fill, field=field, shuffled=shuffled, argmax=argmax
    )
