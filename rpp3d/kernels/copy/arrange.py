"""Orders and merges the axes of a copy, so that its kernel sees few and long ones."""

from dataclasses import dataclass

import numpy as np

from rpp3d.arrays.spec import AXES, Spec
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.geometry.parameters import Ints

_MAX_UNIT = 16
_LINE_BYTES = 128


@dataclass
class Axis:
    """An axis of a copy. Each of its arrays has one value for all samples, or one for each."""

    letter: str  # "" once merged
    size: Ints  # in dst
    extent: Ints  # in src
    src_stride: Ints
    dst_stride: Ints
    plain: bool  # copied whole and in order

    def steps_by(self, src_stride: Ints | int, dst_stride: Ints | int) -> bool:
        alike = (self.src_stride == src_stride) & (self.dst_stride == dst_stride)
        return bool((alike | (self.size == 1)).all())


def single_axis() -> Axis:
    one, zero = np.ones(1, np.int64), np.zeros(1, np.int64)
    return Axis("", one, one, zero, zero, True)


def arrange(src: Spec, dst: Spec, moved: str, padded: bool, whole: bool) -> tuple[list[Axis], int]:
    """The axes from outermost to innermost in dst, and the bytes that move as one unit.

    `moved` names the axes that may be shifted or mirrored. With `whole`, N is an axis too.
    """
    axes = in_dst_order(axes_of(src, dst, moved, padded, whole))
    unit = src.dtype.size
    if len(axes) > 1 and _is_small_voxel(axes[-1], unit):
        unit *= int(axes.pop().size[0])
    return merge(axes), unit


def axes_of(src: Spec, dst: Spec, moved: str, padded: bool, whole: bool) -> list[Axis]:
    axes = []
    if whole:
        count = np.array([dst.count])
        axes.append(Axis("N", count, count, np.array([src.step]), np.array([dst.step]), True))
    for column, letter in enumerate(AXES):
        size, extent = dst.shape[:, column], src.shape[:, column]
        single = not padded and (extent == 1).all()
        plain = bool((size == extent).all() and (single or letter not in moved))
        axes.append(
            Axis(letter, size, extent, src.strides[:, column], dst.strides[:, column], plain)
        )
    return axes


def in_dst_order(axes: list[Axis]) -> list[Axis]:
    """Sorts axes from outermost to innermost in dst, and drops those that make no difference."""
    axes = [axis for axis in axes if not (axis.plain and (axis.size == 1).all())]
    return sorted(axes, key=lambda axis: -np.abs(axis.dst_stride).mean())


def merge(axes: list[Axis]) -> list[Axis]:
    merged = axes[:1]
    for inner in axes[1:]:
        outer = merged[-1]
        size = outer.size * inner.size
        nested = outer.steps_by(inner.src_stride * inner.size, inner.dst_stride * inner.size)
        if outer.plain and inner.plain and nested and size.max() <= MAX_EXTENT:
            merged[-1] = Axis("", size, size, inner.src_stride, inner.dst_stride, True)
        else:
            merged.append(inner)
    return merged


def _is_small_voxel(axis: Axis, itemsize: int) -> bool:
    channels = int(axis.size[0])
    if axis.letter != "C" or not axis.plain or not 0 < channels * itemsize <= _MAX_UNIT:
        return False
    return bool((axis.size == channels).all()) and axis.steps_by(itemsize, itemsize)


def is_transposed(axes: list[Axis], unit: int) -> bool:
    """Whether src and dst part ways in the order of their axes within a cache line."""
    axes = [axis for axis in axes if (axis.size > 1).any() and axis.src_stride.any()]
    in_src = sorted(axes, key=lambda axis: -np.abs(axis.src_stride).mean())
    for written, read in zip(reversed(axes), reversed(in_src), strict=True):
        if written is not read:
            return unit < _LINE_BYTES
        unit *= int(written.size.max())
    return False


def columns(axes: list[Axis], field: str) -> Ints:
    """One field of all axes as a table, with one row or a row for each sample."""
    values = [getattr(axis, field) for axis in axes]
    table = np.empty((max(map(len, values)), len(values)), np.int64)
    for column, value in enumerate(values):
        table[:, column] = value
    return table
