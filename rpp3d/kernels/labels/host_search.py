"""Finds on the host where the classes of a label lie, in a volume that may be larger than memory.

The voxels that a class offers are those that search.py picks from on a device.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError
from rpp3d.geometry.blocks import BLOCK_VOXELS, Blocks, box_of
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.labels.runs import Extents, LabelRuns, Read, firsts_of
from rpp3d.kernels.labels.search import GOLDEN, MOST_LOCATIONS
from rpp3d.memory import check_memory
from rpp3d.optional import need

_MOST_LISTED = 256  # classes; of more, a table may keep only where to look
_HINT_COLUMNS = 4
_READ_AT_ONCE = 1 << 28  # voxels, within which the components of all classes are searched
_LABELLING_BYTES = 13  # for each voxel: a label of up to 64 bits, a mask and its components
_LISTING_BYTES = 96  # for each voxel that is listed, with what is needed on the way


class Found(NamedTuple):
    """Rows in the order of their classes: (K,3) voxels, (K,6) boxes, or (K,4) hints.

    A hint has the size of its class, how many of its voxels come before those in a box, and the
    flat indices of that box's first and last corner.
    """

    values: NDArray[Any]
    rows: NDArray[Any]

    def packed(self) -> NDArray[Any]:
        """One array, with the class in front of each row."""
        if self.values.dtype.kind == "f" and (top := float(self.values.max(initial=0))) >= 2**64:
            raise ArgumentError(f"the label holds {top:g}; expected classes below 2**64")
        values = self.values.astype(np.uint64).view(np.int64)
        table = np.column_stack([values, self.rows])
        fits = self.rows.shape[1] == _HINT_COLUMNS and 0 <= table.min() <= table.max() < 2**32
        return table.astype(np.uint32) if fits else table


class _NotBinaryError(Exception):
    """A label of several channels holds a value other than 0 and 1."""


def search_label(
    blocks: Blocks, read: Read, components: int | None, *, may_hint: bool = False, sample: int = 0
) -> Found:
    """The classes of channel 0, or of each channel if there are several and all are binary."""

    def binary(box: Any) -> NDArray[Any]:
        channels = read(box)
        may_differ = len(channels) > 1 and channels.dtype != bool
        if may_differ and not all(((own == 0) | (own == 1)).all() for own in channels):
            raise _NotBinaryError
        return channels

    try:
        runs = LabelRuns(blocks, binary, sample)
    except _NotBinaryError:
        runs = LabelRuns(blocks, lambda box: read(box)[:1], sample)
    each = _search(runs, components, may_hint and len(runs.extents) == 1)
    if len(each) > 1:
        each = [Found(np.full(len(own.rows), n), own.rows) for n, own in enumerate(each, 1)]
    return _joined(each)


def search_layers(blocks: Blocks, read: Read, components: int | None) -> Found:
    """The classes of all channels, no two of which have the same."""
    return _joined(_search(LabelRuns(blocks, read, 0), components, False))


def _joined(each: list[Found]) -> Found:
    if len(each) == 1:
        return each[0]
    values, rows = map(np.concatenate, zip(*each, strict=True))
    order = values.argsort(kind="stable")
    return Found(values[order], rows[order])


class _Classes:
    """One channel's extents in the order of their classes. Voxels are numbered in that order."""

    def __init__(self, extents: Extents) -> None:
        order = extents.values.argsort(kind="stable")
        self.extents = own = Extents(*(column[order] for column in extents))
        self.firsts = firsts_of(own.values)
        self.values, self.counts = own.values[self.firsts], np.add.reduceat(own.counts, self.firsts)
        self.numbers = own.counts.cumsum() - own.counts  # of the first voxel in each extent
        self.offsets = self.numbers[self.firsts]  # and in each class
        self.of_extent = np.repeat(np.arange(len(self.firsts)), np.diff([*self.firsts, len(order)]))

    def offered(self, chosen: Ints) -> tuple[Ints, Ints]:
        """The class and the number of each voxel that some classes offer."""
        sizes = np.minimum(self.counts[chosen], MOST_LOCATIONS)
        check_memory(_LISTING_BYTES * int(sizes.sum()), f"the voxels of {len(chosen)} classes")
        classes = np.repeat(chosen, sizes)
        return classes, self.offsets[classes] + _rank(_within(sizes), self.counts[classes])


def _within(sizes: Ints) -> Ints:
    """Counts from 0 up to each size in turn."""
    counting: Ints = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return counting


def _rank(offer: Any, count: Any) -> Any:
    """The rank of an offered voxel, one of each equal stretch. A fixed step could match a row."""
    begin, end = offer * count // MOST_LOCATIONS, (offer + 1) * count // MOST_LOCATIONS
    spread = begin + np.floor(offer * GOLDEN % 1 * (end - begin)).astype(np.int64)
    return np.where(count <= MOST_LOCATIONS, offer, spread)


def _search(runs: LabelRuns, components: int | None, may_hint: bool) -> list[Found]:
    channels, shape = list(map(_Classes, runs.extents)), runs.blocks.shape
    if components:
        return [_components(runs.read, c, own, components) for c, own in enumerate(channels)]
    if may_hint and len(channels[0].values) > _MOST_LISTED:
        return [_hints(runs, channels[0])]
    offers = [own.offered(np.arange(len(own.values))) for own in channels]
    indices = _flat_indices(runs, channels, [numbers for _, numbers in offers])
    return [
        Found(own.values[classes], np.stack(np.unravel_index(flat, shape), axis=1))
        for own, (classes, _), flat in zip(channels, offers, indices, strict=True)
    ]


def _flat_indices(runs: LabelRuns, channels: list[_Classes], wanted: list[Ints]) -> list[Ints]:
    """The flat indices of the voxels with these rising numbers. Other layers are not read."""
    indices = [np.empty_like(numbers) for numbers in wanted]
    spans = [
        numbers.searchsorted([own.numbers, own.numbers + own.extents.counts])
        for own, numbers in zip(channels, wanted, strict=True)
    ]
    needed = [own.extents.layers[a < b] for own, (a, b) in zip(channels, spans, strict=True)]
    for layer in np.unique(np.concatenate(needed)).tolist():
        of_layer = zip(channels, wanted, indices, spans, runs.of_layer(layer), strict=True)
        for own, numbers, flat, (begin, end), (_, starts, lengths) in of_layer:
            rows = np.flatnonzero(own.extents.layers == layer)
            sizes, counts = (end - begin)[rows], own.extents.counts[rows]
            taken = np.repeat(begin[rows], sizes) + _within(sizes)
            position = numbers[taken] + np.repeat(
                counts.cumsum() - counts - own.numbers[rows], sizes
            )
            run = (ends := lengths.cumsum()).searchsorted(position, "right")
            flat[taken] = starts[run] + position - (ends - lengths)[run]
    return indices


def _hints(runs: LabelRuns, own: _Classes) -> Found:
    """Each extent gives a hint, but a class with too large a box one for each voxel it offers."""
    extents, shape = own.extents, runs.blocks.shape
    is_large = (extents.high - extents.low + 1).prod(axis=1) > BLOCK_VOXELS
    large = np.unique(own.of_extent[is_large])
    classes, numbers = own.offered(large)
    (flat,), rows = _flat_indices(runs, [own], [numbers]), ~np.isin(own.of_extent, large)
    corners = (np.ravel_multi_index(tuple(c[rows].T), shape) for c in (extents.low, extents.high))
    columns = zip(
        (own.of_extent[rows], own.numbers[rows], *corners),
        (classes, numbers, flat, flat),
        strict=True,
    )
    classes, numbers, first, last = map(np.concatenate, columns)
    hints = np.column_stack([own.counts[classes], numbers - own.offsets[classes], first, last])
    order = numbers.argsort(kind="stable")
    return Found(own.values[classes[order]], hints[order])


def _components(read: Read, channel: int, own: _Classes, most: int) -> Found:
    """The boxes of each class's largest components, which are searched within its own box."""
    ndimage = need("scipy.ndimage")
    low = np.minimum.reduceat(own.extents.low, own.firsts)
    high = np.maximum.reduceat(own.extents.high, own.firsts) + 1
    found, around = [np.zeros((0, 6), np.int64)], None
    if len(low) and (high.max(axis=0) - (corner := low.min(axis=0))).prod() <= _READ_AT_ONCE:
        around = read(box_of(corner, high.max(axis=0)))[channel]
    for value, start, end in zip(own.values, low, high, strict=True):
        if around is None:
            size = _LABELLING_BYTES * int((end - start).prod())
            check_memory(size, f"without locations=, the components of class {value}")
            voxels = read(box_of(start, end))[channel]
        else:
            voxels = around[box_of(start - corner, end - corner)]
        parts = ndimage.find_objects(ndimage.label(voxels == value)[0])
        boxes = np.array([[s.start for s in part] + [s.stop for s in part] for part in parts])
        largest = np.argsort(-(boxes[:, 3:] - boxes[:, :3]).prod(axis=1), kind="stable")[:most]
        found.append(boxes[largest] + np.tile(start, 2))
    return Found(np.repeat(own.values, list(map(len, found[1:]))), np.concatenate(found))


class ClassTable(Mapping[int, Any]):
    """The rows of each class in a packed table. `firsts` says where those of each begin.

    `read` and `shape` are the label's, at which a hint needs another look.
    """

    def __init__(self, table: NDArray[Any], firsts: Ints, read: Read, shape: Any) -> None:
        self._table, self._firsts, self._read, self._shape = table, firsts, read, shape

    def __len__(self) -> int:
        return len(self._firsts)

    def __iter__(self) -> Iterator[int]:
        return map(int, self._table[self._firsts, 0].tolist())

    def __getitem__(self, value: int) -> Any:
        if not len(found := np.flatnonzero(self._table[self._firsts, 0] == value)):
            raise KeyError(value)
        return self._rows(found[0])[:, 1:]

    def _rows(self, number: int | np.integer) -> NDArray[Any]:
        first, *following = self._firsts[number : number + 2].tolist()
        return self._table[first : following[0] if following else None]

    def pick(self, class_number: float, row_number: float) -> Any:
        """The voxel or box that two uniform numbers choose, however many classes there are."""
        rows = self._rows(int(class_number * len(self)))
        if rows.shape[1] != 1 + _HINT_COLUMNS:
            return rows[int(row_number * len(rows)), 1:]
        count = int(rows[0, 1])
        rank = int(_rank(int(row_number * min(count, MOST_LOCATIONS)), count))
        value, _, before, first, last = rows[rows[:, 2].searchsorted(rank, "right") - 1].tolist()
        low, high = np.transpose(np.unravel_index([first, last], self._shape))
        if first == last:
            return low
        voxels = self._read(box_of(low, high + 1))[0]
        indices = np.flatnonzero(voxels == voxels.dtype.type(value % 2**64))
        if rank - before >= len(indices):
            raise ArgumentError("a label has changed since it was searched; make a new loader")
        return low + np.unravel_index(indices[rank - before], voxels.shape)
