"""A region of interest for each sample."""

from typing import Any, Self

import numpy as np

from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints, integers, per_axis


class ROI:
    """A box in a volume. `start` and `size` are (3,) or (N,3) integers in the order D, H, W."""

    __slots__ = ("_size", "_start")

    def __init__(self, start: Any, size: Any) -> None:
        first, extent = integers(start, "ROI start"), integers(size, "ROI size", 0)
        per_axis(first, "ROI start")
        per_axis(extent, "ROI size", len(first) if first.ndim == 2 else None)
        if first.size and first.min() < 0:
            raise BoundsError(f"ROI start holds {first.min()}; a ROI must lie inside its volume")
        shape = first.shape if first.ndim == 2 else extent.shape or (3,)
        self._start, self._size = np.broadcast_to(first, shape), np.broadcast_to(extent, shape)

    @property
    def start(self) -> Ints:
        return self._start

    @property
    def size(self) -> Ints:
        return self._size

    @classmethod
    def from_xyzwhd(cls, a: Any) -> Self:
        """From RPP's x, y, z, width, height, depth: (6,) or (N,6)."""
        first, second = _halves(a)
        return cls(first, second)

    @classmethod
    def from_ltfrbb(cls, a: Any) -> Self:
        """From RPP's left, top, front, right, bottom, back. The last three are inclusive."""
        first, last = _halves(a)
        return cls(first, last - first + 1)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ROI):
            return NotImplemented
        return np.array_equal(self.start, other.start) and np.array_equal(self.size, other.size)

    def __hash__(self) -> int:
        return hash((self.start.tobytes(), self.size.tobytes()))

    def __repr__(self) -> str:
        return f"ROI(start={self.start.tolist()}, size={self.size.tolist()})"


def _halves(a: Any) -> tuple[Ints, Ints]:
    rows = integers(a, "ROI")
    if rows.ndim not in (1, 2) or rows.shape[-1] != 6:
        raise ArgumentError(f"ROI has shape {rows.shape}; expected (6,) or (N, 6)")
    return rows[..., 2::-1], rows[..., :2:-1]


def fit_roi(roi: ROI, count: int, extents: Ints) -> tuple[Ints, Ints]:
    """The ROI's rows, checked against `count` volumes. `extents` has one row or `count`."""
    start, size = per_axis(roi.start, "roi", count), per_axis(roi.size, "roi", count)
    outside = start + size > extents
    if outside.any():
        sample, axis = np.argwhere(outside)[0]
        first, length, extent = (a[sample % len(a), axis] for a in (start, size, extents))
        raise BoundsError(
            f"roi leaves sample {sample} along {SPATIAL[axis]}: it covers {first} to "
            f"{first + length - 1}, and the axis has {extent} voxels; move or shrink it"
        )
    return start, size
