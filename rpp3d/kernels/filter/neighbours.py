"""The median and the Laplacian of some planes. See neighbours.hip."""

import math
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import block_threads, is_gpu
from rpp3d.backends.tables import Columns
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.filter.boxes import Box
from rpp3d.kernels.filter.filter_pass import FilterPass, real_type
from rpp3d.kernels.passes import Epilogue

MAX_SIZE = 15
# The box that a block would like to make, and the bytes that it may have with its margins.
_GPU_BOX, _GPU_BYTES = (8, 8, 32), 30 << 10
_CPU_BOX, _CPU_BYTES = (8, 16, 128), 256 << 10


class Median:
    """A `PlaneKernel` that takes each job's size along D, H and W, from 1 to `largest`."""

    sweeps: tuple[str, ...] = ()
    follows_flips = True

    def __init__(
        self, src: Spec, dst: Spec, epilogue: Epilogue, largest: int, border: str, fill: float
    ) -> None:
        shared = {"border": BORDERS.index(border), "fill": fill}
        run = self._run = _plan(src, dst, epilogue, largest, shared, is_median=True)
        self.planes, self.blocks, self.launches = run.planes, run.blocks, run.launches
        self._largest = largest

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns, size: Ints) -> None:
        if (wrong := size[(size < 1) | (size > self._largest)]).size:
            raise ArgumentError(
                f"the median's size is {wrong[0]:g}; it was planned for 1 to {self._largest}"
            )
        self._run(buffers, columns | {"extent": size})


class Laplacian:
    """A `PlaneKernel` that subtracts each job's strength times the Laplacian. Edges repeat."""

    sweeps: tuple[str, ...] = ()
    follows_flips = True

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue) -> None:
        shared = {"border": BORDERS.index("edge")}
        run = self._run = _plan(src, dst, epilogue, 3, shared, is_median=False)
        self.planes, self.blocks, self.launches = run.planes, run.blocks, run.launches

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns, strength: Floats) -> None:
        self._run(buffers, columns | {"extent": np.array([[3]]), "sigma": strength})


def _plan(
    src: Spec, dst: Spec, epilogue: Epilogue, size: int, shared: dict[str, Any], is_median: bool
) -> FilterPass:
    gpu = is_gpu(dst.allocator)
    wanted, room = (_GPU_BOX, _GPU_BYTES) if gpu else (_CPU_BOX, _CPU_BYTES)
    sides, room = list(wanted), room // real_type(epilogue).size
    while (cells := math.prod(side + size - 1 for side in sides)) > room:
        sides[0 if sides[0] > 1 else 1 if sides[1] >= sides[2] else 2] //= 2
    depth, height, width = sides
    threads = max(height * width, block_threads(dst, "neighbours", 1)) if gpu else 0
    box = Box((depth,), height, width, 1, threads)
    macros = {"MEDIAN": is_median, "CELLS": cells, "DEPTH": depth}
    return FilterPass("neighbours", src, dst, epilogue, box, shared, None, ROWS=1, **macros)
