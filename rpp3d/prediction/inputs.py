"""Cuts windows from what `predict` is given: an array, or a volume that is read as it is needed."""

import itertools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.arrays.batch import as_batch
from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.blocks import box_of
from rpp3d.geometry.parameters import Floats
from rpp3d.io import objects
from rpp3d.io.formats import naming
from rpp3d.io.source import WHOLE, Source, open_source
from rpp3d.io.stored import Access, Array
from rpp3d.ops.patches import extract_patches
from rpp3d.prediction.sweep import Index, Layer, Sweep, Tile

Windows = list[tuple[Layer, Index]]


class ArrayInput:
    """A sample in memory, on any device. Its windows are cut there."""

    def __init__(self, data: Any, affine: Floats | None, files: tuple[Path, ...] = ()) -> None:
        self.data, self.affine, self.files = data, affine, files
        spec = as_batch(data, "NCDHW").spec
        if spec.rank == 5 or spec.is_empty:
            raise ArgumentError(
                f"x has shape {tuple(data.shape)}; expected one sample (CDHW) or volume (DHW) with "
                f"voxels{', so pass x[n] for each in turn' * (spec.rank == 5)}"
            )
        self.shape = tuple(spec.shape[0, 1:].tolist())
        self.is_streamed = isinstance(data, np.memmap)
        self.lies_in_planes, self.voxel_bytes = False, 0

    def patches(self, sweep: Sweep, windows: Windows) -> Any:
        """Cuts a batch with these windows, which are zero beyond the volume."""
        return extract_patches(self.data, [start for _, start in windows], sweep.size)


class StreamedInput:
    """A volume of which only the planes around the current layer of windows are held."""

    def __init__(self, source: Source, affine: Floats | None) -> None:
        self._source, self.affine, self.files = source, affine, source.stored.files
        self.shape, self.is_streamed = source.shape[1:], True
        self.lies_in_planes = source.stored.access is Access.PLANES
        self.voxel_bytes = 3 * source.shape[0] * source.dtype.itemsize  # while it reads on
        self._tile: Tile | None = None
        self._block: Array = np.empty((0, 0, 0, 0))
        self._begin = np.zeros(3, np.int64)

    def patches(self, sweep: Sweep, windows: Windows) -> Array:
        """Cuts a batch with these windows, which are zero beyond the volume."""
        batch = np.empty((len(windows), self._source.shape[0], *sweep.size), self._source.dtype)
        first = 0
        for layer, own in itertools.groupby(windows, lambda window: window[0]):
            self._read(sweep, layer)
            starts = np.array([start for _, start in own]) - self._begin
            extract_patches(self._block, starts, sweep.size, out=batch[first : first + len(starts)])
            first += len(starts)
        return batch

    def _read(self, sweep: Sweep, layer: Layer) -> None:
        """Makes the block cover a layer. It reads on to the end of a chunk, to decode that once."""
        axis, tile = sweep.axis, layer.tile
        begin, end = (np.array([starts[k] for starts in tile.starts]) for k in (0, -1))
        begin[axis] = end[axis] = layer.start
        begin, end = np.maximum(begin, 0), np.minimum(end + sweep.size, self.shape)
        held = self._begin[axis] + self._block.shape[1 + axis] if tile is self._tile else 0
        if end[axis] <= held:
            return
        chunk = (self._source.chunks or (1, 1, 1))[axis]
        if chunk <= max(sweep.size[axis], 64):
            end[axis] = min(math.ceil(end[axis] / chunk) * chunk, self.shape[axis])
        kept = max(held - begin[axis], 0)
        block = np.empty((self._source.shape[0], *(end - begin)), self._source.dtype)
        old, new = (np.swapaxes(own, 0, 1 + axis) for own in (self._block, block))
        if kept:
            new[:kept] = old[-kept:]
        del old
        self._tile, self._block, self._begin = tile, block, begin
        rest = np.swapaxes(new[kept:], 0, 1 + axis)
        self._source.read_box(box_of(end - rest.shape[1:], end), rest)


Input = ArrayInput | StreamedInput


def is_array(value: Any) -> bool:
    """Says whether kernels can reach a value's memory."""
    if isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
        return True
    try:
        inspect(value, "")
    except ArgumentTypeError:
        return False
    return True


def open_input(x: Any) -> Input:
    """Opens the input of `predict`. A Volume or a file has an affine, and an object may."""
    if isinstance(x, Volume):
        return ArrayInput(x.data, x.affine)
    if is_array(x):
        return ArrayInput(x, None)
    if isinstance(x, str | os.PathLike | Source):
        source = x if isinstance(x, Source) else open_source(x)
        if source.stored.access is Access.WHOLE:  # any box would decode all of it again
            return ArrayInput(source.read_box(WHOLE), source.affine, source.stored.files)
        return StreamedInput(source, source.affine)
    if not objects.is_sliceable(x):
        raise ArgumentTypeError(
            f"x is a {type(x).__name__}; expected one sample, as an array, a Volume, a path, or an "
            "object with shape, dtype and slicing"
        )
    with naming("read", "x"):
        source = Source("x", objects.describe(x))
    return StreamedInput(source, source.affine if source.has_affine else None)
