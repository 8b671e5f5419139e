"""Reads a label on the host a layer of blocks at a time, as runs of voxels with one class."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.geometry.blocks import Blocks, Box, box_of
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.labels.search import not_whole

Read = Callable[[Box], NDArray[Any]]  # gives the (C, d, h, w) voxels of a box

_MOST_KEPT = 1 << 22  # runs; a label with more is read again for its second pass
_SMALL = 1 << 16  # classes below this are sorted in linear time


class Runs(NamedTuple):
    """Stretches of voxels with one value above 0, in the order of values and then of places."""

    values: NDArray[Any]
    starts: Ints  # as flat indices into the volume
    lengths: Ints


class Extents(NamedTuple):
    """A row for each class in each layer that has it, in the order of layers and then classes."""

    values: NDArray[Any]
    counts: Ints
    low: Ints  # (K,3), the corners of the box around those voxels
    high: Ints  # inclusive
    layers: Ints


class LabelRuns:
    """The runs of each channel of a label. Making this reads the label once, for its `extents`."""

    def __init__(self, blocks: Blocks, read: Read, sample: int) -> None:
        self.blocks, self.read, self._sample = blocks, read, sample
        self._layers = list(blocks.layers())
        self._blank = None if (voxel := blocks.blank_voxel()) is None else read(voxel).ravel()
        self._kept: list[list[Runs]] | None = []
        by_layer, count = [], 0
        for number in range(len(self._layers)):
            channels = list(self._find(number))
            by_layer.append([self._extents(runs, number, c) for c, runs in enumerate(channels)])
            count += sum(len(runs.values) for runs in channels)
            if self._kept is not None:
                self._kept = None if count > _MOST_KEPT else [*self._kept, channels]
        self.extents = [
            Extents(*map(np.concatenate, zip(*own, strict=True)))
            for own in zip(*by_layer, strict=True)
        ]

    def of_layer(self, number: int) -> list[Runs]:
        return self._kept[number] if self._kept else list(self._find(number))

    def _find(self, number: int) -> Iterator[Runs]:
        boxes = self._layers[number][2]
        parts = [
            [_runs(volume, box[0], self.blocks.shape) for volume in self.read(box_of(*box))]
            for box in boxes
        ]
        if self._blank is not None:
            parts.append([self._blank_runs(value, number) for value in self._blank])
        for pieces in zip(*parts, strict=True):
            yield self._sorted(Runs(*map(np.concatenate, zip(*pieces, strict=True))), len(pieces))

    def _blank_runs(self, value: Any, number: int) -> Runs:
        none = np.zeros(0, np.int64)
        starts, lengths = (
            self.blocks.blank_runs(*self._layers[number]) if value > 0 else (none, none)
        )
        return Runs(np.full(len(starts), value), starts, lengths)

    def _sorted(self, runs: Runs, pieces: int) -> Runs:
        values = runs.values
        floats = values if values.dtype.kind == "f" else np.zeros(0)
        if len(wrong := floats[(floats != np.floor(floats)) | np.isinf(floats)]):
            raise not_whole(self._sample, wrong[0])
        order = runs.starts.argsort(kind="stable") if pieces > 1 else np.arange(len(values))
        keys = values.astype(np.uint16) if float(values.max(initial=0)) < _SMALL else values
        order = order[keys[order].argsort(kind="stable")]
        return Runs(*(column[order] for column in runs))

    def _extents(self, runs: Runs, number: int, channel: int) -> Extents:
        firsts, shape = firsts_of(runs.values), self.blocks.shape
        places = np.unravel_index(runs.starts, shape)
        low = np.stack([np.minimum.reduceat(own, firsts) for own in places], axis=1)
        lasts = (*places[:2], places[2] + runs.lengths - 1)
        high = np.stack([np.maximum.reduceat(own, firsts) for own in lasts], axis=1)
        values = runs.values[firsts]
        if self._blank is not None:  # a blank run goes on from one row to the next
            is_blank = values == self._blank[channel]
            start, end, _ = self._layers[number]
            low[is_blank], high[is_blank] = (start, 0, 0), np.array([end, *shape[1:]]) - 1
        counts = np.add.reduceat(runs.lengths, firsts)
        return Extents(values, counts, low, high, np.full(len(firsts), number))


def firsts_of(values: NDArray[Any]) -> Ints:
    """Where each stretch of equal values begins."""
    is_first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)


def _runs(block: NDArray[Any], corner: Ints, shape: tuple[int, ...]) -> Runs:
    """The runs of one block, in the order of their places. None leaves its row."""
    flat, is_first = block.reshape(-1), np.empty(block.size, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_first[1:])
    is_first[:: block.shape[2]] = True
    begins = np.flatnonzero(is_first)
    values, lengths = flat[begins], np.diff(begins, append=block.size)
    kept = np.flatnonzero(values > 0)
    starts = begins[kept]
    if block.shape[1:] != shape[1:]:
        starts = np.ravel_multi_index(np.unravel_index(starts, block.shape), shape)
    return Runs(values[kept], starts + np.ravel_multi_index(tuple(corner), shape), lengths[kept])
