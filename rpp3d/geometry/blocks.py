"""Cuts a volume into boxes that are worth reading one at a time, and leaves out what is blank."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints

Box = tuple[slice, slice, slice]

BLOCK_VOXELS = 1 << 22
MAX_BLOCKS = 1 << 22


def box_of(start: Sequence[int] | Ints, end: Sequence[int] | Ints) -> Box:
    d, h, w = (slice(int(low), int(high)) for low, high in zip(start, end, strict=True))
    return d, h, w


class Blocks(NamedTuple):
    """Boxes that do not overlap. The voxels outside of them are blank: all have one value."""

    shape: tuple[int, ...]
    boxes: Ints  # (K,2,3) starts and ends, by layer along D, then along H, then along W
    depth: int  # of a layer; no box lies in two

    @property
    def blank_count(self) -> int:
        sizes = self.boxes[:, 1] - self.boxes[:, 0]
        return math.prod(self.shape) - int(sizes.prod(axis=1).sum())

    def layers(self) -> Iterator[tuple[int, int, Ints]]:
        """The first plane and the end of each layer, and its boxes. Blank layers count as one."""
        numbers, firsts = np.unique(self.boxes[:, 0, 0] // self.depth, return_index=True)
        done = 0
        for number, boxes in zip(numbers.tolist(), np.split(self.boxes, firsts[1:]), strict=False):
            if done < (start := number * self.depth):
                yield done, start, boxes[:0]
            yield start, (done := min(start + self.depth, self.shape[0])), boxes
        if done < self.shape[0]:
            yield done, self.shape[0], self.boxes[:0]

    def blank_runs(self, start: int, end: int, boxes: Ints) -> tuple[Ints, Ints]:
        """The flat index at which each blank stretch of a layer begins, and its length."""
        _, height, width = self.shape
        begins, ends = ([np.array([plane * height * width])] for plane in (end, start))
        for (d, h, w), (d_end, h_end, w_end) in boxes.tolist():
            rows = np.add.outer(np.arange(d, d_end) * height, np.arange(h, h_end)).ravel() * width
            begins.append(rows + w)
            ends.append(rows + w_end)
        after, before = (np.sort(np.concatenate(own)) for own in (ends, begins))
        return after[before > after], (before - after)[before > after]

    def blank_voxel(self) -> Box | None:
        """The box of one blank voxel, if there is any."""
        if not self.blank_count:
            return None
        boxes, voxel = self.boxes, np.zeros(3, np.int64)
        for axis in range(3):
            voxel[axis] = place = _first_open(boxes[:, :, axis:], self.shape[axis:])
            boxes = boxes[(boxes[:, 0, axis] <= place) & (place < boxes[:, 1, axis])]
        return box_of(voxel, voxel + 1)

    def blank_bounds(self) -> Ints:
        """The start and the end of the box around the blank voxels, of which there are some."""
        shape, orders = np.array(self.shape), [np.roll(range(3), -axis) for axis in range(3)]
        start, from_end = (
            np.array([_first_open(boxes[:, :, order], shape[order]) for order in orders])
            for boxes in (self.boxes, shape - self.boxes[:, ::-1])
        )
        return np.concatenate([start, shape - from_end])


def _first_open(boxes: Ints, shape: Sequence[int] | Ints) -> int:
    """The first index along the first axis at which boxes that do not overlap leave room."""
    places, at = np.unique([0, *boxes[:, :, 0].T.ravel()], return_inverse=True)
    areas, covered = (boxes[:, 1, 1:] - boxes[:, 0, 1:]).prod(axis=1), np.zeros_like(places)
    np.add.at(covered, at[1:], np.concatenate([areas, -areas]))
    return int(places[(covered.cumsum() < math.prod(shape[1:])).argmax()])


def cut_into_blocks(
    shape: Sequence[int], chunk: Sequence[int] | None = None, written: Ints | None = None
) -> Blocks:
    """Covers the (K,2,3) boxes that are `written`, or else all, with blocks of whole chunks."""
    block = np.minimum(chunk or 1, shape)
    for axis in (2, 1, 0):  # a block grows along an axis only once it spans the faster ones
        block[axis] = min(block[axis] * max(BLOCK_VOXELS // block.prod(), 1), shape[axis])
        if block[axis] < shape[axis]:
            break
    spans = np.array([[[0, 0, 0], shape]]) if written is None else np.minimum(written, shape)
    spans = spans[(spans[:, 0] < spans[:, 1]).all(axis=1)]
    first = spans[:, 0] // block
    counts = -(-spans[:, 1] // block) - first
    each = counts.prod(axis=1)
    if (total := int(each.sum())) > max(MAX_BLOCKS, len(spans)):
        raise ArgumentError(
            f"measuring it would take {total} reads; the limit is {MAX_BLOCKS}, so pass locations="
        )
    # Each span gives its part of every block that it touches.
    span = np.repeat(np.arange(len(spans)), each)
    rest, places = np.arange(total) - (each.cumsum() - each)[span], first[span]
    for axis in (2, 1, 0):
        rest, place = np.divmod(rest, counts[span, axis])
        places[:, axis] += place
    starts = np.maximum(places * block, spans[span, 0])
    ends = np.minimum(places * block + block, spans[span, 1])
    order = np.lexsort(places.T[::-1])
    is_new = np.diff(places[order], axis=0, prepend=-1).any(axis=1).nonzero()[0]
    bounds = np.minimum.reduceat(starts[order], is_new), np.maximum.reduceat(ends[order], is_new)
    return Blocks(tuple(shape), np.stack(bounds, axis=1), int(block[0]))
