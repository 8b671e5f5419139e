"""Finds, on the host, where the classes of a label lie."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.results import empty_result
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.kernels.copy.download import host_sample
from rpp3d.kernels.labels.search import GOLDEN, MOST_LOCATIONS, not_whole
from rpp3d.optional import need

Locations = Mapping[Any, Ints]  # by class: (K,3) voxels, or (K,6) boxes as start and end

_SLAB_VOXELS = 1 << 18
_SMALL = 1 << 16  # classes below this are counted and sorted in linear time


def find_foreground(label: Any, *, components: int | None = None, layout: str = "NCDHW") -> Any:
    """Where each class lies: a dict for a sample or volume, a list of dicts for a batch or list.

    A dict maps each value above 0 in channel 0 to a (K, 3) array of its voxels (d, h, w). A class
    of more than 10,000 voxels gives an evenly spread 10,000, always the same. If all
    channels hold only 0 and 1, as a bool label's do, channel c is class c + 1. Classes without a
    voxel are left out.

    With `components=k`, a class has instead the (K, 6) boxes, start and then exclusive end, of its
    k connected components with the largest boxes, the largest first. Voxels connect through faces.
    This needs SciPy.

    The tables are made on the host, so a label on a GPU is downloaded. A pipeline that is not given
    them searches on the label's own device instead, for just the one location that it draws.
    """
    if components is not None:
        components = integer(components, "components", 1)
    if is_empty_list(label):
        return empty_result(None, layout)
    batch = as_batch(label, layout, "label")
    found = [_of_sample(batch, n, components) for n in range(batch.spec.count)]
    return found if batch.spec.is_list or batch.spec.rank == 5 else found[0]


def _of_sample(batch: Batch, sample: int, components: int | None = None) -> dict[int, Ints]:
    """What `find_foreground` gives for one sample."""
    found: dict[int, Ints] = {}
    channels = host_sample(batch, sample)
    if len(channels) > 1 and not all(map(_is_binary, channels)):
        channels = channels[:1]
    for channel, volume in enumerate(channels):
        counts = _count(volume, sample)
        voxels = _boxes(volume, counts, components) if components else _voxels(volume, counts)
        found |= {value + channel: rows for value, rows in voxels.items()}
    return found


def _slabs(volume: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """A few slices at a time, flat, each with the number of voxels before it."""
    area = volume[0].size
    depth = max(_SLAB_VOXELS // area, 1)
    for start in range(0, len(volume), depth):
        yield start * area, volume[start : start + depth].reshape(-1)


def _is_binary(volume: NDArray[Any]) -> bool:
    return volume.dtype == bool or all(((s == 0) | (s == 1)).all() for _, s in _slabs(volume))


def _compact(values: NDArray[Any]) -> NDArray[Any]:
    """Positive whole numbers, in the type that sorts quickest."""
    top = int(values.max(initial=0))
    return values.astype(np.min_scalar_type(top), copy=False) if top < _SMALL else values


def _tally(values: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """Each class among compact values, ascending, and its count."""
    if values.dtype in (np.uint8, np.uint16):
        counts = np.bincount(values)
        classes = np.flatnonzero(counts)
        counts = counts[classes]
    else:
        classes, counts = np.unique(values, return_counts=True)
    return zip(map(int, classes.tolist()), counts.tolist(), strict=True)


def _count(volume: NDArray[Any], sample: int) -> dict[int, int]:
    counts: dict[int, int] = {}
    for _, slab in _slabs(volume):
        values = slab[slab > 0]
        if values.dtype.kind == "f":
            wrong = values[(values != np.floor(values)) | np.isinf(values)]
            if len(wrong):
                raise not_whole(sample, wrong[0])
        for value, count in _tally(_compact(values)):
            counts[value] = counts.get(value, 0) + count
    return dict(sorted(counts.items()))


def _spread(count: int) -> Ints:
    """One rank from each of equal stretches. A fixed step could fall in with the rows' length."""
    if count <= MOST_LOCATIONS:
        return np.arange(count)
    edges = np.arange(MOST_LOCATIONS + 1) * count // MOST_LOCATIONS
    within = np.arange(MOST_LOCATIONS) * GOLDEN % 1 * np.diff(edges)
    ranks: Ints = edges[:-1] + within.astype(np.int64)
    return ranks


def _voxels(volume: NDArray[Any], counts: dict[int, int]) -> dict[int, Ints]:
    ranks = {value: _spread(count) for value, count in counts.items()}
    seen = dict.fromkeys(counts, 0)
    picked: dict[int, list[Ints]] = {value: [] for value in counts}
    for before, slab in _slabs(volume):
        where = np.flatnonzero(slab > 0)
        values = _compact(slab[where])
        order, start = np.argsort(values, kind="stable"), 0
        for value, count in _tally(values):
            low, high = ranks[value].searchsorted((seen[value], seen[value] + count))
            positions = ranks[value][low:high] + (start - seen[value])
            picked[value].append(before + where[order[positions]])
            seen[value] += count
            start += count
    return {
        value: np.stack(np.unravel_index(np.concatenate(parts), volume.shape), axis=1)
        for value, parts in picked.items()
    }


def _boxes(volume: NDArray[Any], counts: dict[int, int], most: int) -> dict[int, Ints]:
    ndimage = need("scipy.ndimage")
    top, bounds = max(counts, default=0), None
    if 0 < top < _SMALL:  # each class is then searched only within its own box
        small = np.zeros(volume.shape, np.min_scalar_type(top))
        np.copyto(small, volume, casting="unsafe", where=volume > 0)
        volume, bounds = small, ndimage.find_objects(small)
    found = {}
    for value in counts:
        box = bounds[value - 1] if bounds else (slice(0, None),) * 3
        parts = ndimage.find_objects(ndimage.label(volume[box] == volume.dtype.type(value))[0])
        boxes = np.array([[s.start for s in part] + [s.stop for s in part] for part in parts])
        largest = np.argsort(-(boxes[:, 3:] - boxes[:, :3]).prod(axis=1), kind="stable")[:most]
        found[value] = boxes[largest] + [s.start for s in box] * 2
    return found
