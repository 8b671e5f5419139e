"""Plans and runs warp.hip: one resample of each plane, with a chain of stages after it."""

from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, alignment_of, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Columns, reciprocal
from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Flags, Floats, Ints
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.passes import Epilogue, no_stages
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.scratch import uploaded
from rpp3d.kernels.warp.tiles import argmax_tiling, tiling

INTERPOLATIONS = ("nearest", "linear", "cubic", "label")
_BORDERS = (*BORDERS, "hard")  # as numbered in warp_sample.h


class Elastic(NamedTuple):
    """A uniform cubic B-spline for each sample, which is added to the index of the source."""

    bends: Flags  # whether the sample has one
    to_grid: Floats  # (N,3,4), from an index of the result to the grid
    points: Floats  # float32 (N, points in C order, 4), of which the fourth is padding


class WarpArgs(NamedTuple):
    """The values of one call of a warp. Each has a row for each sample."""

    matrices: Floats  # (N,3,4), from an index of the result to one of the source
    exact: Flags  # whether the matrix is whole numbers
    box: Ints | None = None  # the start and size of the part of the source that counts
    elastic: Elastic | None = None
    field: Ints | None = None  # where in buffer 3 the sample's displacements begin
    fills: Batch | None = None  # from `lowest_values`, for a warp without a fill of its own
    # (N,3,voxels + 1): whether a position half-way before a voxel takes the earlier one by nearest.
    ties: Flags | None = None
    channels: Ints | None = None  # (N,C): where each class is read, for a shuffled argmax

    def of(self, rows: slice) -> "WarpArgs":
        """The values of some samples, for a warp without a field."""
        box = None if self.box is None else self.box[rows]
        ties = None if self.ties is None else self.ties[rows]
        elastic = self.elastic and Elastic._make(part[rows] for part in self.elastic)
        return WarpArgs(self.matrices[rows], self.exact[rows], box, elastic, ties=ties)


def shifted_by(start: Ints | int, count: int) -> WarpArgs:
    """The values with which voxel o of the result is voxel o + start of the source."""
    matrices = np.eye(3, 4)[None].repeat(count, 0)
    matrices[:, :, 3] = start
    return WarpArgs(matrices, np.ones(count, bool))


class Warp:
    """A `PlaneKernel` whose src and dst may differ in size.

    The interpolation may also be "exact", if every map will be whole numbers.
    `fill` is a `fill_pattern` of dst's dtype, or None if calls bring a fill for each plane. The
    border "hard" gives the fill beyond the outer faces of the outer voxels, and repeats the edge
    within them. `grid` is the number of control points on each axis, from 4 to 32, if calls may be
    elastic. `field` is the spec of displacements, which are then buffer 3. With `scaled`, the
    matrices' diagonals are a resize's ratios, and voxels are chosen as by torch's nearest-exact.
    With `shuffled`, lanes may read other channels than their own. With `ties`, calls bring those.
    With `argmax`, dst has one channel, which gets the number of src's highest. That takes no stages
    and no grid, and the border "edge" or "hard". With `rounded`, it compares the channels as
    float16, as if they had been stored so.
    """

    sweeps: tuple[str, ...] = ()

    def __init__(
        self,
        src: Spec,
        dst: Spec,
        interpolation: str,
        border: str,
        fill: int | None,
        epilogue: Epilogue | None = None,
        grid: tuple[int, int, int] | None = None,
        *,
        field: Spec | None = None,
        scaled: bool = False,
        shuffled: bool = False,
        ties: bool = False,
        argmax: bool = False,
        rounded: bool = False,
    ) -> None:
        epilogue = epilogue or no_stages(src, src if argmax else dst)
        chain, moments = epilogue.macros, epilogue.moments
        if argmax:
            cut = argmax_tiling(dst)
            cut.macros.update(ARGMAX=True, REORDERED=shuffled, ROUNDED=rounded)
        else:
            cut = tiling(src, dst, interpolation, epilogue, bool(grid))
        self.planes, self._dst, self._has_ties = Planes(dst, cut.lanes), dst, ties
        src_stride, dst_stride = (s.strides[:, 1:] * (s.shape[:, 1:] > 1) for s in (src, dst))
        reach = max(int((abs(s.strides) * s.shape)[:, 1:].sum(axis=1).max()) for s in (src, dst))
        variant = kernel(
            "warp",
            SRC=ctype(src.dtype),
            DST=ctype(dst.dtype),
            INTERPOLATION="NEAREST" if interpolation == "exact" else interpolation.upper(),
            JOINED=not shuffled and _can_join(src, cut.lanes),
            EXACT=interpolation == "exact",
            LANES=cut.lanes,
            OFFSET="i64" if reach >= 2**31 else "i32",
            ADJACENT=is_gpu(dst.allocator) and (src.strides[:, 3] == src.dtype.size).all(),
            ELASTIC=grid is not None,
            DISPLACED=field is not None,
            FIELD=ctype(field.dtype) if field else "f32",
            SCALED=scaled,
            FILL_BY_PLANE=fill is None,
            TIES=ties,
            MEASURE=moments is not None,
            WIDE=dst.shape[:, 1:].prod(axis=1).max() >= 2**31,
            **cut.macros,
            **chain,
        )
        tiles = -(-dst.shape[:, 1:] // (1 << np.array(cut.bits)))
        fields = {
            "tiles": tiles[:, 1:],
            "by_tiles": reciprocal(tiles[:, 1:]),
            "src_stride": src_stride,
            "dst_stride": dst_stride,
            "size": dst.shape[:, 1:],
            "box": src.shape[:, None, 1:] * np.array([[0], [1]]),
        }
        if argmax:
            fields["classes"], fields["class_stride"] = src.shape[:, 0], src.strides[:, 0]
            fields["order"] = np.arange(dst.count) * 4 * int(src.shape[0, 0])
        if grid is not None:
            fields["points"] = np.arange(dst.count) * 16 * int(np.prod(grid))
        if field is not None:
            fields["field_stride"] = field.strides
        jobs = epilogue.fill_in(self.planes.table(variant, src, dst, fields))
        shared = {"moments": moments or 0, "border": _BORDERS.index(border), "grid": grid or 0}
        shared["fill"] = fill or 0
        blocks = self.planes.by_job(tiles.prod(axis=1))
        self.blocks = np.broadcast_to(blocks, len(jobs))
        self._launch = Launch(
            dst.allocator, variant, shared | cut.shared, jobs, blocks, cut.threads
        )
        self.launches = [self._launch]

    def run(self, src: Batch, dst: Batch, args: WarpArgs) -> None:
        """Makes the call of a warp that has no stages and no field."""
        self((src, dst), self.planes.located(src, dst), args)

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns, args: WarpArgs) -> None:
        own: Columns = {"matrix": args.matrices, "exact": args.exact}
        if args.box is not None:
            own["box"] = args.box
        if args.field is not None:
            own["field"] = args.field
        if args.elastic is not None and np.count_nonzero(args.elastic.bends):
            own["bends"], own["to_grid"], points = args.elastic
            # The points go in before the chain's spare buffer, which is then the fifth.
            buffers = (*_padded(buffers, 3), uploaded(self._dst, points.tobytes()), *buffers[3:])
        if args.channels is not None:
            order = uploaded(self._dst, args.channels.astype(np.int32).tobytes())
            buffers = (*_padded(buffers, 4), order)
        table = args.fills
        if self._has_ties and args.ties is not None:
            own["ties"] = np.arange(0, args.ties.size, args.ties.shape[2]).reshape(-1, 3)
            table = uploaded(self._dst, args.ties.tobytes())
        if table is not None:
            buffers = (*_padded(buffers, 5), table)
        if not self.planes.are_alike:  # otherwise all samples have as many jobs
            own = {name: values[self.planes.sample[:, 0]] for name, values in own.items()}
        self._launch.launch_with(columns | own, *buffers)


def _padded(buffers: tuple[Batch, ...], count: int) -> tuple[Batch, ...]:
    """The first `count` buffers. The result stands in for those that the call does not use."""
    return (buffers + buffers[1:2] * count)[:count]


def _can_join(src: Spec, lanes: int) -> bool:
    """Whether a GPU can load a voxel of so many channels at once."""
    size, between = lanes * src.dtype.size, src.strides[:, 1:] * (src.shape[:, 1:] > 1)
    side_by_side = lanes > 1 and (src.strides[:, 0] == src.dtype.size).all()
    return bool(
        is_gpu(src.allocator) and side_by_side and alignment_of(src.alignment, between) % size == 0
    )


@cached_on_spec
def resized(dst: Spec, src: Spec, nearest: bool) -> WarpArgs:
    """The values with which a warp resizes, with voxel centres aligned."""
    old, new = (np.broadcast_to(spec.shape[:, 1:], (dst.count, 3)) for spec in (src, dst))
    lacking = (old == 0) & dst.shape.all(axis=1, keepdims=True)
    if lacking.any():
        sample, axis = np.argwhere(lacking)[0]
        raise ArgumentError(
            f"sample {sample} is empty along {SPATIAL[axis]}, so it cannot be resized; pad it first"
        )
    ratio = np.divide(old, np.maximum(new, 1), dtype=np.float32 if nearest else np.float64)
    matrices = ratio[:, :, None] * np.eye(3, 4)
    matrices[:, :, 3] = (ratio - 1) / 2
    return WarpArgs(matrices, (old == new).all(axis=1))
