"""The step that crops a scan to what is in it."""

from __future__ import annotations

import abc
import functools

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Flags, Ints
from rpp3d.program.domains import FINITE
from rpp3d.program.drawn import GridInfo, Move, StepParams, axis_map
from rpp3d.program.measure import Query
from rpp3d.program.ops import ResampleOp
from rpp3d.transforms.fields import read_size, text, triple, whole
from rpp3d.transforms.queries import Content
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Bordered
from rpp3d.transforms.types import Size


class ByContent(Bordered, abc.ABC, internal=True):
    """A crop whose box follows from the box around the content."""

    key: str = setting(text, default="image")
    above: float = setting(FINITE, default=0)
    margin: Size = setting(triple(whole(0)), default=0, kw_only=True)
    multiple: Size = setting(read_size, default=1, kw_only=True)

    @property
    def _is_random(self) -> bool:
        return False

    @functools.cached_property
    def _queries(self) -> tuple[Query, ...]:
        return (Content(self.key, self.above),)

    @abc.abstractmethod
    def _box(self, start: Ints, end: Ints, shape: Ints) -> tuple[Ints, Ints]:
        """Gives the crop's start and size, from the content's box with its margin."""

    @abc.abstractmethod
    def _pads(self, shape: Ints) -> Flags:
        """Tells for each size whether the crop may leave the volume, wherever its content is."""

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        shape = np.broadcast_to(grid.shape, (rng.count, 3))
        start, end = 0 * shape, shape.copy()
        if grid.measure:
            boxes = grid.measure(self._queries[0], list(range(rng.count)), rng.constant(0, 2))
            for n, box in enumerate(boxes):
                if box is not None:
                    start[n], end[n] = box[0] - self.margin, box[1] + 1 + self.margin
        start, size = self._box(start, end, shape)
        return {"start": start, "size": size}

    def _check_replayed(self, params: StepParams, grid: GridInfo) -> None:
        start, size = params["start"], params["size"]
        leaves = ((start < 0) | (start + size > grid.shape)).any(axis=1) & ~self._pads(grid.shape)
        if size.min() < 1 or (leaves & params["on"]).any():
            raise ArgumentError("the draw's start and size must give a box within its volume")

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return Move(axis_map(None, params["start"]), params["size"], grid.spacing)

    def _lower(self) -> ResampleOp:
        return self._bordered_op(self._move, reads_outside=self._pads, cuts=True)

    def _rounded(self, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """Grows a box evenly to the multiple, with an odd voxel after. Gives start and size."""
        size: Ints = -((start - end) // np.array(self.multiple)) * self.multiple
        return start - (size - (end - start)) // 2, size


class CropToContent(ByContent):
    """Crops a sample to the smallest box that holds its content, such as a head in the air.

    A sample without content stays whole. The results differ in size, so pass the samples as a list,
    or end the pipeline with a crop or a resize.

    Args:
        key, above: The content is the voxels at which some channel of the volume `key` is greater
            than `above`.
        margin: The number of voxels to keep on each side of the content, as far as the volume
            reaches.
        multiple: A number that must divide the result's size. The box grows evenly to reach it, and
            is padded only along an axis on which it has outgrown the volume.
        border, fill: What lies outside the volume; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 0, 0, 5, 7]]], np.float32)
    >>> rpp3d.Pipeline([T.CropToContent(margin=1)])(x).tolist()
    [[[0.0, 5.0, 7.0]]]
    """

    def _box(self, start: Ints, end: Ints, shape: Ints) -> tuple[Ints, Ints]:
        start, size = self._rounded(start.clip(0), np.minimum(end, shape))
        room = shape - size
        return np.where(room < 0, -(-room // 2), np.minimum(start, room).clip(0)), size

    def _pads(self, shape: Ints) -> Flags:
        pads: Flags = np.logical_or.reduce(shape % self.multiple > 0, 1)
        return pads
