"""The box of each input that a draw reads, so that a loader need fetch no more."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.warp.warp import WarpArgs
from rpp3d.program.drawn import DrawBlock
from rpp3d.program.fusion import Fusion, fuse, interpolated_runs
from rpp3d.program.group import Group
from rpp3d.program.label_ops import ScalesOp
from rpp3d.program.maps import SpatialMap
from rpp3d.program.ops import Op, ResampleOp, StageOp

_MIRRORING = ("reflect", "symmetric")
_MOST_CROPS = 8  # that may or may not pad; each doubles the fusions that are compared


class InputRegions(NamedTuple):
    start: Ints  # (N,3)
    size: Ints
    block: DrawBlock  # for inputs that hold those boxes at their origins, in arrays of any size
    reads_all: bool  # whether ops before the first map go over all of such an array


def input_regions(block: DrawBlock, are_alike: bool) -> InputRegions | None:
    """The boxes, or None if the ops need whole volumes or give results of different sizes.

    Only a map that fixes the size makes one array of inputs that `are_alike` does not hold for.
    """
    outline = block.outline
    position, spatial_map = _first_map(outline.fused)
    if spatial_map is None:
        return None
    sizes = outline.sizes_from(0)
    if any(len(own) > 1 for own in sizes) or not (are_alike or spatial_map.fixes_size):
        return None
    drawn = block.drawn
    shapes = np.broadcast_to(drawn.grids[spatial_map.ops[0].index].shape, (drawn.samples, 3))
    start, size, args = _boxes(
        spatial_map.warp_args(drawn), spatial_map.border, shapes, sizes[0][0]
    )
    windowed = DrawBlock(drawn, block.calls, outline._replace(is_windowed=True))
    windowed.tables[spatial_map.ops[0]] = list(map(args.of, block.by_call()))
    return InputRegions(start, size, windowed, position > 0)


def _first_map(fusion: Fusion) -> tuple[int, SpatialMap | None]:
    """The first map and its position, if it and all before it can work on boxes."""
    for position, item in enumerate(fusion):
        if isinstance(item, Group) and (found := item.spatial_map):
            needs_all = found.is_closed or (found.fills_with_minimum and position > 0)
            return position, None if needs_all else found
        if not all(op.is_local for op in (item.stage_ops if isinstance(item, Group) else [item])):
            break
    return 0, None


def hindrance(ops: Sequence[Op], shares_passes: bool) -> tuple[Op, Op] | None:
    """The last op that makes a later crop need whole volumes, and that crop."""
    spatial = [op for op in ops if isinstance(op, ResampleOp)]
    if not (crop := next((op for op in spatial if op.fixes_size and not op.stretches), None)):
        return None
    outside = {op.index for op in spatial if op.reads_outside is True}
    for count in range(ops.index(crop) + 1):
        first = _first_map(fuse(ops[count:], outside, shares_passes))[1]
        if first and crop in first.ops:
            return (ops[count - 1], crop) if count else None
    return crop, crop


def whole_volume_ops(ops: Sequence[Op], shares_passes: bool, first_random: int) -> int:
    """How many leading ops must have run on whole volumes, for the rest to need only boxes.

    It is 0 if none need to, or if that would not help. Those ops are not random, and results stay
    the same when they run on their own.
    """
    spatial = [op for op in ops if isinstance(op, ResampleOp)]
    certain = {op.index for op in spatial if op.reads_outside is True}
    possible = [op.index for op in spatial if callable(op.reads_outside)]
    if len(possible) > _MOST_CROPS:
        return 0
    choices = itertools.product(*([(), (index,)] for index in possible))
    all_cases = [certain.union(*choice) for choice in choices]

    def runs(count: int, outside: set[int]) -> list[list[int]]:
        parts = (fuse(part, outside, shares_passes) for part in (ops[:count], ops[count:]))
        return [run for fusion in parts for run in interpolated_runs(fusion)]

    def changes_nothing(count: int) -> bool:
        return all(runs(count, outside) == runs(0, outside) for outside in all_cases)

    sized = [op for op in spatial if op.fixes_size]
    resizes = [op for op in sized if op.index < first_random and not op.cuts]
    crop = next((op for op in sized if op not in resizes), None)
    end = min(first_random, crop.index) if crop else first_random
    most = sum(op.index < end and not isinstance(op, ScalesOp) for op in ops)  # it gives no volume
    for count in range(most + 1) if crop else ():
        assumed = certain.union(index for index in possible if crop and index < crop.index)
        first = _first_map(fuse(ops[count:], assumed, shares_passes))[1]
        if first and crop in first.ops and changes_nothing(count):
            while 0 < count < most and isinstance(ops[count], StageOp):  # these cost nothing more
                count += 1
            return count
    # A resized volume is read whole, which still beats reading the volume that it came from.
    after_resize = range(most, ops.index(resizes[0]), -1) if resizes else ()
    return next(filter(changes_nothing, after_resize), 0)


def _boxes(
    args: WarpArgs, border: str | None, shapes: Ints, result: Ints
) -> tuple[Ints, Ints, WarpArgs]:
    """Each box's start and size, and the same map onto only that box.

    A box ends either where the volume does or beyond the last voxel that is read, so a border at
    its faces gives what one at the volume's would.
    """
    matrices, exact, box, elastic = args[:4]
    begin, end = (0 * shapes, shapes) if box is None else (box[:, 0], box.sum(axis=1))
    reach = matrices[:, :, :3] * (result - 1)
    low = matrices[:, :, 3] + np.minimum(reach, 0).sum(axis=2)
    high = matrices[:, :, 3] + np.maximum(reach, 0).sum(axis=2)
    if elastic is not None:  # a B-spline stays within its control points
        bend = abs(elastic.points).max(axis=1)[:, :3] * elastic.bends[:, None]
        low, high = low - bend, high + bend
    is_whole = (matrices == np.rint(matrices)).all(axis=2) & (elastic is None)  # as D of a slice
    taps = 2 * ~(exact[:, None] | is_whole)  # a cubic's, on either side
    low, high = np.floor(low) - taps, np.ceil(high) + taps + 1
    if border == "wrap":
        folds = (low < begin) | (high > end)
        low, high = np.where(folds, begin, low), np.where(folds, end, high)
    elif border in _MIRRORING:  # what lies beyond a face is read as far within it
        low, high = np.minimum(low, 2 * end - high - 1), np.maximum(high, 2 * begin - low + 1)
    start = low.clip(begin, np.maximum(end - 1, begin)).astype(np.int64)
    size = np.minimum(np.maximum(high, start + 1), end).astype(np.int64) - start
    moved = matrices.copy()
    moved[:, :, 3] -= start
    if (ties := args.ties) is not None:
        places = start[:, :, None] + np.arange(size.max() + 1)
        ties = np.take_along_axis(ties, places.clip(0, ties.shape[2] - 1), 2)
    return start, size, WarpArgs(moved, exact, np.stack([0 * size, size], 1), elastic, ties=ties)
