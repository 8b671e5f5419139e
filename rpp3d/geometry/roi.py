"""A region of interest for each sample."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import ArrayLike, Ints, integers, per_axis


class ROI:
    """A region of interest: a box in each sample, for `flip`. It must lie inside its volume.

    Args:
        start, size: The first voxel of the box and its size, as per-axis parameters.

    >>> roi = rpp3d.ROI(start=(0, 0, 1), size=(1, 1, 2))
    >>> rpp3d.flip(np.float32([[[1, 2, 3, 4]]]), "W", roi=roi).tolist()
    [[[3.0, 2.0]]]
    """

    __slots__ = ("_size", "_start")

    def __init__(self, start: ArrayLike, size: ArrayLike) -> None:
        first, extent = integers(start, "ROI start"), integers(size, "ROI size", 0)
        per_axis(first, "ROI start")
        per_axis(extent, "ROI size", len(first) if first.ndim == 2 else None)
        if first.size and first.min() < 0:
            raise BoundsError(f"ROI start holds {first.min()}; a ROI must lie inside its volume")
        shape = first.shape if first.ndim == 2 else extent.shape or (3,)
        self._start, self._size = np.broadcast_to(first, shape), np.broadcast_to(extent, shape)

    @property
    def start(self) -> Ints:
        """The first voxel of each box, as an array of (3,) or (N, 3)."""
        return self._start

    @property
    def size(self) -> Ints:
        """The size of each box, as an array with the shape of `start`."""
        return self._size

    @classmethod
    def from_xyzwhd(cls, a: ArrayLike) -> Self:
        """Makes a ROI from RPP's form XYZWHD, whose triples run W, H, D.

        Args:
            a: The integers x, y, z, width, height and depth, as (6,) or (N, 6).

        >>> rpp3d.ROI.from_xyzwhd([1, 2, 3, 10, 20, 30])
        ROI(start=[3, 2, 1], size=[30, 20, 10])
        """
        first, second = _halves(a)
        return cls(first, second)

    @classmethod
    def from_ltfrbb(cls, a: ArrayLike) -> Self:
        """Makes a ROI from RPP's form LTFRBB, whose triples run W, H, D.

        Args:
            a: The integers left, top, front, right, bottom and back, as (6,) or (N, 6). The last
                three are inclusive.
        """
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
    """Checks the ROI against `count` volumes, and gives its rows. `extents` has 1 or `count`."""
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
