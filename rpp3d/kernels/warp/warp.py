"""Plans and runs warp.hip: one resample of each plane, with a chain of stages after it."""

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, alignment_of
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Columns, Table, as_bytes, fill_in, reciprocal
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.elements import arithmetic_type, ctype
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.stages import chain_macros
from rpp3d.kernels.scratch import uploaded
from rpp3d.kernels.warp.tiles import tiling

INTERPOLATIONS = ("nearest", "linear", "cubic", "label")
_BORDERS = (*BORDERS, "hard")  # as numbered in warp_sample.h

Flags = NDArray[np.bool_]
Elastic = tuple[Flags, Floats, Floats]


class Warp:
    """A `Pass` whose src and dst may differ in size and dtype. Every call has all the planes.

    The interpolation may also be "exact", if every map will be whole numbers.
    `fill` is a `fill_pattern` of dst's dtype. The border "hard" gives the fill beyond the outer
    faces of the outer voxels, and repeats the edge within them. `grid` is the number of control
    points on each axis, from 4 to 32, if calls may be elastic. `field` is the spec of
    displacements, which are then buffer 3. With `scaled`, the matrices' diagonals are a resize's
    ratios, and voxels are chosen as by torch's nearest-exact. With `shuffled`, lanes may read
    other channels than their own.
    """

    def __init__(
        self,
        src: Spec,
        dst: Spec,
        interpolation: str,
        border: str,
        fill: int,
        epilogue: Epilogue | None,
        grid: tuple[int, int, int] | None = None,
        *,
        field: Spec | None = None,
        scaled: bool = False,
        shuffled: bool = False,
    ) -> None:
        chain, moments = epilogue or Epilogue(
            chain_macros((), ctype(arithmetic_type(src.dtype, dst.dtype)))
        )
        cut = tiling(src, dst, interpolation, moments is not None, int(chain["PARAMETERS"]))
        self.lanes, self.planes, self._dst = cut.lanes, Planes(dst, cut.lanes), dst
        src_stride, dst_stride = (s.strides[:, 1:] * (s.shape[:, 1:] > 1) for s in (src, dst))
        reach = max(int((abs(s.strides) * s.shape)[:, 1:].sum(axis=1).max()) for s in (src, dst))
        program = kernel(
            "warp",
            SRC=ctype(src.dtype),
            DST=ctype(dst.dtype),
            INTERPOLATION="NEAREST" if interpolation == "exact" else interpolation.upper(),
            JOINED=not shuffled and _can_join(src, self.lanes),
            EXACT=interpolation == "exact",
            LANES=self.lanes,
            OFFSET="i64" if reach >= 2**31 else "i32",
            ADJACENT=is_gpu(dst.allocator) and (src.strides[:, 3] == src.dtype.size).all(),
            ELASTIC=grid is not None,
            DISPLACED=field is not None,
            FIELD=ctype(field.dtype) if field else "f32",
            SCALED=scaled,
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
        if grid is not None:
            fields["points"] = np.arange(dst.count) * 16 * int(np.prod(grid))
        if field is not None:
            fields["field_stride"] = field.strides
        jobs = self.planes.table(program, src, dst, fields)
        shared = {"moments": moments or 0, "border": _BORDERS.index(border), "grid": grid or 0}
        shared["fill"] = fill
        blocks = self.planes.by_job(tiles.prod(axis=1))
        self.blocks = int(blocks.max())
        self.template: Table = jobs["lane"].copy().reshape(-1)
        # The sample of each job, which needs no look-up if all samples have as many jobs.
        alike = (dst.shape[:, 0] == dst.shape[0, 0]).all()
        self._samples = None if alike else self.planes.sample[:, 0]
        self._launch = Launch(
            dst.allocator, program, shared | cut.shared, jobs, blocks, cut.threads
        )
        self._launch.load()

    def located(self, src: Batch, dst: Batch) -> Table:
        """The template, with the offsets that the specs do not know."""
        return self.planes.locate(self.template, src, dst)

    def __call__(
        self,
        buffers: tuple[Batch, ...],
        lanes: Table,
        matrices: Floats,
        exact: Flags,
        box: Ints | None = None,
        elastic: Elastic | None = None,
        *,
        field_offsets: Ints | None = None,
    ) -> None:
        """All arguments after `lanes` have a row for each sample.

        `matrices` are (3, 4), from an index of dst to one of src, and `exact` says which are whole
        numbers. `box` is the start and size of the part of src that counts as the volume.
        `elastic` is whether a sample bends, a (3, 4) map from an index of dst to the grid, and the
        control points (D, H, W, 3), whose uniform cubic B-spline is added to the index of src.
        """
        columns: Columns = {"matrix": matrices, "exact": exact}
        if box is not None:
            columns["box"] = box
        if field_offsets is not None:
            columns["field"] = field_offsets
        if elastic is not None and elastic[0].any():
            columns["bends"], columns["to_grid"] = elastic[:2]
            buffers = (*(*buffers, buffers[1])[:3], self._uploaded(elastic[2]))
        if self._samples is not None:
            columns = {name: rows[self._samples] for name, rows in columns.items()}
        if lanes is self.template:
            self._launch.launch_with(columns, *buffers)
            return
        fill_in(jobs := self._launch.table(), columns)
        as_bytes(jobs["lane"])[...] = as_bytes(lanes).reshape(-1, self.lanes)
        self._launch(*buffers, jobs=jobs)

    def _uploaded(self, points: Floats) -> Batch:
        """The control points on the device, each padded to 16 bytes."""
        padded = np.zeros((*points.shape[:-1], 4), np.float32)
        padded[..., :3] = points
        return uploaded(self._dst, padded.tobytes())


def _can_join(src: Spec, lanes: int) -> bool:
    """Whether a GPU can load a voxel of so many channels at once."""
    size, between = lanes * src.dtype.size, src.strides[:, 1:] * (src.shape[:, 1:] > 1)
    side_by_side = lanes > 1 and (src.strides[:, 0] == src.dtype.size).all()
    return bool(
        is_gpu(src.allocator) and side_by_side and alignment_of(src.alignment, between) % size == 0
    )
