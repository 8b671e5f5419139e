"""A Gaussian blur of some planes: blur.hip in one pass, or for larger radii a `WideBlur`."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, alignment_of
from rpp3d.backends.kernel import MAX_THREADS
from rpp3d.backends.launch import block_threads, is_gpu
from rpp3d.backends.tables import Columns
from rpp3d.errors import ArgumentError
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.filter.boxes import Box, ColumnNeeds, bundle_size, column_box
from rpp3d.kernels.filter.filter_pass import FilterPass, real_type
from rpp3d.kernels.filter.wide_blur import MAX_RADIUS as MAX_RADIUS
from rpp3d.kernels.filter.wide_blur import WideBlur
from rpp3d.kernels.passes import Epilogue

FUSED_RADII = (3, 4)

GPU_DEPTHS, CPU_BOX = (16, 32, 64), Box((32, 64, 128), 32, 128)
# By radius: the rows of a thread in blur_gpu.h and the width of its box, and the rows of a thread
# in blur_columns.h. More would not fit the registers.
TILE_ROWS, TILE_WIDTH, COLUMN_ROWS = {3: 2, 4: 1}, {3: 64, 4: 32}, {3: 8, 4: 4}
LEAST_FILL = 0.7  # of the boxes of blur_gpu.h and their margins along D

_MAX_COLUMNS_HEIGHT = 512  # as in blur_columns.h


def radius_class(radius: int) -> int:
    """The bound of the plan that serves this radius."""
    if not 0 <= radius <= MAX_RADIUS:
        raise ArgumentError(
            f"the blur's radius is {radius}; it must be from 0 to {MAX_RADIUS}, "
            "so lower sigma, or shrink the volume first"
        )
    return next((n for n in FUSED_RADII if radius <= n), 1 << (radius - 1).bit_length())


class Blur:
    """A `PlaneKernel` that takes each job's sigma and radius along D, H and W.

    If it is `integrated`, a tap weighs what the Gaussian has over its whole voxel.
    """

    follows_flips = True

    def __init__(
        self,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue,
        most_radius: int,
        border: str,
        fill: float = 0,
        integrated: bool = False,
    ) -> None:
        bound, self._most_radius = radius_class(most_radius), most_radius
        shared = {"border": BORDERS.index(border), "fill": fill}
        taps = {"INTEGRATED": 1} if integrated else {}
        self._run: FilterPass | WideBlur
        if bound in FUSED_RADII:
            box, macros = _fused_box(src, dst, epilogue, bound)
            self._run = FilterPass(
                "blur", src, dst, epilogue, box, shared, None, RADIUS=bound, **macros, **taps
            )
        else:
            self._run = WideBlur(src, dst, epilogue, bound, shared, taps)
        run = self._run
        self.sweeps = run.sweeps if isinstance(run, WideBlur) else ()
        self.planes, self.blocks, self.launches = run.planes, run.blocks, run.launches

    def __call__(
        self, buffers: tuple[Batch, ...], columns: Columns, sigma: Any, radius: Any
    ) -> None:
        radius = np.asarray(radius, np.int64)
        # Negative radii become huge as unsigned numbers.
        if np.count_nonzero(radius.view(np.uint64) > self._most_radius):
            wrong = radius[(radius < 0) | (radius > self._most_radius)][0]
            raise ArgumentError(
                f"the blur's radius is {wrong}; it was planned for 0 to {self._most_radius}"
            )
        self._run(buffers, columns | {"extent": radius, "sigma": sigma})


def _fused_box(src: Spec, dst: Spec, epilogue: Epilogue, radius: int) -> tuple[Box, dict[str, int]]:
    members, measures = bundle_size(src, dst), epilogue.moments is not None
    if not is_gpu(dst.allocator):
        box = CPU_BOX._replace(members=members)
        return box, {"TILE_H": box.height, "TILE_W": box.width}
    threads, rows = block_threads(dst, "blur", MAX_THREADS), TILE_ROWS[radius]
    width = TILE_WIDTH[radius]
    box = Box(GPU_DEPTHS, rows * threads * 4 // width, width, 1, threads)
    narrow = real_type(epilogue).size == 4
    # A tile of float64 leaves no room in shared memory for a block's moments.
    if members == 1 and (narrow or not measures) and _suits_tiles(dst, box, radius):
        return box, {"ROWS": rows, "TILE_H": box.height, "TILE_W": width}
    tall = narrow and dst.shape[:, 2].max() > 4
    rows = COLUMN_ROWS[radius] if tall else 4
    wanted = ColumnNeeds(GPU_DEPTHS, rows, _MAX_COLUMNS_HEIGHT, margin=radius)
    if members > 1 and (epilogue.macros["CHAIN"] or measures):  # too many registers for full blocks
        wanted = wanted._replace(max_threads=MAX_THREADS // 2)
    return column_box("blur", dst, wanted, members, measures), {"ROWS": rows}


def _suits_tiles(dst: Spec, box: Box, radius: int) -> bool:
    """Whether blur_gpu.h could store four voxels at a time, and would make few in vain."""
    size, item = dst.shape[:, 1:], dst.dtype.size
    aligned = alignment_of(dst.alignment, dst.strides[:, :3] * (dst.shape[:, :3] > 1))
    tile = np.array([1, box.height, box.width])
    made = (-(-size // tile) * tile + (2 * radius, 0, 0)).prod(axis=1).sum()
    packs = aligned >= min(4 * item, 16) and (dst.strides[:, 3] == item).all()
    return bool(packs and size.prod(axis=1).sum() >= LEAST_FILL * made)
